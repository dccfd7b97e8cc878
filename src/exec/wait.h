// How a thread waits between passes in which nothing moved: it spins, then yields, then sleeps until a link, a doorbell
// or its own wakeup has news. A call never waits for a peer anywhere else.
// Threads: a waiter belongs to one, which drives the executors that it is given.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"

struct executor;

// How other threads interrupt the one that drives the queued executors. Each side sets its flag and then reads the
// other's, so either the driver sees the news or the eventfd is written.
struct wakeup {
  int eventfd;
  atomic_bool has_news, is_asleep;
};

// The caller sets the first three fields, or leaves them zero. A waiter with a deadline never sleeps, so it may share
// the wakeup of a thread that does.
struct waiter {
  struct wakeup *wakeup;
  int64_t deadline_ns;
  bool never_waits;  // driving ends at the first pass in which nothing moves
  unsigned polls;
  int64_t since_ns;
  enum { WAITER_SPINNING, WAITER_YIELDING, WAITER_DROWSY, WAITER_ASLEEP } phase;
};

static inline bool waiter_must_stop(const struct waiter *waiter) {
  return (waiter->wakeup != NULL && atomic_load_explicit(&waiter->wakeup->has_news, memory_order_seq_cst)) ||
         (waiter->deadline_ns != 0 && clock_now_ns() >= waiter->deadline_ns);
}

// Call after a pass in which nothing moved.
void waiter_idle(struct waiter *waiter, struct executor *const *executors, size_t count);

// Tells those who would wake the thread whether it is about to sleep.
void waiter_set_asleep(const struct waiter *waiter, struct executor *const *executors, size_t count, bool is_asleep);

// Call after any other pass.
static inline void waiter_reset(struct waiter *waiter, struct executor *const *executors, size_t count) {
  if (waiter->phase >= WAITER_DROWSY) waiter_set_asleep(waiter, executors, count, false);
  waiter->polls = 0;
  waiter->since_ns = 0;
  waiter->phase = WAITER_SPINNING;
}
