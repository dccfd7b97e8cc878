#include "cli/trace/json_records.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/libraries.h"
#include "cli/memory.h"

#define JSON_FIELD_PATH(name, path) path,
static const char *const paths[JSON_FIELD_COUNT] = {JSON_FIELDS(JSON_FIELD_PATH)};

const char *json_field_name(enum json_field field) {
  const char *slash = strrchr(paths[field], '/');
  return slash != NULL ? slash + 1 : paths[field];
}

// A double would round the microseconds since 1970. Most numbers are plain digits, which need no strtold.
static long double read_number(const char *text) {
  char *end;
  long double number = (long double)strtoull(text, &end, 10);
  if (*text == '-' || (*end != '\0' && *end != '\n') || end - text > 19) number = strtold(text, &end);
  return end > text && (*end == '\0' || *end == '\n') && number >= 0 ? number : -1;
}

int64_t json_whole(const struct json_record *record, enum json_field field, int64_t most) {
  long double number = read_number(json_text(record, field));
  return number <= (long double)most && number == (long double)(int64_t)number ? (int64_t)number : -1;
}

int64_t json_time_ns(const struct json_record *record, enum json_field field, double most_us) {
  long double us = read_number(json_text(record, field));
  return us >= 0 && us <= most_us ? llrintl(us * 1000) : -1;
}

#if HAVE_YAJL
#include <yajl/yajl_parse.h>

enum { SLOTS = 512, NO_FIELD = -1 };

struct level {
  uint64_t path;  // a hash of the keys that lead here from the record
  bool is_list;
};

struct json_parser {
  yajl_handle yajl;  // owned
  struct reader *reader;
  json_record_fn *take;
  void *context;
  enum status status;  // with which a callback has stopped YAJL

  struct level levels[JSON_MOST_DEPTH + 1];
  int depth, event_depth;  // the second is 0 outside an event
  uint64_t path;           // of the next value
  int last_field;          // the one at the end of the record's text
  size_t tokens, stalled_bytes;
  struct json_record outermost, event;
};

static uint64_t extend_path(uint64_t path, const void *key, size_t bytes) {
  for (const unsigned char *at = key; bytes-- > 0; at++) path = (path ^ *at) * UINT64_C(0x100000001b3);
  return (path ^ '/') * UINT64_C(0x100000001b3);
}

static uint64_t hash_path(const char *path) { return extend_path(0, path, strlen(path)); }

static struct slot {
  uint64_t path;
  int field;
} slots[SLOTS];

static struct slot *find_slot(uint64_t path) {
  size_t at = (path >> 32) % SLOTS;
  while (slots[at].path != 0 && slots[at].path != path) at = (at + 1) % SLOTS;
  return &slots[at];
}

static void clear(struct json_record *record) {
  memset(record->starts, 0, sizeof record->starts);
  record->used = 1;
}

static int take_value(struct json_parser *parser, const void *text, size_t bytes) {
  struct json_record *record = parser->event_depth > 0 ? &parser->event : &parser->outermost;
  const struct slot *slot = find_slot(parser->path);
  parser->tokens++;
  bytes = min_size(bytes, JSON_VALUE_BYTES);
  if (slot->path == 0 || record->used + bytes >= JSON_RECORD_BYTES) return true;
  if (record->starts[slot->field] == 0) {
    record->starts[slot->field] = (uint16_t)record->used;
  } else if (slot->field == parser->last_field && record->used - record->starts[slot->field] < JSON_RECORD_BYTES / 3) {
    record->text[record->used - 1] = '\n';
  } else {
    return true;
  }
  *(char *)mempcpy(record->text + record->used, text, bytes) = '\0';
  record->used += bytes + 1;
  parser->last_field = slot->field;
  return true;
}

static int on_null(void *parser) { return ++((struct json_parser *)parser)->tokens > 0; }
static int on_boolean(void *parser, int is_true) {
  return take_value(parser, is_true ? "true" : "false", is_true ? 4 : 5);
}
static int on_number(void *parser, const char *text, size_t bytes) { return take_value(parser, text, bytes); }
static int on_string(void *parser, const unsigned char *text, size_t bytes) { return take_value(parser, text, bytes); }

static int on_key(void *context, const unsigned char *key, size_t bytes) {
  struct json_parser *parser = context;
  parser->tokens++;
  parser->path = extend_path(parser->levels[parser->depth].path, key, bytes);
  return true;
}

static int enter(struct json_parser *parser, bool is_list) {
  parser->tokens++;
  if (parser->depth == JSON_MOST_DEPTH) {
    parser->status = FAIL(STATUS_USAGE, "the JSON is nested more than %d deep", JSON_MOST_DEPTH);
    return false;
  }
  parser->levels[++parser->depth] = (struct level){parser->path, is_list};
  return true;
}

static int on_list(void *parser) { return enter(parser, true); }

