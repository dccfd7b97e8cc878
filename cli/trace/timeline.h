// All ranks' calls in one file of trace events, on one time axis. Each trace becomes a process.
// Errors of writing are left in the stream.
#pragma once
#include "cli/trace/rank_file.h"

void timeline_begin(FILE *stream);
void timeline_add_rank(FILE *stream, const struct rank_file *file, const char *communicator);

// Adds the file's current call.
void timeline_add_call(FILE *stream, const struct rank_file *file);
void timeline_end(FILE *stream);
