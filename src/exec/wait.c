#include "exec/wait.h"

#include <sched.h>
#include <sys/eventfd.h>

#include "exec/state.h"

// A peer with a core of its own usually answers within the first; a futex hand-off costs over three times a yield.
#define SPIN_NS (30 * MICROSECOND_NS)
#define YIELD_NS (2 * MILLISECOND_NS)
#define NAP_NS MILLISECOND_NS
#define SLEEP_NS (10 * MILLISECOND_NS)
#define LONG_SLEEP_NS (100 * MILLISECOND_NS)
// A GPU's write to a counter cannot wake this thread, so it polls at this interval.
#define GPU_NAP_NS (100 * MICROSECOND_NS)
enum { POLLS_PER_CLOCK_READ = 32, MAX_WATCHED = 256 };

static inline void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("isb");
#endif
}

struct watchlist {
  struct pollfd fds[MAX_WATCHED];
  nfds_t count;
  int64_t timeout_ns;
};

static void shorten(struct watchlist *list, int64_t timeout_ns) {
  if (timeout_ns < list->timeout_ns) list->timeout_ns = timeout_ns;
}

static void watch(struct watchlist *list, struct pollfd target) {
  if (list->count < MAX_WATCHED) {
    list->fds[list->count++] = target;
  } else {
    shorten(list, NAP_NS);
  }
}

static bool watch_link(void *list, struct blocked_reason reason) {
  if (reason.peer_closed) {
    shorten(list, SLEEP_NS);  // its descriptor would end every sleep at once
  } else if (reason.link->transport->poll_target != NULL) {
    watch(list, reason.link->transport->poll_target(reason.link, reason.is_sending));
  }
  return true;
}

static void sleep_on(const struct wakeup *wakeup, struct executor *const *executors, size_t count, int64_t timeout_ns) {
  struct watchlist list;
  list.count = 0;
  list.timeout_ns = timeout_ns;
  if (wakeup != NULL) watch(&list, (struct pollfd){.fd = wakeup->eventfd, .events = POLLIN});
  for (size_t i = 0; i < count; i++) {
    const struct engine *engine = &executors[i]->engine;
    watch(&list, (struct pollfd){.fd = engine->setup.links->shm.doorbell.fd, .events = POLLIN});
    for (const struct op *op = engine->running; op != NULL; op = op->next)
      op_visit_blocked_reasons(op, watch_link, &list);
    if (engine->failing_since_ns != 0) shorten(&list, NAP_NS);
    if (wakeup != NULL && executors[i]->awaits_gpu) shorten(&list, GPU_NAP_NS);
  }
  struct timespec timeout = clock_timespec(list.timeout_ns);
  if (ppoll(list.fds, list.count, &timeout, NULL) <= 0) return;
  if (wakeup != NULL) eventfd_read(wakeup->eventfd, &(eventfd_t){0});
  for (size_t i = 0; i < count; i++) doorbell_drain(&executors[i]->setup.links->shm.doorbell);
}

__attribute__((noinline)) void waiter_set_asleep(const struct waiter *waiter, struct executor *const *executors,
                                                 size_t count, bool is_asleep) {
  for (size_t i = 0; i < count; i++) shm_host_set_asleep(&executors[i]->setup.links->shm, is_asleep);
  if (waiter->wakeup != NULL) atomic_store_explicit(&waiter->wakeup->is_asleep, is_asleep, memory_order_seq_cst);
}

__attribute__((noinline)) void waiter_idle(struct waiter *waiter, struct executor *const *executors, size_t count) {
  bool may_spin = waiter->phase == WAITER_SPINNING && !executors[0]->setup.is_oversubscribed;
  if (may_spin && ++waiter->polls % POLLS_PER_CLOCK_READ != 0) {
    relax();
    return;
  }
  int64_t now = clock_now_ns();
  if (waiter->since_ns == 0) waiter->since_ns = now;
  int64_t waited_ns = now - waiter->since_ns;
  if (waiter->phase == WAITER_ASLEEP) {
    sleep_on(waiter->wakeup, executors, count,
             waited_ns < YIELD_NS + NAP_NS ? NAP_NS
             : waited_ns < LONG_SLEEP_NS   ? SLEEP_NS
                                           : LONG_SLEEP_NS);
    waiter->phase = WAITER_DROWSY;
  } else if (waited_ns >= YIELD_NS && waiter->deadline_ns == 0) {
    // A peer that wakes this thread clears its request. So the request is made again, and one more pass, before every
    // sleep, or a wake-up could be lost.
    waiter_set_asleep(waiter, executors, count, true);
    waiter->phase = WAITER_ASLEEP;
  } else if (!may_spin || waited_ns >= SPIN_NS) {
    waiter->phase = WAITER_YIELDING;
    sched_yield();
  }
}
