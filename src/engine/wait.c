#include "engine/wait.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "link/link.h"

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

void engine_visit_obstacles(const struct engine *engine, bool (*visit)(void *, const struct obstacle *),
                            void *context) {
  for (const struct op *op = engine->running; op != NULL; op = op->next) {
    for (const struct cursor *cursor = op->cursors; cursor < op->cursors + op->cursor_count; cursor++) {
      const struct link *link = cursor->blocker;
      if (link == NULL) continue;
      struct obstacle obstacle = {op,
                                  link_awaited_rank(link),
                                  link->lane,
                                  cursor->deserted,
                                  link->is_tcp,
                                  link->is_tcp ? link->tcp.fd : -1,
                                  cursor->blocked_sending ? POLLOUT : POLLIN};
      if (!visit(context, &obstacle)) return;
    }
  }
  for (const struct link *link = engine->setup.fabric->unflushed; link && engine->running;
       link = link->next_unflushed) {
    if (!visit(context, &(struct obstacle){engine->running, link->peer, link->lane, link->tcp.send_failed, true,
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

static bool watch_obstacle(void *list, const struct obstacle *obstacle) {
  if (obstacle->has_left) {
    shorten(list, SLEEP_NS);  // its socket would end every sleep at once
  } else if (obstacle->fd >= 0) {
    watch(list, obstacle->fd, obstacle->events);
  }
  return true;
}

static void sleep_on(const struct alarm *alarm, struct engine *const *engines, size_t count, int64_t timeout_ns) {
  struct watchlist list;
  list.count = 0;
  list.timeout_ns = timeout_ns;
  if (alarm != NULL) {
    watch(&list, alarm->eventfd, POLLIN);
    shorten(&list, alarm->longest_sleep_ns);
  }
  for (size_t i = 0; i < count; i++) {
    watch(&list, engines[i]->setup.fabric->doorbell.fd, POLLIN);
    engine_visit_obstacles(engines[i], watch_obstacle, &list);
    if (engines[i]->failing_since_ns != 0) shorten(&list, NAP_NS);
  }
  struct timespec timeout = clock_timespec(list.timeout_ns);
  if (ppoll(list.fds, list.count, &timeout, NULL) <= 0) return;
  if (alarm != NULL) eventfd_read(alarm->eventfd, &(eventfd_t){0});
  for (size_t i = 0; i < count; i++) doorbell_drain(&engines[i]->setup.fabric->doorbell);
}

// A ring clears the request for one, so it is renewed, and the caller polls once more, before every sleep.
static void doze(struct waiter *waiter, struct engine *const *engines, size_t count, int64_t waited_ns) {
  if (waiter->phase == WAITER_ASLEEP) {
    sleep_on(waiter->alarm, engines, count,
             waited_ns < YIELD_NS + NAP_NS ? NAP_NS
             : waited_ns < LONG_SLEEP_NS   ? SLEEP_NS
                                           : LONG_SLEEP_NS);
    waiter->phase = WAITER_DROWSY;
    return;
  }
  for (size_t i = 0; i < count; i++) {
    fabric_set_asleep(engines[i]->setup.fabric, true);
    if (waiter->alarm == NULL) engines[i]->setup.on_stall(engines[i]->setup.context, waited_ns);
  }
  waiter->phase = WAITER_ASLEEP;
}

void waiter_idle(struct waiter *waiter, struct engine *const *engines, size_t count) {
  bool may_spin = waiter->phase == WAITER_SPINNING && !engines[0]->setup.is_crowded;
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
    fabric_set_asleep(engines[i]->setup.fabric, false);
    if (waiter->alarm == NULL) engines[i]->setup.on_stall(engines[i]->setup.context, 0);
  }
}
