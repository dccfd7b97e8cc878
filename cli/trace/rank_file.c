#include "cli/trace/rank_file.h"

#include <inttypes.h>
#include <string.h>

static const char *after_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

// A log's first line may start with a bracket too.
bool rank_file_is_likely(const struct reader *reader) {
  const char *first = after_blanks(reader->at);
  if (*first == '[') return strchr("{]", *after_blanks(first + 1)) != NULL;
  return *first == '{' && memmem(first, (size_t)(reader->end - first), "\"traceEvents\"", 13) != NULL;
}

// A file system that crashed may leave NULs in place of what it lost.
static enum status read_event(struct reader *reader, struct trace_event *out) {
  reader_skip_blanks(reader);
  size_t bytes = strlen(reader->at);
  enum status status = trace_event_read(reader->at, bytes, out);
  if (status == STATUS_IN_PROGRESS && bytes >= READER_LOOKAHEAD) return FAIL(STATUS_USAGE, "an event is too long");
  if (status == STATUS_OK) reader_advance(reader, out->bytes);
  return status;
}

enum status rank_file_begin(struct reader *reader, struct trace_heading *out) {
  struct trace_event event = {.kind = EVENT_OTHER};
  bool is_wrapped = reader_take(reader, "{");
  if ((!is_wrapped || (reader_take(reader, "\"traceEvents\"") && reader_take(reader, ":"))) &&
      reader_take(reader, "[")) {
    enum status status = read_event(reader, &event);
    if (status == STATUS_IN_PROGRESS || event.kind == EVENT_HEADING) TRY(status);
  }
  if (event.kind == EVENT_MERGED) return FAIL(STATUS_ARGUMENT, "it is a merged timeline, not a rank's own trace");
  if (event.kind != EVENT_HEADING) return FAIL(STATUS_ARGUMENT, "it is JSON, but does not start as Tutti's traces do");
  *out = event.heading;
  return STATUS_OK;
}

static enum status read_call(struct rank_file *file, bool *has_call) {
  struct trace_event event;
  while (reader_take(file->reader, ",")) {
    TRY(read_event(file->reader, &event));
    if (event.kind == EVENT_HEADING) return FAIL(STATUS_USAGE, "a second trace starts; give each in a file of its own");
    if (event.kind == EVENT_ENDING) file->ending = event.ending;
    if (event.kind != EVENT_CALL) continue;
    if (!event.call.is_transfer && event.call.number <= file->last_collective)
      return FAIL(STATUS_USAGE, "call %" PRIu64 " follows call %" PRIu64, event.call.number, file->last_collective);
    if (!event.call.is_transfer) file->last_collective = event.call.number;
    file->call = event.call;
    *has_call = true;
    return STATUS_OK;
  }
  if (!reader_take(file->reader, "]"))
    return FAIL(*file->reader->at == '\0' ? STATUS_IN_PROGRESS : STATUS_USAGE, "a comma is missing");
  reader_skip_blanks(file->reader);
  if (*file->reader->at != '[') return STATUS_OK;
  return FAIL(STATUS_USAGE, "a second trace starts; give each in a file of its own");
}

// A rank that is killed as it writes leaves new text that runs into old. In a file that was closed, that is damage.
static bool was_closed(struct reader *reader) {
  for (; reader->at < reader->end; reader_advance(reader, 1)) {
    if (*reader->at == '"' && reader_take(reader, "\"closed\"") && reader_take(reader, ":") &&
        reader_take(reader, "true"))
      return true;
    if (reader->at == reader->end) break;
  }
  return false;
}

static void warn_of_end(struct rank_file *file, enum status status, struct warnings *warnings) {
  uint64_t line = file->reader->line;
  if (status != STATUS_OK) file->ending.is_closed = false;
  if (file->reader->error != 0) {
    warnings_add_error(warnings, "cannot read %s: %s", file->path, strerror(file->reader->error));
  } else if (status == STATUS_IN_PROGRESS) {
    warnings_add(warnings, "%s is cut off at line %" PRIu64 ", and is read that far", file->path, line);
  } else if (status != STATUS_OK) {
    (was_closed(file->reader) ? warnings_add_error : warnings_add)(
        warnings, "%s is read only as far as line %" PRIu64 ": %s", file->path, line, status_message());
  } else if (!file->ending.is_closed) {
    warnings_add(warnings, "%s was not closed: rank %d was killed, or is still running", file->path,
                 file->heading.rank);
  }
  if (file->ending.dropped > 0)
    warnings_add(warnings, "%s lacks %" PRIu64 " call%s, which its rank had to drop", file->path, file->ending.dropped,
                 file->ending.dropped == 1 ? "" : "s");
}

// Files are opened only while their communicator is read, since a job may have more than a process can open.
static enum status reopen(struct rank_file *file) {
  struct trace_heading heading;
  file->reader = reader_open(file->path);
  return file->reader != NULL ? rank_file_begin(file->reader, &heading) : FAIL_ERRNO("cannot open it");
}

bool rank_file_next(struct rank_file *file, struct warnings *warnings) {
  bool has_call = false;
  if (file->reader == NULL && reopen(file) != STATUS_OK) {
    warnings_add_error(warnings, "%s: %s", file->path, status_message());
  } else {
    enum status status = read_call(file, &has_call);
    if (has_call) return true;
    warn_of_end(file, status, warnings);
  }
  reader_close(file->reader);
  file->reader = NULL;
  return false;
}
