// This module writes all ranks' calls as one file of trace events, on one time axis. Each trace becomes a process. The
// caller owns the stream, and checks it for errors.
#pragma once
#include "cli/trace/rank_file.h"

void timeline_begin(FILE *stream);
void timeline_add_rank(FILE *stream, const struct rank_file *file, const char *communicator);

// Adds the file's current call.
void timeline_add_call(FILE *stream, const struct rank_file *file);
void timeline_end(FILE *stream);
