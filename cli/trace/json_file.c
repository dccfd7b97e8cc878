#include "cli/trace/json_file.h"

#include <inttypes.h>
#include <string.h>

#include "cli/gzip.h"
#include "cli/names.h"
#include "cli/trace/inspector_file.h"
#include "cli/trace/torch_file.h"

struct json_file {
  struct torch_file torch;
  struct recording *recording;
  size_t records;
  bool is_inspector;
};

static const char *after_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

// A log's first line may start with a bracket too, and a container's log may wrap each line in an object.
bool json_file_is_likely(const struct reader *reader) {
  const char *first = after_blanks(reader->at);
  if (*first == '[') return strchr("[{]", *after_blanks(first + 1)) != NULL;
  return *first == '{' && strchr("\"}", *after_blanks(first + 1)) != NULL &&
         (strstr(first, " NCCL INFO ") == NULL || strstr(first, "\"traceEvents\"") != NULL);
}

static enum status take_record(const struct json_record *record, void *context) {
  struct json_file *file = context;
  if (file->records++ == 0 && event_classify(record) == EVENT_MERGED)
    return FAIL(STATUS_ARGUMENT, "it is a merged timeline, not a rank's own trace");
  if (!inspector_wrote(record)) return torch_file_take(&file->torch, record, file->recording);
  file->is_inspector = true;
  return inspector_take(record, file->recording);
}

static enum status judge_end(const struct json_file *json, const struct rank_file *file, enum status status,
                             struct warnings *warnings) {
  const struct reader *reader = file->reader;
  bool is_known = json->is_inspector || json->torch.is_recognised;
  if (reader->error != 0 && (reader->error != GZIP_CUT_OFF || !is_known))
    return FAIL(STATUS_SYSTEM, "%s", gzip_describe_error(reader->error));
  if (!is_known && status == STATUS_OK)
    return FAIL(STATUS_ARGUMENT, "it is JSON, but does not start as Tutti's traces do, and is not from torch.profiler "
                                 "or NCCL Inspector");
  if (!is_known && status == STATUS_USAGE)
    return FAIL(STATUS_ARGUMENT, "at line %" PRIu64 ": %s", reader->line, name_intern(status_message()));
  if (!is_known) return status;
  if (status == STATUS_IN_PROGRESS || (status == STATUS_OK && reader->error != 0)) {
    warnings_add(warnings, "%s is cut off at line %" PRIu64 ", and is read that far", file->path, reader->line);
  } else if (status != STATUS_OK) {
    warnings_add_error(warnings, "%s is read only as far as line %" PRIu64 ": %s", file->path, reader->line,
                       status_message());
  }
  return STATUS_OK;
}

enum status json_file_read(struct rank_file *file, bool *is_tutti, struct recording *recording,
                           struct warnings *warnings) {
  struct json_file json = {.recording = recording};
  enum status status = rank_file_begin(file, is_tutti, take_record, &json);
  if (*is_tutti) return status;
  status = judge_end(&json, file, status, warnings);
  if (status == STATUS_OK) json_parser_salvage(file->parser);
  torch_file_end(&json.torch, recording);
  return status;
}
