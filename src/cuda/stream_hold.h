// After a communicator has failed, its CUDA streams stay where they are, as they do in NCCL, so that no kernel reads a
// half-written result. They go on once the program aborts, revokes or destroys the communicator, or after a time limit.
// A thread, which exists only after such a failure, watches for that.
// Threads: whoever drives the communicator, unless it says otherwise.
#pragma once
#include <pthread.h>

#include "base/error_slot.h"
#include "cuda/staged_op.h"

struct stream_hold {
  const struct error_slot *first_error;  // the communicator's
  int64_t limit_ns;
  atomic_bool is_over;  // for good: no stream is held any more
  bool has_thread;
  pthread_t thread;
  struct counters *held;  // a list, under LOCK_CUDA
};

// Takes the place of staged_op_release for a call that has failed.
void stream_hold_add(struct stream_hold *hold, const struct staged_op *staged);

// Lets the streams go on, now and after later failures. For any thread.
static inline void stream_hold_lift(struct stream_hold *hold) {
  atomic_store_explicit(&hold->is_over, true, memory_order_relaxed);
}

// Lifts the hold, and returns once the streams have been released and `first_error` is no longer read. It may be
// called again.
void stream_hold_close(struct stream_hold *hold);
