#include "engine/wait.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "transport/link.h"

// A peer with a core of its own usually answers within the first; a futex hand-off costs over three times a yield.
#define SPIN_NS (30 * MICROSECOND_NS)
#define YIELD_NS (2 * MILLISECOND_NS)
#define NAP_NS MILLISECOND_NS
#define SLEEP_NS (10 * MILLISECOND_NS)
#define LONG_SLEEP_NS (100 * MILLISECOND_NS)
enum { POLLS_PER_CLOCK_READ = 32, MAX_WATCHED = 256 };

static inline void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("isb");
#endif
}

void engine_visit_blocked_reasons(const struct engine *engine, bool (*visit)(void *, const struct blocked_reason *),
                                  void *context) {
  for (const struct op *op = engine->running; op != NULL; op = op->next) {
    for (const struct cursor *cursor = op->cursors; cursor < op->cursors + op->cursor_count; cursor++) {
      const struct link *link = cursor->blocker;
      if (link == NULL) continue;
      struct blocked_reason blocked_reason = {op,
                                              link_awaited_rank(link),
                                              link->lane,
                                              cursor->peer_closed,
                                              link->is_tcp,
                                              link->is_tcp ? link->tcp.fd : -1,
                                              cursor->blocked_sending ? POLLOUT : POLLIN};
      if (!visit(context, &blocked_reason)) return;
    }
  }
  for (const struct link *link = engine->setup.link_table->unflushed; link && engine->running;
       link = link->next_unflushed) {
    if (!visit(context, &(struct blocked_reason){engine->running, link->peer, link->lane, link->tcp.send_failed, true,
                                                 link->tcp.fd, POLLOUT}))
      return;
  }
}

struct watchlist {
  struct pollfd fds[MAX_WATCHED];
  nfds_t count;
  int64_t timeout_ns;
};

static void shorten(struct watchlist *list, int64_t timeout_ns) {
  if (timeout_ns < list->timeout_ns) list->timeout_ns = timeout_ns;
}

static void watch(struct watchlist *list, int fd, short events) {
  if (list->count < MAX_WATCHED) {
    list->fds[list->count++] = (struct pollfd){.fd = fd, .events = events};
  } else {
    shorten(list, NAP_NS);
  }
}

static bool watch_blocked_reason(void *list, const struct blocked_reason *blocked_reason) {
  if (blocked_reason->has_left) {
    shorten(list, SLEEP_NS);  // its socket would end every sleep at once
  } else if (blocked_reason->fd >= 0) {
    watch(list, blocked_reason->fd, blocked_reason->events);
  }
  return true;
}

static void sleep_on(const struct wakeup *wakeup, struct engine *const *engines, size_t count, int64_t timeout_ns) {
  struct watchlist list;
  list.count = 0;
  list.timeout_ns = timeout_ns;
  if (wakeup != NULL) {
    watch(&list, wakeup->eventfd, POLLIN);
    shorten(&list, wakeup->longest_sleep_ns);
  }
  for (size_t i = 0; i < count; i++) {
    watch(&list, engines[i]->setup.link_table->doorbell.fd, POLLIN);
    engine_visit_blocked_reasons(engines[i], watch_blocked_reason, &list);
    if (engines[i]->failing_since_ns != 0) shorten(&list, NAP_NS);
  }
  struct timespec timeout = clock_timespec(list.timeout_ns);
  if (ppoll(list.fds, list.count, &timeout, NULL) <= 0) return;
  if (wakeup != NULL) eventfd_read(wakeup->eventfd, &(eventfd_t){0});
  for (size_t i = 0; i < count; i++) doorbell_drain(&engines[i]->setup.link_table->doorbell);
}

// A ring clears the request for one, so it is renewed, and the caller polls once more, before every sleep.
static void doze(struct waiter *waiter, struct engine *const *engines, size_t count, int64_t waited_ns) {
  if (waiter->phase == WAITER_ASLEEP) {
    sleep_on(waiter->wakeup, engines, count,
             waited_ns < YIELD_NS + NAP_NS ? NAP_NS
             : waited_ns < LONG_SLEEP_NS   ? SLEEP_NS
                                           : LONG_SLEEP_NS);
    waiter->phase = WAITER_DROWSY;
    return;
  }
  for (size_t i = 0; i < count; i++) {
    link_table_set_asleep(engines[i]->setup.link_table, true);
    if (waiter->wakeup == NULL) engines[i]->setup.on_stall(engines[i]->setup.context, waited_ns);
  }
  waiter->phase = WAITER_ASLEEP;
}

void waiter_idle(struct waiter *waiter, struct engine *const *engines, size_t count) {
  bool may_spin = waiter->phase == WAITER_SPINNING && !engines[0]->setup.is_oversubscribed;
  if (may_spin && ++waiter->polls % POLLS_PER_CLOCK_READ != 0) {
    relax();
    return;
  }
  int64_t now = clock_now_ns();
  if (waiter->since_ns == 0) waiter->since_ns = now;
  int64_t waited_ns = now - waiter->since_ns;
  if (waited_ns >= YIELD_NS) {
    doze(waiter, engines, count, waited_ns);
  } else if (!may_spin || waited_ns >= SPIN_NS) {
    waiter->phase = WAITER_YIELDING;
    sched_yield();
  }
}

void waiter_rouse(const struct waiter *waiter, struct engine *const *engines, size_t count) {
  for (size_t i = 0; i < count; i++) {
    link_table_set_asleep(engines[i]->setup.link_table, false);
    if (waiter->wakeup == NULL) engines[i]->setup.on_stall(engines[i]->setup.context, 0);
  }
}
