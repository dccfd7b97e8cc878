// Per-communicator CUDA state: the context at init, the pinned staging pool, and the streams held after a failure.
// Threads: whoever drives the communicator, unless it says otherwise.
#pragma once
#include "cuda/stream_hold.h"

struct cuda_task;

struct cuda_state {
  CUcontext home;  // that was current at init, or NULL
  int queues;
  size_t staging_bytes;
  _Atomic(struct staging_pool *) pool;  // NULL until needed. Any thread may check the one that it finds here
  bool has_one_queue;                   // all streams of a context share one hardware queue
  struct stream_hold hold;              // the owner sets its first two fields

  // While a launch group is planned:
  struct cuda_task **tails;  // owned; by queue
  struct cuda_task *lead;
};

// Makes a staging pool for the home context at once, since that can stall behind other ranks' calls. If it fails, the
// first call that needs one will try again, and report that.
void cuda_state_open(struct cuda_state *state, CUcontext home, int queues, size_t staging_bytes);

// Makes sure of a staging pool in the current context, with at least this much staging.
MUST_USE enum status cuda_state_fit(struct cuda_state *state, CUcontext context, size_t staging_bytes);

void cuda_state_close(struct cuda_state *state);

static inline struct staging_pool *cuda_state_pool(const struct cuda_state *state) {
  return atomic_load_explicit(&state->pool, memory_order_acquire);
}
