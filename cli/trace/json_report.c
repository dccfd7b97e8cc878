#include "cli/trace/json_report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/variables.h"

enum { REPORT_VERSION = 1 };

void json_put_text(FILE *stream, const char *before, const char *text) {
  fputs_unlocked(before, stream);
  for (; *text != '\0'; text++) {
    if (*text == '"' || *text == '\\') putc_unlocked('\\', stream);
    if ((unsigned char)*text < ' ')
      fprintf(stream, "\\u%04x", *text);
    else
      putc_unlocked(*text, stream);
  }
}

// These write a member after an object's first, with null for what is not known.
static void put_text(FILE *stream, const char *key, const char *text) {
  bool is_known = text != NULL && *text != '\0';
  fprintf(stream, ", \"%s\": %s", key, is_known ? "\"" : "null");
  if (is_known) json_put_text(stream, "", text), fputc('"', stream);
}

static void put_count(FILE *stream, const char *key, uint64_t count, bool is_known) {
  fprintf(stream, is_known ? ", \"%s\": %" PRIu64 : ", \"%s\": null", key, count);
}

static void put_time(FILE *stream, const char *key, double ns, bool is_known) {
  fprintf(stream, is_known ? ", \"%s\": %.3f" : ", \"%s\": null", key, ns / 1000);
}

static void begin_item(FILE *stream, size_t *count) { fputs((*count)++ > 0 ? ",\n  " : "\n  ", stream); }

static void write_findings(FILE *stream, const struct diagnosis *diagnosis) {
  static const char *const kinds[] = {"late_rank", "slow_link", "socket_fallback", "version_mismatch",
                                      "setting_mismatch"};
  size_t count = 0;
  for (size_t i = 0; i < diagnosis->incident_count; i++) {
    begin_item(stream, &count);
    fputs("{\"kind\": \"divergence\", \"cost_us\": null", stream);
    put_text(stream, "text", diagnosis->incidents[i].headline);
    put_text(stream, "details", diagnosis->incidents[i].details);
    fputc('}', stream);
  }
  for (size_t i = 0; i < diagnosis->finding_count; i++) {
    const struct finding *finding = &diagnosis->findings[i];
    begin_item(stream, &count);
    fprintf(stream, "{\"kind\": \"%s\"", kinds[finding->kind]);
    put_time(stream, "cost_us", finding->cost_ns, finding->cost_ns > 0);
    put_text(stream, "host", finding->host);
    put_count(stream, "pid", (uint64_t)finding->pid, finding->pid > 0);
    put_count(stream, "global_rank", (uint64_t)finding->global_rank, finding->global_rank >= 0);
    fprintf(stream, finding->comm != 0 ? ", \"comm\": \"0x%" PRIx64 "\"" : ", \"comm\": null", finding->comm);
    put_text(stream, "text", finding->text);
    fputc('}', stream);
  }
}

static void write_calls(FILE *stream, const struct tally *tally, const char *source, size_t *count) {
  for (size_t i = 0; i < tally->count; i++) {
    const struct tally_row *row = tally->rows[i];
    begin_item(stream, count);
    fprintf(stream, "{\"source\": \"%s\"", source);
    put_text(stream, "collective", row->collective);
    put_count(stream, "ranks", (uint64_t)row->ranks, row->ranks > 0);
    put_count(stream, "nodes", (uint64_t)row->nodes, row->nodes > 0);
    put_count(stream, "min_bytes", row->least_bytes, !row->lacks_size);
    put_count(stream, "max_bytes", row->most_bytes, !row->lacks_size);
    put_text(stream, "algo", row->algorithm);
    put_text(stream, "proto", row->protocol);
    fprintf(stream, ", \"proto_inferred\": %s", row->is_inferred ? "true" : "false");
    put_count(stream, "channels", (uint64_t)row->most_channels, row->most_channels > 0);
    put_count(stream, "calls", row->rank_calls, true);
    put_time(stream, "time_us", row->rank_time_ns, row->timed_calls > 0);
    put_time(stream, "waiting_us", row->rank_time_ns * row->waiting_ns / fmax(row->time_ns, 1), row->knows_waiting);
    fputc('}', stream);
  }
}

static void write_string(FILE *stream, const char *text, size_t *count) {
  begin_item(stream, count);
  json_put_text(stream, "\"", text);
  fputc('"', stream);
}

void json_report_write(FILE *stream, const struct diagnosis *diagnosis) {
  struct setup job = setups_summarise(&diagnosis->setups);
  size_t settings = 0, calls = 0, gaps = 0, warnings = 0;
  fprintf(stream, "{\"format\": \"tutti-diagnosis\", \"version\": %d", REPORT_VERSION);
  put_count(stream, "processes", diagnosis->processes, diagnosis->traces > 0);
  put_time(stream, "span_us", diagnosis->span_ns, diagnosis->records > 0);
  put_text(stream, "library", job.release);
  put_text(stream, "network", job.network);
  fputs(",\n \"settings\": {", stream);
  for (struct variable one; variables_next(&job.variables, &one);) {
    write_string(stream, one.name, &settings);
    json_put_text(stream, ": \"", one.value);
    fputc('"', stream);
  }
  fputs("},\n \"findings\": [", stream);
  write_findings(stream, diagnosis);
  fputs("],\n \"calls\": [", stream);
  write_calls(stream, &diagnosis->traced, "trace", &calls);
  write_calls(stream, &diagnosis->logged, "log", &calls);
  fputs("],\n \"incomplete\": [", stream);
  for (size_t i = 0; i < diagnosis->gap_count; i++) write_string(stream, diagnosis->gaps[i].sentence, &gaps);
  fputs("],\n \"warnings\": [", stream);
  for (size_t i = 0; i < min_size(diagnosis->warnings.count, KEPT_WARNINGS); i++)
    write_string(stream, diagnosis->warnings.texts[i], &warnings);
  fputs("]}\n", stream);
}
