#include "exec/progress.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/descriptor.h"
#include "base/handle.h"
#include "base/lock.h"
#include "base/thread.h"
#include "exec/group.h"
#include "exec/state.h"

// Calls tend to come in bursts, and waking the thread costs more than a small one.
#define LINGER_NS (50 * MICROSECOND_NS)
#define HELP_NS MILLISECOND_NS

struct progress {
  pthread_t thread;
  struct wakeup wakeup;

  // Under LOCK_PROGRESS:
  size_t users;
  struct executor *arrivals;
  bool is_driven;  // by the thread or a helper, who then owns the rest
  pthread_cond_t helper_left;

  size_t count;
  struct executor *executors[MAX_COMMUNICATORS];
};

static struct progress *current;  // under LOCK_PROGRESS

static void notify(struct progress *progress) {
  if (!atomic_exchange_explicit(&progress->wakeup.has_news, true, memory_order_seq_cst) &&
      atomic_load_explicit(&progress->wakeup.is_asleep, memory_order_seq_cst))
    eventfd_write(progress->wakeup.eventfd, 1);
}

// Takes in new executors and tasks, ends those tasks that are over, and gives back executors that have none left.
static void exchange_news(struct progress *progress) {
  atomic_store_explicit(&progress->wakeup.has_news, false, memory_order_relaxed);
  for (; progress->arrivals != NULL; progress->arrivals = progress->arrivals->next_arrival)
    progress->executors[progress->count++] = progress->arrivals;
  for (size_t i = 0; i < progress->count; i++) executor_retire(progress->executors[i]);
  for (size_t i = progress->count; i-- > 0;) {
    struct executor *executor = progress->executors[i];
    executor_take_ready(executor);
    if (executor->tasks > 0) continue;
    progress->executors[i] = progress->executors[--progress->count];
    bool is_detached = executor->is_detached;
    executor->is_detached = false;
    atomic_store_explicit(&executor->is_queued, false, memory_order_release);
    if (is_detached) handle_release(executor->setup.handle, HOLD_BUSY);
  }
}

// One round between two exchanges of news, without the lock.
static void run_round(struct progress *progress, int64_t deadline_ns) {
  progress->is_driven = true;
  lock_drop(LOCK_PROGRESS);
  cuda_notify_streams();
  executors_drive(progress->executors, progress->count,
                  &(struct waiter){&progress->wakeup, .deadline_ns = deadline_ns});
  lock_take(LOCK_PROGRESS);
  progress->is_driven = false;
  exchange_news(progress);
}

static void await_work(struct progress *progress) {
  struct waiter waiter = {.wakeup = &progress->wakeup};
  lock_drop(LOCK_PROGRESS);
  cuda_notify_streams();
  for (int64_t end_ns = clock_now_ns() + LINGER_NS; !waiter_must_stop(&waiter) && clock_now_ns() < end_ns;)
    sched_yield();
  waiter_set_asleep(&waiter, NULL, 0, true);
  while (!waiter_must_stop(&waiter)) {
    poll(&(struct pollfd){.fd = progress->wakeup.eventfd, .events = POLLIN}, 1, -1);
    eventfd_read(progress->wakeup.eventfd, &(eventfd_t){0});
  }
  waiter_set_asleep(&waiter, NULL, 0, false);
  lock_take(LOCK_PROGRESS);
}

static void *work(void *argument) {
  struct progress *progress = argument;
  lock_take(LOCK_PROGRESS);
  for (;;) {
    while (progress->is_driven) pthread_cond_wait(&progress->helper_left, lock_mutex(LOCK_PROGRESS));
    exchange_news(progress);
    while (progress->count > 0) run_round(progress, 0);
    if (progress->users == 0) break;
    await_work(progress);
  }
  lock_drop(LOCK_PROGRESS);
  return NULL;
}

void progress_help(bool (*is_waiting)(const void *), const void *context) {
  struct progress *progress = current;
  if (progress == NULL || progress->is_driven) return;
  int64_t deadline_ns = clock_now_ns() + HELP_NS;
  exchange_news(progress);
  while (progress->count > 0 && is_waiting(context) && clock_now_ns() < deadline_ns) run_round(progress, deadline_ns);
  pthread_cond_signal(&progress->helper_left);
  // The helper may have taken the news that was meant for the thread. CUDA streams wait for the thread's next look too.
  if (progress->count > 0 || progress->users == 0 || cuda_driver.advance_streams != NULL) notify(progress);
}

static void forget_after_fork(void) {
  current = NULL;
  streams_forget_after_fork();
}

static void free_progress(struct progress *progress) {
  descriptor_close(&progress->wakeup.eventfd);
  pthread_cond_destroy(&progress->helper_left);
  free(progress);
}

static enum status start_thread(void) {
  struct progress *progress = calloc(1, sizeof *progress);
  if (progress == NULL) return FAIL_NO_MEMORY("the progress thread");
  pthread_cond_init(&progress->helper_left, NULL);
  progress->wakeup.eventfd = DESCRIPTOR_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  enum status status = progress->wakeup.eventfd >= 0 ? thread_start("tutti-progress", work, progress, &progress->thread)
                                                     : FAIL_ERRNO("cannot start the thread %s", "tutti-progress");
  if (status != STATUS_OK) {
    free_progress(progress);
    return status;
  }
  lock_on_fork(LOCK_PROGRESS, forget_after_fork);
  current = progress;
  return STATUS_OK;
}

enum status progress_prepare(struct executor *executor) {
  if (executor->uses_progress) return STATUS_OK;
  if (current == NULL) TRY(start_thread());
  current->users++;
  executor->uses_progress = true;
  return STATUS_OK;
}

void progress_adopt(struct executor *executor) {
  if (!atomic_exchange_explicit(&executor->is_queued, true, memory_order_relaxed)) {
    executor->next_arrival = current->arrivals;
    current->arrivals = executor;
  }
  notify(current);
}

void progress_forget(struct executor *executor) {
  if (!executor->uses_progress) return;
  lock_take(LOCK_PROGRESS);
  struct progress *unneeded = --current->users == 0 ? current : NULL;
  if (unneeded != NULL) {
    notify(unneeded);
    task_groups_free_spares();
    current = NULL;
  }
  lock_drop(LOCK_PROGRESS);
  if (unneeded == NULL) return;
  pthread_join(unneeded->thread, NULL);
  free_progress(unneeded);
}
