// This module owns a trace's file, which is in Chrome's trace-event format: a JSON array, with an event on each line.
// Every write ends with a closing bracket, which the next one overwrites, so the file is whole JSON whenever no write
// is under way. When a write fails, the file keeps what it had, and later records count as dropped.
// Threads: one at a time for each file. While a trace is open, that is its writer thread.
#pragma once
#include "base/status.h"
#include "trace/record.h"

struct trace_file;

// Makes the folder too, and never replaces a file.
MUST_USE enum status trace_file_create(const struct trace_owner *owner, struct trace_file **out);

// Accepts NULL.
void trace_file_destroy(struct trace_file *file);

void trace_file_add(struct trace_file *file, const struct trace_record *record);

// Adds a record to the next save only. Nothing else may be added before that. False if there is no more room.
bool trace_file_add_provisional(struct trace_file *file, const struct trace_record *record);

// How many calls never got this far.
void trace_file_set_dropped(struct trace_file *file, uint64_t calls);

// Returns whether the set has changed.
bool trace_file_set_gaps(struct trace_file *file, unsigned gaps);

void trace_file_save(struct trace_file *file, bool is_last);
