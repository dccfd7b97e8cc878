#include "comm/progress.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/lock.h"
#include "base/thread.h"
#include "comm/run.h"
#include "engine/wait.h"

// Calls tend to come in bursts, and waking the thread costs more than a small one.
#define LINGER_NS (50 * MICROSECOND_NS)
// A stream rings no bell when it writes a counter.
#define GPU_NAP_NS (100 * MICROSECOND_NS)
#define STALL_NS (2 * MILLISECOND_NS)
#define EXAMINATION_INTERVAL_NS MILLISECOND_NS

struct worker {
  pthread_t thread;
  int bell;
  // Each side sets its flag and then reads the other's, so either the thread sees the news or the bell is rung.
  atomic_bool has_news, is_asleep;

  // Under LOCK_PROGRESS:
  size_t backlogs;
  struct backlog *arrivals;

  // The thread's own:
  struct backlog *served;
  size_t engine_count;
  struct engine *engines[MAX_COMMUNICATORS];
};

static struct worker *current;  // under LOCK_PROGRESS

static bool has_cuda_task(const struct task *list) {
  while (list != NULL && list->op.window == NULL) list = list->next;
  return list != NULL;
}

// A CUDA stream cannot report the failure, and few programs ask the communicator.
static void report(struct backlog *backlog, enum status status) {
  if ((has_cuda_task(backlog->running) || has_cuda_task(backlog->starting)) && !backlog->comm->aborted.raised &&
      !backlog->comm->is_revoked)
    NOTICE("%s; its stream goes on, and the results are undefined", status_message());
  fault_raise(&backlog->comm->failed_call, status);
  failure_save(&backlog->failure, status);
}

static enum status start_tasks(struct backlog *backlog, bool *moved) {
  for (struct task **at = &backlog->starting, *task; (task = *at) != NULL;) {
    if (task->op.window != NULL && !ferry_is_filled(&task->ferry, 0)) {
      at = &task->next;
      continue;
    }
    *at = task->next;
    *moved = true;
    TRY(engine_start(&backlog->comm->engine, &task->op));
    task->next = backlog->running;
    backlog->running = task;
  }
  return STATUS_OK;
}

static bool awaits_gpu(const struct backlog *backlog) {
  for (const struct task *task = backlog->running; task != NULL; task = task->next) {
    if (task->op.window != NULL && ferry_awaits_stream(&task->ferry)) return true;
  }
  return backlog->starting != NULL;
}

static void gather_done(struct backlog *backlog) {
  for (struct task **at = &backlog->running, *task; (task = *at) != NULL;) {
    if (!task->op.is_done) {
      if (task->op.window != NULL) ferry_pass_on_finished(&task->ferry, &task->op);
      at = &task->next;
      continue;
    }
    run_record(backlog->comm, &task->op);
    run_describe_last(backlog->comm, &task->ran);
    *at = task->next;
    task->next = backlog->done;
    backlog->done = task;
  }
}

// Returns true if anything moved.
static bool advance(struct backlog *backlog) {
  struct comm *comm = backlog->comm;
  if (backlog->doom.status != STATUS_OK) {
    member_fail(comm->member, failure_restore(&backlog->doom));
    backlog->doom.status = STATUS_OK;
  }
  enum status status = engine_is_idle(&comm->engine) ? fault_check(&comm->member->halted) : STATUS_OK;
  if (status != STATUS_OK) {
    const struct task *next = backlog->starting;
    const char *calls = next != NULL ? collective_traits[next->op.collective].name : "its queued calls";
    report(backlog, FAIL(status, "rank %d cannot start %s: %s", comm->rank, calls, status_message()));
    return true;
  }
  bool moved = false;
  status = start_tasks(backlog, &moved);
  if (status == STATUS_OK) status = engine_advance(&comm->engine, &moved);
  if (status != STATUS_OK) report(backlog, run_report_failure(comm, status));
  if (moved) gather_done(backlog);
  return moved || status != STATUS_OK;
}

