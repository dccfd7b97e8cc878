// What a communicator needs in one CUDA context: pinned staging, the counters through which streams and the progress
// thread hand it to each other, a stream and an event.
//
// Freeing any of that waits for all work on the GPU, which may itself be waiting for another rank on the same thread.
// So staging pools are kept for reuse until the process has none in use.
// Threads: any may take and retire one. It then belongs to whoever drives the communicator.
#pragma once
#include "cuda/driver.h"

// A queue's segments are numbered, and each counter holds the number of the latest. They wrap around.
struct counters {
  _Alignas(64) _Atomic uint32_t filled;     // written by the stream: the segment's input is in staging
  _Alignas(64) _Atomic uint32_t processed;  // written by the progress thread: its output is
  uint32_t issued;                          // by the caller

  // After a failure; see cuda/stream_hold.h:
  bool is_held;
  uint32_t held_until;  // the value that `processed` gets when the hold ends
  struct counters *next_held;
};

struct staging_pool {
  CUcontext context;
  CUstream side_stream;
  CUevent event;     // between groups, recorded after the last use of the staging pool
  bool is_unusable;  // that recording has failed, so streams may still use it

  // All in one pinned mapping:
  char *staging;
  size_t staging_bytes;
  struct counters *counters;  // by queue
  int queues;
  uint64_t *factor;  // PreMulSum's scalar

  size_t mapped_bytes;
  CUdeviceptr mapped;  // `staging` as the GPU knows it; 0 unless it is pinned
  struct staging_pool *next_retired;
};

// The staging pool has at least this much. Its context must be current.
MUST_USE enum status staging_pool_take(CUcontext context, size_t staging_bytes, int queues, struct staging_pool **out);

// Streams and queued calls may go on using it. Accepts NULL.
void staging_pool_retire(struct staging_pool *pool);

// Fails if the context has had an error from which it cannot recover, after which its streams stand still.
MUST_USE enum status staging_pool_check(const struct staging_pool *pool);

static inline CUdeviceptr staging_pool_map(const struct staging_pool *pool, const void *within) {
  return pool->mapped + (size_t)((const char *)within - pool->staging);
}
