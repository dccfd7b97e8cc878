#include "cli/trace/event.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/types.h"
#include "cli/trace/names.h"

// Small enough to add to each other as nanoseconds.
#define LATEST_US 4e15
#define LONGEST_US 1e15

enum { PREFIX_BYTES = 400, CACHED_PREFIXES = 4096, MOST_TIDS = 1 << 20 };

static bool is_within(double value, double least, double most) { return value >= least && value <= most; }

static bool read_id(const char *text, uint64_t *out) {
  char *end;
  *out = strtoull(text, &end, 16);
  return end > text && *end == '\0';
}

static enum status read_heading(json_t *arguments, struct trace_heading *out) {
  json_int_t format = json_integer_value(json_object_get(arguments, "format")), rank, ranks;
  if (format > TRACE_FORMAT)
    return FAIL(STATUS_USAGE, "it has format %lld, which needs a newer Tutti; this one reads %d", format, TRACE_FORMAT);
  const char *source, *comm, *name = "", *host, *clock = "0";
  double opened_us, opened_unix_us;
  json_error_t error;
  if (json_unpack_ex(arguments, &error, 0, "{sI ss ss s?s sI sI ss s?s sF sF}", "format", &format, "source", &source,
                     "comm", &comm, "comm_name", &name, "rank", &rank, "ranks", &ranks, "host", &host, "clock", &clock,
                     "opened_ts", &opened_us, "opened_unix_us", &opened_unix_us) != 0)
    return FAIL(STATUS_USAGE, "its first event is incomplete: %s", error.text);
  if (rank < 0 || rank >= ranks || ranks > MAX_RANKS)
    return FAIL(STATUS_USAGE, "it claims to be rank %lld of %lld", rank, ranks);
  if (!read_id(comm, &out->comm) || !read_id(clock, &out->clock))
    return FAIL(STATUS_USAGE, "its comm or clock is no hexadecimal number");
  if (!is_within(opened_us, 0, LONGEST_US) || !is_within(opened_unix_us, 0, LATEST_US))
    return FAIL(STATUS_USAGE, "the time of its opening is out of range");
  out->comm_name = name_intern(name);
  out->host = name_intern(host);
  out->rank = (int)rank;
  out->ranks = (int)ranks;
  out->is_plugin = strcmp(source, "plugin") == 0;
  out->opened_ns = llround(opened_us * 1000);
  out->opened_unix_ns = llround(opened_unix_us) * 1000;
  return STATUS_OK;
}