static int on_object(void *context) {
  struct json_parser *parser = context;
  const struct level *around = &parser->levels[parser->depth];
  if (parser->depth == 0) clear(&parser->outermost);
  if (around->is_list && parser->event_depth == 0 &&
      (parser->depth == 1 || (parser->depth == 2 && around->path == hash_path("traceEvents")))) {
    clear(&parser->event);
    parser->event_depth = parser->depth + 1;
    parser->path = 0;
  }
  return enter(parser, false);
}

static int on_end(void *context) {
  struct json_parser *parser = context;
  parser->tokens++;
  if (parser->depth == parser->event_depth) {
    parser->event_depth = 0;
    parser->last_field = NO_FIELD;
    parser->status = parser->take(&parser->event, parser->context);
  } else if (parser->depth == 1 && !parser->levels[1].is_list) {
    parser->status = parser->take(&parser->outermost, parser->context);
  }
  parser->path = parser->levels[--parser->depth].path;
  return parser->status == STATUS_OK;
}

struct json_parser *json_parser_create(struct reader *reader, json_record_fn *take, void *context) {
  static const yajl_callbacks callbacks = {on_null,   on_boolean, NULL,   NULL,    on_number, on_string,
                                           on_object, on_key,     on_end, on_list, on_end};
  for (int field = 0; field < JSON_FIELD_COUNT; field++)
    *find_slot(hash_path(paths[field])) = (struct slot){hash_path(paths[field]), field};
  struct json_parser *parser = or_exit(calloc(1, sizeof *parser));
  parser->yajl = or_exit(yajl_alloc(&callbacks, NULL, parser));
  parser->reader = reader;
  parser->take = take;
  parser->context = context;
  parser->outermost.is_outermost = true;
  clear(&parser->outermost);
  yajl_config(parser->yajl, yajl_allow_multiple_values, 1);
  // Profilers copy names byte for byte. Those that are printed get checked then.
  yajl_config(parser->yajl, yajl_dont_validate_strings, 1);
  return parser;
}

void json_parser_destroy(struct json_parser *parser) {
  if (parser != NULL) yajl_free(parser->yajl);
  free(parser);
}

static enum status parse(struct json_parser *parser, const char *text, size_t bytes) {
  size_t tokens = parser->tokens;
  yajl_status outcome = yajl_parse(parser->yajl, (const unsigned char *)text, bytes);
  parser->stalled_bytes = parser->tokens == tokens ? parser->stalled_bytes + bytes : 0;
  if (outcome != yajl_status_error) return parser->status;
  unsigned char *message = or_exit(yajl_get_error(parser->yajl, 0, NULL, 0));
  enum status status = FAIL(STATUS_USAGE, "%.*s", (int)strcspn((char *)message, ".\n"), message);
  yajl_free_error(parser->yajl, message);
  return status;
}

// YAJL scans an unfinished token from its start again with each piece of text, so the pieces must grow with it.
static enum status continue_long_token(struct json_parser *parser) {
  struct reader *reader = parser->reader;
  if (parser->stalled_bytes >= JSON_MOST_TOKEN_BYTES)
    return FAIL(STATUS_USAGE, "a string or a number is longer than %d MiB", JSON_MOST_TOKEN_BYTES >> 20);
  size_t room = min_size(parser->stalled_bytes, JSON_MOST_TOKEN_BYTES - parser->stalled_bytes), bytes = 0;
  char *text = or_exit(malloc(room));
  for (size_t more; (more = strnlen(reader->at, room - bytes)) > 0; bytes += more) {
    memcpy(text + bytes, reader->at, more);
    reader_advance(reader, more);
  }
  enum status status = parse(parser, text, bytes);
  free(text);
  return status;
}

enum status json_parser_continue(struct json_parser *parser, bool *is_over) {
  struct reader *reader = parser->reader;
  // A file system that crashed may leave NULs in place of what it lost.
  size_t bytes = strlen(reader->at);
  *is_over = bytes == 0;
  if (*is_over) return parser->depth == 0 ? STATUS_OK : FAIL(STATUS_IN_PROGRESS, "it is cut off");
  if (parser->stalled_bytes > 0) return continue_long_token(parser);
  enum status status = parse(parser, reader->at, bytes);
  reader_advance(reader, status == STATUS_OK ? bytes : min_size(yajl_get_bytes_consumed(parser->yajl), bytes));
  return status;
}

void json_parser_salvage(struct json_parser *parser) {
  if (parser->depth > 0 && !parser->levels[1].is_list) parser->take(&parser->outermost, parser->context);
}
#else
struct json_parser *json_parser_create(struct reader *reader, json_record_fn *take, void *context) {
  (void)reader, (void)take, (void)context;
  return NULL;
}

void json_parser_destroy(struct json_parser *parser) { (void)parser; }
void json_parser_salvage(struct json_parser *parser) { (void)parser; }

enum status json_parser_continue(struct json_parser *parser, bool *is_over) {
  (void)parser;
  *is_over = true;
  return FAIL(STATUS_INTERNAL, "it is JSON, and " LACKS_YAJL);
}
#endif
