#include "cli/trace/rank_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/gzip.h"
#include "cli/memory.h"

// The parser gives all the events of a piece of text at once. They wait here, and so does the fault that follows them.
struct call_queue {
  struct traced_call *calls;  // owned
  size_t count, taken, room;
  uint64_t last_collective;
  struct trace_heading heading;
  struct trace_ending ending;
  bool has_begun, is_tutti, has_heading, is_over;
  enum status status;
  char *cause;  // owned; of a status that is not OK
  json_record_fn *other;
  void *context;
};

static enum status take_call(struct call_queue *queue, const struct json_record *event) {
  if (queue->count == queue->room) {
    queue->room += queue->room / 2 + 16;
    queue->calls = or_exit(reallocarray(queue->calls, queue->room, sizeof *queue->calls));
  }
  struct traced_call *call = &queue->calls[queue->count];
  TRY(event_read_call(event, call));
  if (!call->is_transfer && call->number <= queue->last_collective)
    return FAIL(STATUS_USAGE, "call %" PRIu64 " follows call %" PRIu64, call->number, queue->last_collective);
  if (!call->is_transfer) queue->last_collective = call->number;
  queue->count++;
  return STATUS_OK;
}

static enum status take_record(const struct json_record *record, void *context) {
  struct call_queue *queue = context;
  if (!queue->has_begun) queue->is_tutti = event_classify(record) == EVENT_HEADING;
  queue->has_begun = true;
  if (!queue->is_tutti) return queue->other(record, queue->context);
  if (!record->is_outermost && !json_has(record, FIELD_PHASE)) return FAIL(STATUS_USAGE, "this is no trace event");
  switch (event_classify(record)) {
    case EVENT_CALL: return take_call(queue, record);
    case EVENT_ENDING: return event_read_ending(record, &queue->ending);
    case EVENT_HEADING:
      if (queue->has_heading) return FAIL(STATUS_USAGE, "a second trace starts; give each in a file of its own");
      TRY(event_read_heading(record, &queue->heading));
      queue->has_heading = true;
      return STATUS_OK;
    default: return STATUS_OK;
  }
}

static void read_more(struct rank_file *file) {
  struct call_queue *queue = file->queue;
  queue->count = queue->taken = 0;
  queue->status = json_parser_continue(file->parser, &queue->is_over);
  if (queue->status == STATUS_OK) return;
  queue->is_over = true;
  queue->cause = format_text("%s", status_message());
}

enum status rank_file_begin(struct rank_file *file, bool *is_tutti, json_record_fn *other, void *context) {
  struct call_queue *queue = file->queue = or_exit(calloc(1, sizeof *queue));
  queue->other = other;
  queue->context = context;
  file->parser = json_parser_create(file->reader, take_record, queue);
  while (!queue->is_over && !queue->is_tutti) read_more(file);
  *is_tutti = queue->is_tutti;
  if (!queue->has_heading) return queue->status;
  file->heading = queue->heading;
  return STATUS_OK;
}

void rank_file_close(struct rank_file *file) {
  if (file->queue != NULL) {
    free(file->queue->calls);
    free(file->queue->cause);
  }
  free(file->queue);
  json_parser_destroy(file->parser);
  reader_close(file->reader);
  file->queue = NULL;
  file->parser = NULL;
  file->reader = NULL;
}

// A rank that is killed as it writes leaves new text that runs into old. In a file that was closed, that is damage.
// What follows the fault is no longer JSON, so it can only be searched as text.
static bool was_closed(struct reader *reader) {
  for (char line[READER_LOOKAHEAD]; reader_take_line(reader, line);) {
    const char *key = strstr(line, "\"closed\"");
    if (key != NULL && strstr(key, "true") != NULL) return true;
  }
  return false;
}

static void warn_of_end(struct rank_file *file, struct warnings *warnings) {
  const struct call_queue *queue = file->queue;
  uint64_t line = file->reader->line;
  int error = file->reader->error;
  file->ending = queue->ending;
  if (queue->status != STATUS_OK) file->ending.is_closed = false;
  if (error != 0 && error != GZIP_CUT_OFF) {
    warnings_add_error(warnings, "cannot read %s: %s", file->path, gzip_describe_error(error));
  } else if (queue->status == STATUS_IN_PROGRESS) {
    warnings_add(warnings, "%s is cut off at line %" PRIu64 ", and is read that far", file->path, line);
  } else if (queue->status != STATUS_OK) {
    (queue->ending.is_closed || was_closed(file->reader) ? warnings_add_error : warnings_add)(
        warnings, "%s is read only as far as line %" PRIu64 ": %s", file->path, line, queue->cause);
  } else if (!file->ending.is_closed) {
    warnings_add(warnings, "%s was not closed: rank %d was killed, or is still running", file->path,
                 file->heading.rank);
  }
  if (file->ending.dropped > 0)
    warnings_add(warnings, "%s lacks %" PRIu64 " call%s, which its rank had to drop", file->path, file->ending.dropped,
                 file->ending.dropped == 1 ? "" : "s");
}

static enum status refuse_record(const struct json_record *record, void *context) {
  (void)record, (void)context;
  return FAIL(STATUS_USAGE, "it has changed since it was first read");
}

// Files are opened only while their communicator is read, since a job may have more than a process can open.
static enum status reopen(struct rank_file *file) {
  bool is_tutti;
  file->reader = reader_open(file->path);
  return file->reader != NULL ? rank_file_begin(file, &is_tutti, refuse_record, NULL) : FAIL_ERRNO("cannot open it");
}

bool rank_file_next(struct rank_file *file, struct warnings *warnings) {
  if (file->heading.is_foreign) return file->has_call = recorded_trace_next(&file->recorded, &file->call);
  if (file->reader == NULL && reopen(file) != STATUS_OK) {
    warnings_add_error(warnings, "%s: %s", file->path, status_message());
  } else {
    struct call_queue *queue = file->queue;
    while (queue->taken == queue->count && !queue->is_over) read_more(file);
    if (queue->taken < queue->count) {
      file->call = queue->calls[queue->taken++];
      return file->has_call = true;
    }
    warn_of_end(file, warnings);
  }
  rank_file_close(file);
  return file->has_call = false;
}
