#include "exec/progress.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/lock.h"
#include "base/thread.h"
#include "engine/wait.h"
#include "exec/run.h"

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
  size_t task_queues;
  struct task_queue *arrivals;

  // The thread's own:
  struct task_queue *served;
  size_t engine_count;
  struct engine *engines[MAX_COMMUNICATORS];
};

static struct worker *current;  // under LOCK_PROGRESS

static bool has_cuda_task(const struct task *list) {
  while (list != NULL && list->op.tile_source == NULL) list = list->next;
  return list != NULL;
}

// A CUDA stream cannot report the failure, and few programs ask the communicator.
static void report(struct task_queue *task_queue, enum status status) {
  if ((has_cuda_task(task_queue->running) || has_cuda_task(task_queue->starting)) &&
      !task_queue->comm->aborted.raised && !task_queue->comm->is_revoked)
    NOTICE("%s; its stream goes on, and the results are undefined", status_message());
  error_slot_set(&task_queue->comm->failed_call, status);
  error_save(&task_queue->error, status);
}

static enum status start_tasks(struct task_queue *task_queue, bool *moved) {
  for (struct task **at = &task_queue->starting, *task; (task = *at) != NULL;) {
    if (task->op.tile_source != NULL && !staged_op_is_filled(&task->staged_op, 0)) {
      at = &task->next;
      continue;
    }
    *at = task->next;
    *moved = true;
    TRY(engine_start(&task_queue->comm->engine, &task->op));
    task->next = task_queue->running;
    task_queue->running = task;
  }
  return STATUS_OK;
}

static bool awaits_gpu(const struct task_queue *task_queue) {
  for (const struct task *task = task_queue->running; task != NULL; task = task->next) {
    if (task->op.tile_source != NULL && staged_op_awaits_stream(&task->staged_op)) return true;
  }
  return task_queue->starting != NULL;
}

static void gather_done(struct task_queue *task_queue) {
  for (struct task **at = &task_queue->running, *task; (task = *at) != NULL;) {
    if (!task->op.is_done) {
      if (task->op.tile_source != NULL) staged_op_pass_on_finished(&task->staged_op, &task->op);
      at = &task->next;
      continue;
    }
    run_record(task_queue->comm, &task->op);
    run_describe_last(task_queue->comm, &task->ran);
    *at = task->next;
    task->next = task_queue->done;
    task_queue->done = task;
  }
}

// Returns true if anything moved.
static bool advance(struct task_queue *task_queue) {
  struct comm *comm = task_queue->comm;
  if (task_queue->pending_error.status != STATUS_OK) {
    bootstrap_fail(comm->bootstrap, error_restore(&task_queue->pending_error));
    task_queue->pending_error.status = STATUS_OK;
  }
  enum status status = engine_is_idle(&comm->engine) ? error_slot_check(&comm->bootstrap->first_error) : STATUS_OK;
  if (status != STATUS_OK) {
    const struct task *next = task_queue->starting;
    const char *calls = next != NULL ? collective_traits[next->op.collective].name : "its queued calls";
    report(task_queue, FAIL(status, "rank %d cannot start %s: %s", comm->rank, calls, status_message()));
    return true;
  }
  bool moved = false;
  status = start_tasks(task_queue, &moved);
  if (status == STATUS_OK) status = engine_advance(&comm->engine, &moved);
  if (status != STATUS_OK) report(task_queue, run_report_failure(comm, status));
  if (moved) gather_done(task_queue);
  return moved || status != STATUS_OK;
}

// Each communicator has its own clock, so a busy one cannot hide that another is stuck.
static void watch_for_stall(struct task_queue *task_queue, bool moved) {
  const struct engine *engine = &task_queue->comm->engine;
  if (moved || engine_is_idle(engine)) {
    if (task_queue->next_examination_ns != 0) engine->setup.on_stall(engine->setup.context, 0);
    task_queue->stuck_since_ns = task_queue->next_examination_ns = 0;
    return;
  }
  int64_t now = clock_now_ns();
  if (task_queue->stuck_since_ns == 0) task_queue->stuck_since_ns = now;
  if (now - task_queue->stuck_since_ns < STALL_NS || now < task_queue->next_examination_ns) return;
  engine->setup.on_stall(engine->setup.context, now - task_queue->stuck_since_ns);
  task_queue->next_examination_ns = now + EXAMINATION_INTERVAL_NS;
}

static void end_tasks(struct task_queue *task_queue) {
  for (struct task *task; (task = task_queue->done) != NULL; task_queue_finish(task)) task_queue->done = task->next;
  if (task_queue->error.status != STATUS_OK) task_queue_fail(task_queue, error_restore(&task_queue->error));
  task_queue->error.status = STATUS_OK;
}

