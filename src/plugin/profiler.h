// This module tells a profiler plugin of versions 4 to 8 about one communicator's calls. As in NCCL, a call's event
// starts and stops when the call is queued, and its channels report afterwards. The caller owns the structs here, and
// the plugin owns the handles in them.
// Threads: one at a time for each profiler.
#pragma once
#include "base/status.h"
#include "base/types.h"
#include "tutti/profiler_abi.h"

struct profiler {
  int version;  // 0 if there is none
  const char *name;
  union {
    const void *any;
    const tuttiProfilerV4 *v4;
    const tuttiProfilerV5 *v5;  // versions 4 to 7 have the same functions after init
    const tuttiProfilerV8 *v8;
  };
  tuttiProfilerConfig config;  // what version 8 has asked for
  void *context;
  int rank;
  uint64_t calls[COLLECTIVES];
  bool is_in_group;
  int mask;  // as of the group's start
  void *group, *group_api;
};

struct profiler_comm {
  uint64_t id;
  const char *name;  // or NULL
  int nodes, ranks, rank;
};

struct profiler_call {
  enum collective collective;
  const void *input;
  void *output;
  size_t count;
  enum datatype type;
  int root, channels;
  const char *algorithm, *protocol;  // last as long as the process
};

// What the plugin has handed out for one call.
struct profiler_handles {
  void *call, *channels[MAX_CHANNELS];
  bool wants_channels;
};

// The Coll events of these count bytes, whatever the caller's type was.
static inline bool profiler_counts_bytes(enum collective collective) {
  return collective == COLLECTIVE_ALL_GATHER || collective == COLLECTIVE_BROADCAST;
}

// Takes the newest version that the library exports, and runs its init. On failure, *out is zeroed.
MUST_USE enum status profiler_start(void *library, const struct profiler_comm *comm, struct profiler *out);

// Accepts a zeroed profiler.
void profiler_stop(struct profiler *profiler);

// Calls that are announced one after the other form a group, until it is ended.
void profiler_announce(struct profiler *profiler, const struct profiler_call *call, struct profiler_handles *out);
void profiler_end_group(struct profiler *profiler);

void profiler_start_channel(const struct profiler *profiler, struct profiler_handles *handles, int channel,
                            int64_t now_ns);

// A channel that did not finish has no time, which is 0 here. Stopping it again does nothing.
void profiler_stop_channel(const struct profiler *profiler, struct profiler_handles *handles, int channel,
                           int64_t finished_ns);
