#include "cli/trace/rank_file.h"

#include <inttypes.h>
#include <string.h>

static const char *after_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

// A log's first line may start with a bracket too.
bool rank_file_is_likely(const struct window *window) {
  const char *first = after_blanks(window->at);
  if (*first == '[') return strchr("{]", *after_blanks(first + 1)) != NULL;
  return *first == '{' && memmem(first, (size_t)(window->end - first), "\"traceEvents\"", 13) != NULL;
}

// A file system that crashed may leave NULs in place of what it lost.
static enum status read_event(struct window *window, struct trace_event *out) {
  window_skip_blanks(window);
  size_t bytes = strlen(window->at);
  enum status status = trace_event_read(window->at, bytes, out);
  if (status == STATUS_IN_PROGRESS && bytes >= WINDOW_REACH) return FAIL(STATUS_USAGE, "an event is too long");
  if (status == STATUS_OK) window_advance(window, out->bytes);
  return status;
}

enum status rank_file_begin(struct window *window, struct trace_heading *out) {
  struct trace_event event = {.kind = EVENT_OTHER};
  bool is_wrapped = window_take(window, "{");
  if ((!is_wrapped || (window_take(window, "\"traceEvents\"") && window_take(window, ":"))) &&
      window_take(window, "[")) {
    enum status status = read_event(window, &event);
    if (status == STATUS_IN_PROGRESS || event.kind == EVENT_HEADING) TRY(status);
  }
  if (event.kind == EVENT_MERGED) return FAIL(STATUS_ARGUMENT, "it is a merged timeline, not a rank's own trace");
  if (event.kind != EVENT_HEADING) return FAIL(STATUS_ARGUMENT, "it is JSON, but does not start as Tutti's traces do");
  *out = event.heading;
  return STATUS_OK;
}

static enum status read_call(struct rank_file *file, bool *has_call) {
  struct trace_event event;
  while (window_take(file->window, ",")) {
    TRY(read_event(file->window, &event));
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
  if (!window_take(file->window, "]"))
    return FAIL(*file->window->at == '\0' ? STATUS_IN_PROGRESS : STATUS_USAGE, "a comma is missing");
  window_skip_blanks(file->window);
  if (*file->window->at != '[') return STATUS_OK;
  return FAIL(STATUS_USAGE, "a second trace starts; give each in a file of its own");
}

// A rank that is killed as it writes leaves new text that runs into old. In a file that was closed, that is damage.
static bool was_closed(struct window *window) {
  for (; window->at < window->end; window_advance(window, 1)) {
    if (*window->at == '"' && window_take(window, "\"closed\"") && window_take(window, ":") &&
        window_take(window, "true"))
      return true;
    if (window->at == window->end) break;
  }
  return false;
}

static void remark_on_end(struct rank_file *file, enum status status, struct remarks *remarks) {
  uint64_t line = file->window->line;
  if (status != STATUS_OK) file->ending.is_closed = false;
  if (file->window->error != 0) {
    remark_error(remarks, "cannot read %s: %s", file->path, strerror(file->window->error));
  } else if (status == STATUS_IN_PROGRESS) {
    remark_warning(remarks, "%s is cut off at line %" PRIu64 ", and is read that far", file->path, line);
  } else if (status != STATUS_OK) {
    (was_closed(file->window) ? remark_error : remark_warning)(
        remarks, "%s is read only as far as line %" PRIu64 ": %s", file->path, line, status_message());
  } else if (!file->ending.is_closed) {
    remark_warning(remarks, "%s was not closed: rank %d was killed, or is still running", file->path,
                   file->heading.rank);
  }
  if (file->ending.dropped > 0)
    remark_warning(remarks, "%s lacks %" PRIu64 " call%s, which its rank had to drop", file->path, file->ending.dropped,
                   file->ending.dropped == 1 ? "" : "s");
}

// Files are opened only while their communicator is read, since a job may have more than a process can open.
static enum status reopen(struct rank_file *file) {
  struct trace_heading heading;
  file->window = window_open(file->path);
  return file->window != NULL ? rank_file_begin(file->window, &heading) : FAIL_ERRNO("cannot open it");
}

bool rank_file_next(struct rank_file *file, struct remarks *remarks) {
  bool has_call = false;
  if (file->window == NULL && reopen(file) != STATUS_OK) {
    remark_error(remarks, "%s: %s", file->path, status_message());
  } else {
    enum status status = read_call(file, &has_call);
    if (has_call) return true;
    remark_on_end(file, status, remarks);
  }
  window_close(file->window);
  file->window = NULL;
  return false;
}
