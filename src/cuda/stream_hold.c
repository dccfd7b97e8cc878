#include "cuda/stream_hold.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/thread.h"

static bool is_lifted(const struct stream_hold *hold) {
  return atomic_load_explicit(&hold->is_over, memory_order_relaxed) ||
         error_slot_has(hold->first_error, STOP_ABORTED | STOP_REVOKED);
}

// Under LOCK_CUDA.
static void release_all(struct stream_hold *hold) {
  stream_hold_lift(hold);
  for (struct counters *counters; (counters = hold->held) != NULL;) {
    hold->held = counters->next_held;
    counters->is_held = false;
    atomic_store_explicit(&counters->processed, counters->held_until, memory_order_release);
  }
}

// It polls, because a thread that aborts may be waiting for a caller that the driver has blocked behind these streams.
static void *watch(void *argument) {
  struct stream_hold *hold = argument;
  for (int64_t start_ns = clock_now_ns(); !is_lifted(hold) && clock_now_ns() - start_ns < hold->limit_ns;)
    clock_sleep(MILLISECOND_NS);
  lock_take(LOCK_CUDA);
  release_all(hold);
  lock_drop(LOCK_CUDA);
  cuda_notify_streams();
  return NULL;
}

void stream_hold_add(struct stream_hold *hold, const struct staged_op *staged) {
  if (!hold->has_thread && !is_lifted(hold))
    hold->has_thread = thread_start("tutti-hold", watch, hold, &hold->thread) == STATUS_OK;
  struct counters *counters = staged->counters;
  lock_take(LOCK_CUDA);
  counters->held_until = staged->number + staged->segments;
  if (!counters->is_held) {
    counters->is_held = true;
    counters->next_held = hold->held;
    hold->held = counters;
  }
  if (!hold->has_thread || is_lifted(hold)) release_all(hold);
  lock_drop(LOCK_CUDA);
}

void stream_hold_close(struct stream_hold *hold) {
  stream_hold_lift(hold);
  if (hold->has_thread) pthread_join(hold->thread, NULL);
  hold->has_thread = false;
}
