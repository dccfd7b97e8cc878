// This module records one rank's calls on one communicator. The caller notes each call's start and end in a ring,
// without formatting. A writer thread, which the trace owns, pairs them up and writes the file. When the ring is full,
// a call waits for the writer. If that is stuck, calls are counted and dropped. The library and the profiler plugin
// share this code. Threads: one caller at a time for each trace.
#pragma once
#include "trace/record.h"

enum { TRACE_RING_ENTRIES = 1 << 15 };  // two for each call

struct trace;

// After a warning, returns NULL.
struct trace *trace_open(const struct trace_owner *owner);

// Writes what is left, and frees the trace. Accepts NULL. Traces that are open when the process exits are completed.
void trace_close(struct trace *trace);

// Returns a ticket for trace_end, which is 0 if the call was dropped.
uint64_t trace_begin(struct trace *trace, const struct trace_call *call, uint64_t number, int64_t now_ns);
void trace_end(struct trace *trace, uint64_t ticket, const struct trace_outcome *outcome);

// Says what is known so far of a call that has not ended, for a reader of the file meanwhile. A full ring ignores it.
void trace_update(struct trace *trace, uint64_t ticket, const struct trace_outcome *outcome);

// Replaces the set of gaps.
void trace_set_gaps(struct trace *trace, unsigned gaps);
