// The one place where a call waits for its peers: it spins, then yields, then sleeps.
#pragma once
#include "engine/engine.h"

// What else ends the sleep of a thread that serves many callers. Such a thread calls each engine's on_stall itself.
struct wakeup {
  int eventfd;
  int64_t longest_sleep_ns;
};

// Zeroed at the start of each call.
struct waiter {
  const struct wakeup *wakeup;  // NULL on a caller's thread
  unsigned polls;
  int64_t since_ns;
  enum { WAITER_SPINNING, WAITER_YIELDING, WAITER_DROWSY, WAITER_ASLEEP } phase;
};

// Call after a round in which no engine moved.
void waiter_idle(struct waiter *waiter, struct engine *const *engines, size_t count);

void waiter_rouse(const struct waiter *waiter, struct engine *const *engines, size_t count);

// Call after a round in which one did, or failed.
static inline void waiter_reset(struct waiter *waiter, struct engine *const *engines, size_t count) {
  if (waiter->phase >= WAITER_DROWSY) waiter_rouse(waiter, engines, count);
  *waiter = (struct waiter){.wakeup = waiter->wakeup};
}

// What a stuck engine is waiting for.
struct blocked_reason {
  const struct op *op;
  int rank, lane;
  bool has_left, is_remote;
  int fd;  // a socket to sleep on, or -1
  short events;
};

// Calls `visit` for each, until it returns false.
void engine_visit_blocked_reasons(const struct engine *engine,
                                  bool (*visit)(void *context, const struct blocked_reason *blocked_reason),
                                  void *context);
