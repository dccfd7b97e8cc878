// This module finds out which library has loaded the profiler, and so what its events leave out and what its clock
// counts. The caller owns the struct.
// Threads: any. For RCCL, identify it on a thread whose current device is the communicator's.
#pragma once
#include "trace/record.h"
#include "tutti/profiler_abi.h"

struct host_library {
  char name[32];  // as in "NCCL 2.30.7"; empty if it is not known
  bool is_tutti;
  uint64_t ticks_per_ms;  // of the clock by which channels report
  unsigned unseen_gaps;   // of which no event gives a sign
  bool may_hide_broadcasts, may_hide_windows;
};

// `logger` is the library's own function, or NULL. `version` is that of the interface through which it calls.
struct host_library host_library_identify(tuttiProfilerLogger logger, int version);

// The gaps that a collective of this name may fall into.
unsigned host_library_gaps(const struct host_library *library, const char *collective);

uint64_t host_library_nanoseconds(const struct host_library *library, uint64_t ticks);
