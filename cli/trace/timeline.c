#include "cli/trace/timeline.h"

#include <inttypes.h>
#include <string.h>

#include "cli/trace/json_report.h"

static void put_time(FILE *stream, const char *key, int64_t ns) {
  if (ns < 0) ns = 0;
  fprintf(stream, ",\"%s\":%" PRId64 ".%03d", key, ns / 1000, (int)(ns % 1000));
}

void timeline_begin(FILE *stream) {
  fprintf(stream, "[{\"name\":\"tutti_timeline\",\"ph\":\"M\",\"pid\":0,\"args\":{\"format\":%d}}", TRACE_FORMAT);
}

void timeline_add_rank(FILE *stream, const struct rank_file *file, const char *communicator) {
  fprintf(stream, ",\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"rank %d", file->track,
          file->heading.rank);
  json_put_text(stream, " on ", file->heading.host);
  json_put_text(stream, ", ", communicator);
  fprintf(stream, "\"}},\n{\"name\":\"process_sort_index\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"sort_index\":%d}}",
          file->track, file->track);
}

void timeline_add_call(FILE *stream, const struct rank_file *file) {
  const struct traced_call *call = &file->call;
  json_put_text(stream, ",\n{\"name\":\"", call->name);
  json_put_text(stream, "\",\"args\":{\"algo\":\"", call->algorithm);
  json_put_text(stream, "\",\"proto\":\"", call->protocol);
  json_put_text(stream, "\",\"transport\":\"", call->transport);
  json_put_text(stream, "\",\"chooser\":\"", call->chooser);
  fprintf(stream, "\",\"channels\":%d,\"bytes\":%" PRIu64 ",\"comm\":\"0x%" PRIx64 "\",\"seq\":%" PRIu64,
          call->channels, call->bytes, file->heading.comm, call->number);
  if (call->root >= 0) fprintf(stream, ",\"%s\":%d", call->is_transfer ? "peer" : "root", call->root);
  if (call->is_inferred) fputs(",\"proto_inferred\":true", stream);
  if (call->is_untimed) fputs(",\"status\":\"untimed\"", stream);
  if (call->status != TRACE_DONE)
    fprintf(stream, ",\"status\":\"%s\"", call->status == TRACE_FAILED ? "failed" : "unfinished");
  fprintf(stream, "},\"pid\":%d,\"tid\":%d", file->track, call->tid);
  put_time(stream, "ts", call->start_ns + file->offset_ns);
  if (call->status != TRACE_UNFINISHED) put_time(stream, "dur", call->duration_ns);
  fputs_unlocked(call->status == TRACE_UNFINISHED ? ",\"ph\":\"B\"}" : ",\"ph\":\"X\"}", stream);
}

void timeline_end(FILE *stream) { fputs("]\n", stream); }