static const char *first_part(const char *name) {
  char part[64];
  snprintf(part, sizeof part, "%.*s",
           (int)strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"), name);
  return name_intern(*part != '\0' ? part : "unknown");
}

static enum status read_call(json_t *event, bool is_over, struct traced_call *out) {
  const char *name, *algorithm, *protocol, *transport, *chooser, *status = "";
  json_int_t tid, channels, bytes, number, root = -1, peer = -1;
  double start_us, duration_us = is_over ? -1 : 0;
  json_error_t error;
  if (json_unpack_ex(event, &error, 0, "{ss sI sF s?F s{ss ss sI sI s?I s?I ss ss sI s?s}}", "name", &name, "tid", &tid,
                     "ts", &start_us, "dur", &duration_us, "args", "algo", &algorithm, "proto", &protocol, "channels",
                     &channels, "bytes", &bytes, "root", &root, "peer", &peer, "transport", &transport, "chooser",
                     &chooser, "seq", &number, "status", &status) != 0)
    return FAIL(STATUS_USAGE, "a call is incomplete: %s", error.text);
  const char *wrong = !is_within(start_us, 0, LONGEST_US)      ? "ts"
                      : !is_within(duration_us, 0, LONGEST_US) ? "dur"
                      : tid < 0 || tid >= MOST_TIDS            ? "tid"
                      : channels < 0 || channels > UINT16_MAX  ? "channels"
                      : bytes < 0                              ? "bytes"
                      : number < 1                             ? "seq"
                      : root < -1 || root >= MAX_RANKS         ? "root"
                      : peer < -1 || peer >= MAX_RANKS         ? "peer"
                                                               : NULL;
  if (wrong != NULL) return FAIL(STATUS_USAGE, "a call's %s is missing or out of range", wrong);
  *out = (struct traced_call){name_intern(name),
                              first_part(name),
                              name_intern(algorithm),
                              name_intern(protocol),
                              name_intern(transport),
                              name_intern(chooser),
                              (uint64_t)bytes,
                              (uint64_t)number,
                              (int)(peer >= 0 ? peer : root),
                              (int)channels,
                              (int)tid,
                              peer >= 0,
                              !is_over          ? TRACE_UNFINISHED
                              : *status == '\0' ? TRACE_DONE
                                                : TRACE_FAILED,
                              llround(start_us * 1000),
                              llround(duration_us * 1000)};
  return STATUS_OK;
}

static enum status read_ending(json_t *arguments, struct trace_ending *out) {
  json_int_t dropped;
  int is_closed;
  if (json_unpack(arguments, "{sI sb}", "dropped", &dropped, "closed", &is_closed) != 0 || dropped < 0)
    return FAIL(STATUS_USAGE, "its last event is incomplete");
  *out = (struct trace_ending){(uint64_t)dropped, is_closed};
  return STATUS_OK;
}

static enum status interpret(json_t *event, struct trace_event *out) {
  const char *phase, *name = "";
  json_t *arguments = NULL;
  if (json_unpack(event, "{ss s?s s?o}", "ph", &phase, "name", &name, "args", &arguments) != 0)
    return FAIL(STATUS_USAGE, "this is no trace event");
  out->kind = strcmp(phase, "X") == 0 || strcmp(phase, "B") == 0 ? EVENT_CALL
              : strcmp(name, "tutti_trace") == 0                 ? EVENT_HEADING
              : strcmp(name, "tutti_end") == 0                   ? EVENT_ENDING
              : strcmp(name, "tutti_timeline") == 0              ? EVENT_MERGED
                                                                 : EVENT_OTHER;
  switch (out->kind) {
    case EVENT_CALL: return read_call(event, *phase == 'X', &out->call);
    case EVENT_HEADING: return read_heading(arguments, &out->heading);
    case EVENT_ENDING: return read_ending(arguments, &out->ending);
    default: return STATUS_OK;
  }
}

// As Tutti writes them, calls of one kind differ only in four numbers at their end. Remembering what Jansson made of
// the rest, the prefix, makes reading ten times as fast. Any other layout just takes the slow way.
static struct cached_prefix {
  size_t bytes;
  char text[PREFIX_BYTES];
  struct traced_call call;
} cached_prefixes[CACHED_PREFIXES];

struct tail {
  uint64_t number, tid, start_ns, duration_ns;
  const char *end;
};

static bool take_digits(const char **at, const char *before, int fewest, int most, uint64_t *number) {
  size_t length = strlen(before);
  if (strncmp(*at, before, length) != 0) return false;
  const char *first = *at += length;
  for (; **at >= '0' && **at <= '9'; ++*at) *number = *number * 10 + (uint64_t)(**at - '0');
  return *at - first >= fewest && *at - first <= most;
}

static bool read_tail(const char *at, struct tail *out) {
  static const char last[] = ",\"ph\":\"X\"}";
  *out = (struct tail){0};
  if (!take_digits(&at, "\"seq\":", 1, 18, &out->number) || !take_digits(&at, "},\"tid\":", 1, 6, &out->tid) ||
      !take_digits(&at, ",\"ts\":", 1, 15, &out->start_ns) || !take_digits(&at, ".", 3, 3, &out->start_ns) ||
      !take_digits(&at, ",\"dur\":", 1, 15, &out->duration_ns) || !take_digits(&at, ".", 3, 3, &out->duration_ns) ||
      strncmp(at, last, sizeof last - 1) != 0)
    return false;
  out->end = at + sizeof last - 1;
  return out->number > 0;
}

enum status trace_event_read(const char *text, size_t bytes, struct trace_event *out) {
  struct tail tail;
  struct cached_prefix *prefix = NULL;
  const char *prefix_end = memmem(text, min_size(bytes, PREFIX_BYTES), "\"seq\":", strlen("\"seq\":"));
  size_t prefix_bytes = prefix_end != NULL && read_tail(prefix_end, &tail) ? (size_t)(prefix_end - text) : 0;
  if (prefix_bytes > 0)
    prefix = &cached_prefixes[hash_keyed(&(struct secret){{0}}, text, prefix_bytes) % CACHED_PREFIXES];
  if (prefix != NULL && prefix->bytes == prefix_bytes && memcmp(prefix->text, text, prefix_bytes) == 0) {
    *out = (struct trace_event){EVENT_CALL, (size_t)(tail.end - text), .call = prefix->call};
    out->call.number = tail.number;
    out->call.tid = (int)tail.tid;
    out->call.start_ns = (int64_t)tail.start_ns;
    out->call.duration_ns = (int64_t)tail.duration_ns;
    return STATUS_OK;
  }

  json_error_t error;
  json_t *event = json_loadb(text, bytes, JSON_DISABLE_EOF_CHECK, &error);
  if (event == NULL) return FAIL((size_t)error.position >= bytes ? STATUS_IN_PROGRESS : STATUS_USAGE, "%s", error.text);
  out->bytes = (size_t)error.position;
  enum status status = interpret(event, out);
  json_decref(event);
  if (status == STATUS_OK && out->kind == EVENT_CALL && prefix != NULL && tail.end == text + out->bytes) {
    *prefix = (struct cached_prefix){prefix_bytes, .call = out->call};
    memcpy(prefix->text, text, prefix_bytes);
  }
  return status;
}
