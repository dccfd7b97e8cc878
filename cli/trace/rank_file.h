// This module reads one rank's trace of one communicator, call by call. One of Tutti's is read from its file as the
// calls are needed, so it may be larger than memory, or cut off. Another tool's is part of a recording.
#pragma once
#include "cli/trace/diagnosis.h"
#include "cli/trace/recording.h"

struct rank_file {
  char *path;  // owned
  struct trace_heading heading;
  int run;            // tells apart jobs whose communicators had one id
  int64_t offset_ns;  // from its own clock to the time since the first trace was opened
  int track;          // in the timeline

  struct traced_call call;
  bool has_call;
  struct trace_ending ending;  // once the calls have run out

  struct recorded_trace recorded;  // if the heading says that it is foreign
  // These are owned, and NULL unless the file is being read.
  struct reader *reader;
  struct json_parser *parser;
  struct call_queue *queue;
};

// Reads from file->reader. If the first event is the heading of Tutti's traces, sets *is_tutti and stops there.
// Otherwise passes every record to `other`. STATUS_IN_PROGRESS means that the file is cut off.
MUST_USE enum status rank_file_begin(struct rank_file *file, bool *is_tutti, json_record_fn *other, void *context);

// Reads the next call, and opens the file again if it was closed before its first. At the end, or where it is cut off
// or damaged, closes the file and returns false.
bool rank_file_next(struct rank_file *file, struct warnings *warnings);
void rank_file_close(struct rank_file *file);

// Whether a call that is not in the file was never made. Valid once the calls have run out.
static inline bool rank_file_is_complete(const struct rank_file *file) {
  return file->ending.is_closed && file->ending.dropped == 0 && file->ending.gaps[0] == NULL;
}
