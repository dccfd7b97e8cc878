#include "cli/trace/event.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/types.h"
#include "cli/names.h"

enum { MOST_TIDS = 1 << 20 };

enum event_kind event_classify(const struct json_record *event) {
  const char *phase = json_text(event, FIELD_PHASE), *name = json_text(event, FIELD_NAME);
  return strcmp(phase, "X") == 0 || strcmp(phase, "B") == 0 ? EVENT_CALL
         : strcmp(name, "tutti_trace") == 0                 ? EVENT_HEADING
         : strcmp(name, "tutti_end") == 0                   ? EVENT_ENDING
         : strcmp(name, "tutti_timeline") == 0              ? EVENT_MERGED
                                                            : EVENT_OTHER;
}

static bool read_id(const char *text, uint64_t *out) {
  char *end;
  *out = strtoull(text, &end, 16);
  return *end == '\0';
}

static enum status require(const struct json_record *event, const char *what, const enum json_field *fields,
                           size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!json_has(event, fields[i]))
      return FAIL(STATUS_USAGE, "%s is incomplete: it has no %s", what, json_field_name(fields[i]));
  }
  return STATUS_OK;
}

static const char *name_in(const struct json_record *event, enum json_field field) {
  return name_intern(json_text(event, field));
}

enum status event_read_heading(const struct json_record *event, struct trace_heading *out) {
  static const enum json_field needed[] = {FIELD_FORMAT, FIELD_SOURCE, FIELD_COMM,   FIELD_RANK,
                                           FIELD_RANKS,  FIELD_HOST,   FIELD_OPENED, FIELD_OPENED_UNIX};
  int format = (int)json_whole(event, FIELD_FORMAT, INT_MAX);
  if (format > TRACE_FORMAT)
    return FAIL(STATUS_USAGE, "it has format %d, which needs a newer Tutti; this one reads %d", format, TRACE_FORMAT);
  TRY(require(event, "its first event", needed, COUNT_OF(needed)));
  *out = (struct trace_heading){.comm_name = name_in(event, FIELD_COMM_NAME),
                                .host = name_in(event, FIELD_HOST),
                                .release = json_has(event, FIELD_LIBRARY) ? name_in(event, FIELD_LIBRARY) : NULL,
                                .rank = (int)json_whole(event, FIELD_RANK, MAX_RANKS),
                                .ranks = (int)json_whole(event, FIELD_RANKS, MAX_RANKS),
                                .nodes = max_int((int)json_whole(event, FIELD_NODES, MAX_RANKS), 0),
                                .pid = max_int((int)json_whole(event, FIELD_PID, INT_MAX), 0),
                                .global_rank = -1,
                                .is_plugin = strcmp(json_text(event, FIELD_SOURCE), "plugin") == 0,
                                .opened_ns = json_time_ns(event, FIELD_OPENED, LONGEST_US),
                                .opened_unix_ns = json_time_ns(event, FIELD_OPENED_UNIX, LATEST_US)};
  if (out->rank < 0 || out->rank >= out->ranks)
    return FAIL(STATUS_USAGE, "it claims to be rank %s of %s", name_in(event, FIELD_RANK), name_in(event, FIELD_RANKS));
  if (!read_id(json_text(event, FIELD_COMM), &out->comm) || !read_id(json_text(event, FIELD_CLOCK), &out->clock))
    return FAIL(STATUS_USAGE, "its comm or clock is no hexadecimal number");
  if (out->opened_ns < 0 || out->opened_unix_ns < 0)
    return FAIL(STATUS_USAGE, "the time of its opening is out of range");
  return STATUS_OK;
}

static const char *first_part(const char *name) {
  char part[64];
  size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789");
  *(char *)mempcpy(part, name, min_size(length, sizeof part - 1)) = '\0';
  return text_intern(*part != '\0' ? part : "unknown");
}

// Most calls have the names of the call before.
static const char *reuse_name(const char *last, const struct json_record *event, enum json_field field) {
  return last != NULL && strcmp(last, json_text(event, field)) == 0 ? last : name_in(event, field);
}

static void read_names(const struct json_record *event, struct traced_call *call) {
  const char *name = reuse_name(call->name, event, FIELD_NAME);
  if (name != call->name) call->collective = first_part(name);
  call->name = name;
  call->algorithm = reuse_name(call->algorithm, event, FIELD_ALGORITHM);
  call->protocol = reuse_name(call->protocol, event, FIELD_PROTOCOL);
  call->transport = reuse_name(call->transport, event, FIELD_TRANSPORT);
  call->chooser = reuse_name(call->chooser, event, FIELD_CHOOSER);
}

enum status event_read_call(const struct json_record *event, struct traced_call *out) {
  static const enum json_field needed[] = {FIELD_NAME, FIELD_ALGORITHM, FIELD_PROTOCOL, FIELD_TRANSPORT, FIELD_CHOOSER};
  static struct traced_call last;
  TRY(require(event, "a call", needed, COUNT_OF(needed)));
  bool is_over = *json_text(event, FIELD_PHASE) == 'X';
  const char *status = json_text(event, FIELD_STATUS);
  read_names(event, &last);
  *out = last;
  int64_t bytes = json_whole(event, FIELD_BYTES, INT64_MAX / 2),
          number = json_whole(event, FIELD_NUMBER, INT64_MAX / 2);
  out->is_transfer = json_has(event, FIELD_PEER);
  out->is_untimed = strcmp(status, "untimed") == 0;
  enum json_field root = out->is_transfer ? FIELD_PEER : FIELD_ROOT;
  out->root = (int)json_whole(event, root, MAX_RANKS - 1);
  out->channels = (int)json_whole(event, FIELD_CHANNELS, UINT16_MAX);
  out->tid = (int)json_whole(event, FIELD_TID, MOST_TIDS - 1);
  out->status = !is_over ? TRACE_UNFINISHED : *status == '\0' || out->is_untimed ? TRACE_DONE : TRACE_FAILED;
  out->start_ns = json_time_ns(event, FIELD_START, LONGEST_US);
  out->duration_ns = is_over ? json_time_ns(event, FIELD_DURATION, LONGEST_US) : 0;
  out->bytes = (uint64_t)bytes;
  out->number = (uint64_t)number;
  if (bytes < 0) return FAIL(STATUS_USAGE, "a call is incomplete: its bytes are missing, or no count");
  const char *wrong = out->start_ns < 0                        ? "ts"
                      : out->duration_ns < 0                   ? "dur"
                      : out->tid < 0                           ? "tid"
                      : out->channels < 0                      ? "channels"
                      : number < 1                             ? "seq"
                      : out->root < 0 && json_has(event, root) ? json_field_name(root)
                                                               : NULL;
  return wrong != NULL ? FAIL(STATUS_USAGE, "a call's %s is missing or out of range", wrong) : STATUS_OK;
}

enum status event_read_ending(const struct json_record *event, struct trace_ending *out) {
  int64_t dropped = json_whole(event, FIELD_DROPPED, INT64_MAX / 2);
  if (dropped < 0 || !json_has(event, FIELD_CLOSED)) return FAIL(STATUS_USAGE, "its last event is incomplete");
  *out = (struct trace_ending){(uint64_t)dropped, .is_closed = strcmp(json_text(event, FIELD_CLOSED), "true") == 0};
  char *gaps = strdupa(json_text(event, FIELD_INCOMPLETE));
  for (int i = 0; i < MOST_GAPS && gaps != NULL && *gaps != '\0'; i++) out->gaps[i] = name_intern(strsep(&gaps, "\n"));
  return STATUS_OK;
}
