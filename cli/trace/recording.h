// A recording holds the calls of one file from another tool. Such a file mixes communicators, processes and times, so
// its calls are kept in memory, at 40 bytes each, and sorted into a trace for each rank of each communicator.
#pragma once
#include "cli/trace/event.h"
#include "cli/trace/kernel.h"

// The size of a call that does not tell it.
#define NO_SIZE UINT64_MAX

// What many calls share. It is interned, so it must start from memset.
struct call_kind {
  struct kernel kernel;
  const char *collective;  // as the framework or the library named it, or NULL
  const char *host, *comm_name;
  uint64_t comm;  // 0 if not known
  int rank, ranks, nodes, stride, pid, device;
  bool is_numbered;  // else the calls of a trace are numbered in the order of their times
  bool is_untimed;
};

struct stored_call {
  const struct call_kind *kind;
  uint64_t bytes, number;
  int64_t start_ns, duration_ns;
};

struct recording {
  struct stored_call *calls;  // owned
  size_t count;
  struct trace_heading heading;  // what holds for the whole file; opened_unix_ns is when its times were 0
  bool is_amd;
};

// One rank's calls on one communicator, within a recording.
struct recorded_trace {
  struct stored_call *next, *end;
  bool is_amd;
};

void recording_add(struct recording *recording, const struct call_kind *kind, struct stored_call call);

// Sorts the calls. Then each recording_next_trace gives one trace, until it returns false; *at starts from 0.
void recording_finish(struct recording *recording);
bool recording_next_trace(struct recording *recording, size_t *at, struct trace_heading *heading,
                          struct recorded_trace *out);

// False at the end of the trace.
bool recorded_trace_next(struct recorded_trace *trace, struct traced_call *out);

// Whether the call joins two ranks and not all, or its name does not tell.
bool stored_call_is_transfer(const struct stored_call *call);