// A call behind one that failed would pass on undefined data, and skipping it would put the ranks out of step.
static void take_ready_tasks(struct task_queue *task_queue) {
  for (struct task *task; (task = task_queue->ready) != NULL;) {
    task_queue->ready = task->next;
    enum status status = task->stream != NULL ? stream_check_earlier(task->stream, &task->stream_entry) : STATUS_OK;
    if (status == STATUS_OK) {
      task->next = task_queue->starting;
      task_queue->starting = task;
    } else {
      error_save(&task_queue->pending_error, status);
    }
  }
}

// Returns false when the thread is to end.
static bool exchange_news(struct worker *worker) {
  lock_take(LOCK_PROGRESS);
  atomic_store_explicit(&worker->has_news, false, memory_order_relaxed);
  for (struct task_queue *task_queue; (task_queue = worker->arrivals) != NULL; worker->served = task_queue) {
    worker->arrivals = task_queue->next_served;
    task_queue->next_served = worker->served;
  }
  for (struct task_queue *task_queue = worker->served; task_queue != NULL; task_queue = task_queue->next_served)
    end_tasks(task_queue);
  worker->engine_count = 0;
  for (struct task_queue **at = &worker->served, *task_queue; (task_queue = *at) != NULL;) {
    if (task_queue->tasks == 0) {
      *at = task_queue->next_served;
      atomic_store_explicit(&task_queue->comm->is_queued, false, memory_order_release);
      continue;
    }
    take_ready_tasks(task_queue);
    worker->engines[worker->engine_count++] = &task_queue->comm->engine;
    at = &task_queue->next_served;
  }
  bool is_needed = worker->task_queues > 0;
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
  struct wakeup wakeup = {worker->bell, NEVER_NS};
  struct waiter waiter = {.wakeup = &wakeup};
  for (bool has_results = false; !has_results && !has_news(worker);) {
    bool any_moved = false;
    wakeup.longest_sleep_ns = NEVER_NS;
    for (struct task_queue *task_queue = worker->served; task_queue != NULL; task_queue = task_queue->next_served) {
      // Asked first, so that a counter written meanwhile is seen by one of the two.
      if (awaits_gpu(task_queue)) wakeup.longest_sleep_ns = GPU_NAP_NS;
      bool moved = advance(task_queue);
      watch_for_stall(task_queue, moved);
      any_moved |= moved;
      has_results |= task_queue->done != NULL || task_queue->error.status != STATUS_OK;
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
  if (comm->task_queue != NULL) return STATUS_OK;
  struct task_queue *task_queue = task_queue_create(comm);
  if (task_queue == NULL) return FAIL_NO_MEMORY("a queue of calls");
  enum status status = current != NULL ? STATUS_OK : start_worker();
  if (status != STATUS_OK) {
    task_queue_destroy(task_queue);
    return status;
  }
  current->task_queues++;
  comm->task_queue = task_queue;
  return STATUS_OK;
}

static void ring(struct worker *worker) {
  if (!atomic_exchange_explicit(&worker->has_news, true, memory_order_seq_cst) &&
      atomic_load_explicit(&worker->is_asleep, memory_order_seq_cst))
    eventfd_write(worker->bell, 1);
}

void progress_notify(struct task_queue *task_queue) {
  if (!atomic_exchange_explicit(&task_queue->comm->is_queued, true, memory_order_relaxed)) {
    task_queue->next_served = current->arrivals;
    current->arrivals = task_queue;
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
  for (const struct task *task = comm->task_queue->starting; task != NULL; task = task->next) {
    if (task->op.tile_source == NULL || task->stream_entry.ticket <= own->stream_entry.ticket) return false;
  }
  return stuck->tile_source != NULL && comm->task_queue->starting != NULL;
}

void progress_await(const struct comm *comm) {
  for (; comm_is_queued(comm); clock_sleep(100 * MICROSECOND_NS)) comm_examine_gpu(comm);
}

void progress_close(struct comm *comm) {
  if (comm->task_queue == NULL) return;
  progress_await(comm);
  lock_take(LOCK_PROGRESS);
  task_queue_destroy(comm->task_queue);
  struct worker *unneeded = --current->task_queues == 0 ? current : NULL;
  if (unneeded != NULL) {
    ring(unneeded);
    current = NULL;
  }
  lock_drop(LOCK_PROGRESS);
  if (unneeded == NULL) return;
  pthread_join(unneeded->thread, NULL);
  free_worker(unneeded);
}
