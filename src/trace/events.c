#include "trace/events.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/types.h"

// Longer names are cut. Escaping makes one at most six times as long, and an event has at most six.
enum { NAME_BYTES = 128, ENDING_BYTES = 120 };

#define PUT(at, literal) ((char *)mempcpy(at, literal, sizeof(literal) - 1))

// The length of the well-formed UTF-8 character at `text`, or 0.
static size_t character_bytes(const unsigned char *text) {
  if (*text < 0x80) return 1;
  size_t bytes = *text < 0xc2 || *text > 0xf4 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
  unsigned least = *text == 0xe0 ? 0xa0 : *text == 0xf0 ? 0x90 : 0x80;
  unsigned most = *text == 0xed ? 0x9f : *text == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < bytes; i++, least = 0x80, most = 0xbf) {
    if (text[i] < least || text[i] > most) return 0;
  }
  return bytes;
}

// For the inside of a JSON string.
static char *put_escaped(char *at, const char *name) {
  for (const unsigned char *text = (const unsigned char *)name, *start = text; *text && text - start < NAME_BYTES;) {
    size_t bytes = character_bytes(text);
    if (bytes == 0 || *text < ' ' || *text == '"' || *text == '\\') {
      at += sprintf(at, "\\u%04x", bytes == 0 ? 0xfffdU : *text);
      text++;
    } else {
      at = mempcpy(at, text, bytes);
      text += bytes;
    }
  }
  return at;
}

static char *put_field(char *at, const char *key, const char *value) {
  at = PUT(stpcpy(PUT(at, "\""), key), "\":\"");
  return PUT(put_escaped(at, value), "\",");
}

static char *put_number(char *at, uint64_t number) {
  char digits[40], *end = digits + 20, *first = end;
  do {
    *--first = (char)('0' + number % 10);
  } while ((number /= 10) != 0);
  memcpy(at, first, 20);  // a fixed length is much quicker, and what follows overwrites the rest
  return at + (end - first);
}

// Not printf, which is slow and follows the program's locale.
static char *put_microseconds(char *at, int64_t signed_ns) {
  uint64_t ns = signed_ns > 0 ? (uint64_t)signed_ns : 0;
  at = put_number(at, ns / 1000);
  *at++ = '.';
  for (unsigned place = 100, rest = (unsigned)(ns % 1000); place > 0; place /= 10)
    *at++ = (char)('0' + rest / place % 10);
  return at;
}

char *event_write_beginning(struct event_writer *writer, char *at, const struct trace_owner *owner) {
  writer->pid = getpid();
  writer->comm = owner->comm;
  char host[NAME_BYTES] = "";
  gethostname(host, sizeof host - 1);
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  int64_t now_ns = clock_now_ns();

  at += sprintf(at, "[{\"name\":\"tutti_trace\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"format\":%d,", writer->pid,
                TRACE_FORMAT);
  at = put_field(at, "source", owner->is_plugin ? "plugin" : "library");
  at += sprintf(at, "\"comm\":\"0x%" PRIx64 "\",", owner->comm);
  if (owner->comm_name != NULL) at = put_field(at, "comm_name", owner->comm_name);
  at += sprintf(at, "\"rank\":%d,\"ranks\":%d,\"nodes\":%d,", owner->rank, owner->ranks, owner->nodes);
  at = put_field(at, "host", host);
  if (owner->clock != 0) at += sprintf(at, "\"clock\":\"0x%" PRIx64 "\",", owner->clock);
  at = put_microseconds(PUT(at, "\"opened_ts\":"), now_ns);
  at += sprintf(at, ",\"opened_unix_us\":%" PRId64 "}}", wall.tv_sec * INT64_C(1000000) + wall.tv_nsec / 1000);
  at += sprintf(at, ",\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"rank %d on ",
                writer->pid, owner->rank);
  return PUT(put_escaped(at, host), "\"}}");
}

static char *put_kind(const struct event_writer *writer, char *at, const struct trace_record *record) {
  const struct trace_call *call = &record->call;
  at = put_escaped(PUT(at, ",\n{\"name\":\""), call->collective);
  if (call->op != TRACE_UNSTATED) at = stpcpy(PUT(at, "_"), redop_names[call->op]);
  if (call->type != TRACE_UNSTATED) at = stpcpy(PUT(at, "_"), datatype_traits[call->type].name);
  at = put_escaped(PUT(at, "_"), call->algorithm);
  at = PUT(put_number(PUT(at, "\",\"pid\":"), (uint64_t)writer->pid), ",\"args\":{");
  at = put_field(at, "algo", call->algorithm);
  at = put_field(at, "proto", record->outcome.protocol);
  at = put_number(PUT(at, "\"channels\":"), call->channels);
  at = put_number(PUT(at, ",\"bytes\":"), call->bytes);
  if (call->root >= 0)
    at = put_number(stpcpy(at, call->is_transfer ? ",\"peer\":" : ",\"root\":"), (uint64_t)call->root);
  at = put_field(PUT(at, ","), "transport", record->outcome.transport);
  at = put_field(at, "chooser", call->chooser);
  return at + sprintf(at, "\"comm\":\"0x%" PRIx64 "\",\"seq\":", writer->comm);
}

static char *put_known_kind(struct event_writer *writer, char *at, const struct trace_record *record) {
  const struct trace_call *call = &record->call;
  uint64_t key = call->bytes ^ (uintptr_t)call->collective << 20 ^ (uint64_t)call->root << 44;
  struct event_kind *kind = &writer->kinds[hash_slot(key, KNOWN_KIND_BITS)];
  if (memcmp(&kind->call, call, sizeof *call) == 0 && kind->protocol == record->outcome.protocol &&
      kind->transport == record->outcome.transport)
    return mempcpy(at, kind->text, kind->bytes);
  char *end = put_kind(writer, at, record);
  if (end - at > (ptrdiff_t)sizeof kind->text) return end;
  kind->call = *call;
  kind->protocol = record->outcome.protocol;
  kind->transport = record->outcome.transport;
  kind->bytes = (uint16_t)(end - at);
  memcpy(kind->text, at, kind->bytes);
  return end;
}

char *event_write_call(struct event_writer *writer, char *at, const struct trace_record *record, int tid) {
  const struct trace_outcome *outcome = &record->outcome;
  at = put_number(put_known_kind(writer, at, record), record->number);
  if (outcome->status == TRACE_FAILED) at = PUT(at, ",\"status\":\"failed\"");
  if (outcome->status == TRACE_UNFINISHED) at = PUT(at, ",\"status\":\"unfinished\"");
  at = put_number(PUT(at, "},\"tid\":"), (uint64_t)tid + 1);
  at = put_microseconds(PUT(at, ",\"ts\":"), outcome->start_ns);
  if (outcome->status == TRACE_UNFINISHED) return PUT(at, ",\"ph\":\"B\"}");
  at = put_microseconds(PUT(at, ",\"dur\":"), outcome->end_ns - outcome->start_ns);
  return PUT(at, ",\"ph\":\"X\"}");
}

char *event_write_ending(const struct event_writer *writer, char *at, uint64_t dropped, bool is_closed) {
  int bytes = sprintf(
      at, ",\n{\"name\":\"tutti_end\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"dropped\":%" PRIu64 ",\"closed\":%s}}",
      writer->pid, dropped, is_closed ? "true" : "false");
  memset(at + bytes, ' ', (size_t)(ENDING_BYTES - bytes));
  return PUT(at + ENDING_BYTES, "]\n");
}
