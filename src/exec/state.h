// The inside of an executor, for the files of this folder.
// Threads: its driver's, unless a field says otherwise. While `is_queued`, the queues are under LOCK_PROGRESS.
#pragma once
#include "bootstrap/bootstrap.h"
#include "cuda/cuda_state.h"
#include "engine/engine.h"
#include "exec/executor.h"
#include "exec/watchdog.h"

// How a call ran. It is a copy, since the plan may leave the cache.
struct call_record {
  enum collective collective;
  enum schedule schedule;
  int channels;
  unsigned framings;
  uint64_t number;
  size_t bytes, chunk_bytes;
  const char *chooser;
};

struct queue {
  struct task *first, *last;
};

static inline void queue_append(struct queue *queue, struct task *task) {
  if (queue->first == NULL) {
    queue->first = task;
  } else {
    queue->last->next_in_queue = task;
  }
  queue->last = task;
  task->next_in_queue = NULL;
}

struct executor {
  struct engine engine;
  struct executor_setup setup;  // constant
  int rank, ranks;
  bool logs_choices;
  atomic_bool is_queued;  // the progress thread drives it, until it releases this
  bool uses_progress;     // it has been queued at some time
  bool is_detached;       // it keeps the handle busy for a non-blocking caller, until its tasks have ended
  struct executor *next_arrival;

  size_t tasks;
  struct task *ready, *last_ready;  // they may start, and pass to `starting` at the driver's next executor_retire
  struct task *starting;            // they wait for a CUDA stream, or for the next pass
  struct op *spare_ops;             // owned
  bool must_fail;                   // its tasks end at the next executor_retire
  bool awaits_gpu;                  // as of the last pass before a sleep
  unsigned passes;
  const struct task *last_of_group;  // that its caller runs
  struct call_record last_call;
  struct watchdog watchdog;

  atomic_bool has_failed_call;  // released once the text is there, for any thread
  char failed_call[sizeof(struct call_text) + 64];

  // The caller's:
  int grouped;            // collectives in the group that is being submitted
  struct queue unpaired;  // its transfers between this rank and itself that have yet to meet their other halves
  struct cuda_state cuda;
  struct plan_cache plans;

  struct queue queues[];
};

static inline bool executor_is_queued(const struct executor *executor) {
  return atomic_load_explicit(&executor->is_queued, memory_order_acquire);
}

// Finds the task's plan.
MUST_USE static inline enum status executor_plan(struct executor *executor, struct task *task, int grouped) {
  struct cached_plan *found;
  TRY(plan_cache_find(&executor->plans, &task->key, &found));
  if (found->asks_plugin) TRY(plan_cache_ask_plugin(&executor->plans, grouped, task->is_registered, &found));
  task->call.plan = &found->plan;
  return STATUS_OK;
}

// Puts a task whose plan is pinned into its queue, and into its host stream.
void executor_add(struct task *task);

// Takes tasks that have finished or failed out of their queues and streams, which may make tasks of any executor ready.
void executor_retire(struct executor *executor);

// Hands the ready tasks to the next pass. Call it after retiring for all executors of this driver.
void executor_take_ready(struct executor *executor);

// Whether executor_retire has anything to do.
static inline bool executor_has_results(const struct executor *executor) {
  return executor->engine.finished != NULL || executor->must_fail;
}

// Makes passes over the executors, and waits between them, until one has results or the waiter's limits end it.
void executors_drive(struct executor *const *executors, size_t count, struct waiter *waiter);