// Each communicator has its own clock, so a busy one cannot hide that another is stuck.
static void watch_for_stall(struct backlog *backlog, bool moved) {
  const struct engine *engine = &backlog->comm->engine;
  if (moved || engine_is_idle(engine)) {
    if (backlog->next_examination_ns != 0) engine->setup.on_stall(engine->setup.context, 0);
    backlog->stuck_since_ns = backlog->next_examination_ns = 0;
    return;
  }
  int64_t now = clock_now_ns();
  if (backlog->stuck_since_ns == 0) backlog->stuck_since_ns = now;
  if (now - backlog->stuck_since_ns < STALL_NS || now < backlog->next_examination_ns) return;
  engine->setup.on_stall(engine->setup.context, now - backlog->stuck_since_ns);
  backlog->next_examination_ns = now + EXAMINATION_INTERVAL_NS;
}

static void end_tasks(struct backlog *backlog) {
  for (struct task *task; (task = backlog->done) != NULL; backlog_finish(task)) backlog->done = task->next;
  if (backlog->failure.status != STATUS_OK) backlog_fail(backlog, failure_restore(&backlog->failure));
  backlog->failure.status = STATUS_OK;
}

// A call behind one that failed would pass on undefined data, and skipping it would put the ranks out of step.
static void take_ready_tasks(struct backlog *backlog) {
  for (struct task *task; (task = backlog->ready) != NULL;) {
    backlog->ready = task->next;
    enum status status = task->stream != NULL ? stream_check_earlier(task->stream, &task->turn) : STATUS_OK;
    if (status == STATUS_OK) {
      task->next = backlog->starting;
      backlog->starting = task;
    } else {
      failure_save(&backlog->doom, status);
    }
  }
}

// Returns false when the thread is to end.
static bool exchange_news(struct worker *worker) {
  lock_take(LOCK_PROGRESS);
  atomic_store_explicit(&worker->has_news, false, memory_order_relaxed);
  for (struct backlog *backlog; (backlog = worker->arrivals) != NULL; worker->served = backlog) {
    worker->arrivals = backlog->next_served;
    backlog->next_served = worker->served;
  }
  for (struct backlog *backlog = worker->served; backlog != NULL; backlog = backlog->next_served) end_tasks(backlog);
  worker->engine_count = 0;
  for (struct backlog **at = &worker->served, *backlog; (backlog = *at) != NULL;) {
    if (backlog->tasks == 0) {
      *at = backlog->next_served;
      atomic_store_explicit(&backlog->comm->is_queued, false, memory_order_release);
      continue;
    }
    take_ready_tasks(backlog);
    worker->engines[worker->engine_count++] = &backlog->comm->engine;
    at = &backlog->next_served;
  }
  bool is_needed = worker->backlogs > 0;
  lock_drop(LOCK_PROGRESS);
  cuda_notify_streams();
  return is_needed;
}

static bool has_news(struct worker *worker) { return atomic_load_explicit(&worker->has_news, memory_order_seq_cst); }

static void set_asleep(struct worker *worker, bool is_asleep) {
  atomic_store_explicit(&worker->is_asleep, is_asleep, memory_order_seq_cst);
}

static void await_work(struct worker *worker) {
  for (int64_t end_ns = clock_now_ns() + LINGER_NS; !has_news(worker) && clock_now_ns() < end_ns;) sched_yield();
  set_asleep(worker, true);
  while (!has_news(worker)) {
    poll(&(struct pollfd){.fd = worker->bell, .events = POLLIN}, 1, -1);
    eventfd_read(worker->bell, &(eventfd_t){0});
  }
}

// Runs until a task ends or there is news.
static void serve(struct worker *worker) {
  struct alarm alarm = {worker->bell, NEVER_NS};
  struct waiter waiter = {.alarm = &alarm};
  for (bool has_results = false; !has_results && !has_news(worker);) {
    bool any_moved = false;
    alarm.longest_sleep_ns = NEVER_NS;
    for (struct backlog *backlog = worker->served; backlog != NULL; backlog = backlog->next_served) {
      // Asked first, so that a counter written meanwhile is seen by one of the two.
      if (awaits_gpu(backlog)) alarm.longest_sleep_ns = GPU_NAP_NS;
      bool moved = advance(backlog);
      watch_for_stall(backlog, moved);
      any_moved |= moved;
      has_results |= backlog->done != NULL || backlog->failure.status != STATUS_OK;
    }
    if (any_moved) {
      waiter_reset(&waiter, worker->engines, worker->engine_count);
      continue;
    }
    waiter_idle(&waiter, worker->engines, worker->engine_count);
    if (waiter.phase >= WAITER_DROWSY) set_asleep(worker, true);
  }
  waiter_reset(&waiter, worker->engines, worker->engine_count);
}

