// A communicator's standing with CUDA.
// Threads: whoever drives the communicator, unless it says otherwise.
#pragma once
#include "cuda/staging_pool.h"

struct cuda_task;

struct cuda_state {
  CUcontext home;  // that was current at init, or NULL
  int queues;
  size_t staging_bytes;
  _Atomic(struct staging_pool *) staging_pool;  // NULL until needed. Any thread may check the one that it finds here

  // While a launch group is planned:
  struct cuda_task **tails;  // owned; by queue
  struct cuda_task *lead;
};

// On the thread that calls init. *device is left alone if that has no context.
void cuda_state_init(struct cuda_state *cuda_state, int *device);

// Makes a staging pool for the home context at once, since that can stall behind other ranks' calls. If it fails, the
// first call that needs one will try again, and report that.
void cuda_state_open(struct cuda_state *cuda_state, int queues, size_t staging_bytes);

// Makes sure of a staging pool in the current context, with at least this much staging.
MUST_USE enum status cuda_state_fit(struct cuda_state *cuda_state, CUcontext context, size_t staging_bytes);

void cuda_state_close(struct cuda_state *cuda_state);

static inline struct staging_pool *cuda_state_pool(const struct cuda_state *cuda_state) {
  return atomic_load_explicit(&cuda_state->staging_pool, memory_order_acquire);
}
