// This module reads one rank's trace call by call, so a trace may be larger than memory, or cut off. Jansson has no
// streaming interface, so this module steps over the brackets and commas of the list, and gives it one event at a time.
#pragma once
#include "cli/trace/event.h"
#include "cli/trace/findings.h"
#include "cli/trace/reader.h"

struct rank_file {
  char *path;  // owned
  struct trace_heading heading;
  int run;            // tells apart jobs whose communicators had one id
  int64_t offset_ns;  // from its own clock to the time since the first trace was opened
  int track;          // in the timeline

  struct reader *reader;  // owned; NULL unless it is being read
  struct traced_call call;
  uint64_t last_collective;
  struct trace_ending ending;  // once the calls have run out
};

// Whether the reader shows the start of a list of trace events.
bool rank_file_is_likely(const struct reader *reader);

// Reads the heading. STATUS_IN_PROGRESS means that the file ends before that does.
MUST_USE enum status rank_file_begin(struct reader *reader, struct trace_heading *out);

// Reads the next call. At the end, or where it is cut off or damaged, closes the file and returns false.
bool rank_file_next(struct rank_file *file, struct warnings *warnings);

// Whether a call that is not in the file was never made. Valid once the calls have run out.
static inline bool rank_file_is_complete(const struct rank_file *file) {
  return file->ending.is_closed && file->ending.dropped == 0;
}