static void *work(void *argument) {
  struct worker *worker = argument;
  while (exchange_news(worker)) {
    if (worker->served != NULL) {
      serve(worker);
    } else {
      await_work(worker);
    }
    atomic_store_explicit(&worker->is_asleep, false, memory_order_relaxed);
  }
  return NULL;
}

static void forget_after_fork(void) {
  current = NULL;
  streams_forget_after_fork();
}

static void free_worker(struct worker *worker) {
  descriptor_close(&worker->bell);
  free(worker);
}

static enum status start_worker(void) {
  struct worker *worker = calloc(1, sizeof *worker);
  if (worker == NULL) return FAIL_NO_MEMORY("the progress thread");
  worker->bell = DESCRIPTOR_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  enum status status = worker->bell >= 0 ? thread_start("tutti-progress", work, worker, &worker->thread)
                                         : FAIL_ERRNO("cannot start the thread %s", "tutti-progress");
  if (status != STATUS_OK) {
    free_worker(worker);
    return status;
  }
  lock_on_fork(LOCK_PROGRESS, forget_after_fork);
  current = worker;
  return STATUS_OK;
}

enum status progress_open(struct comm *comm) {
  if (comm->backlog != NULL) return STATUS_OK;
  struct backlog *backlog = backlog_create(comm);
  if (backlog == NULL) return FAIL_NO_MEMORY("a queue of calls");
  enum status status = current != NULL ? STATUS_OK : start_worker();
  if (status != STATUS_OK) {
    backlog_destroy(backlog);
    return status;
  }
  current->backlogs++;
  comm->backlog = backlog;
  return STATUS_OK;
}

static void ring(struct worker *worker) {
  if (!atomic_exchange_explicit(&worker->has_news, true, memory_order_seq_cst) &&
      atomic_load_explicit(&worker->is_asleep, memory_order_seq_cst))
    eventfd_write(worker->bell, 1);
}

void progress_notify(struct backlog *backlog) {
  if (!atomic_exchange_explicit(&backlog->comm->is_queued, true, memory_order_relaxed)) {
    backlog->next_served = current->arrivals;
    current->arrivals = backlog;
  }
  ring(current);
}

bool progress_has_calls(const struct comm *comm) {
  if (!comm_is_queued(comm)) return false;
  // A CUDA stream is released a moment before the communicator, within one hold of the lock.
  lock_take(LOCK_PROGRESS);
  bool is_queued = comm_is_queued(comm);
  lock_drop(LOCK_PROGRESS);
  return is_queued;
}

// A task that has yet to start leads its queue, and waits for its stream.
bool progress_is_held_by_cuda(const struct comm *comm, const struct op *stuck) {
  const struct task *own = CONTAINER_OF(stuck, struct task, op);
  for (const struct task *task = comm->backlog->starting; task != NULL; task = task->next) {
    if (task->op.window == NULL || task->turn.ticket <= own->turn.ticket) return false;
  }
  return stuck->window != NULL && comm->backlog->starting != NULL;
}

void progress_await(const struct comm *comm) {
  for (; comm_is_queued(comm); clock_sleep(100 * MICROSECOND_NS)) comm_examine_gpu(comm);
}

void progress_close(struct comm *comm) {
  if (comm->backlog == NULL) return;
  progress_await(comm);
  lock_take(LOCK_PROGRESS);
  backlog_destroy(comm->backlog);
  struct worker *unneeded = --current->backlogs == 0 ? current : NULL;
  if (unneeded != NULL) {
    ring(unneeded);
    current = NULL;
  }
  lock_drop(LOCK_PROGRESS);
  if (unneeded == NULL) return;
  pthread_join(unneeded->thread, NULL);
  free_worker(unneeded);
}
