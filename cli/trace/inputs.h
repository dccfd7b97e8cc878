// This module finds the traces and logs among files and folders. It owns the list of traces and their paths.
#pragma once
#include "cli/directory.h"
#include "cli/trace/diagnosis.h"
#include "cli/trace/rank_file.h"

struct trace_inputs {
  struct rank_file *files;  // owned; by communicator, and then by rank
  size_t count;
  struct stored_call **recordings;  // owned; the calls of the foreign traces
  size_t recording_count;
  struct file_set seen, used;  // the files and folders that were visited, and the traces and logs among them
};

// Reads logs and other tools' files at once, and only the headings of Tutti's traces.
void inputs_gather(struct trace_inputs *inputs, char **paths, int count, struct diagnosis *diagnosis);

// Whether `path` is one of the traces or logs.
bool inputs_include(const struct trace_inputs *inputs, const char *path);

// How many files from `first` on belong to its communicator.
size_t inputs_span(const struct trace_inputs *inputs, size_t first);

// Prints an error if no file could be read.
bool inputs_are_usable(const struct trace_inputs *inputs, const struct diagnosis *diagnosis);

void inputs_destroy(struct trace_inputs *inputs);
