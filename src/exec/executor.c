#include "exec/executor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/lock.h"
#include "cuda/launch_group.h"
#include "exec/group.h"
#include "exec/progress.h"
#include "exec/state.h"

// While it is busy, an executor reads the clock for its watchdog once in this many passes.
enum { PASSES_PER_WATCH = 256 };

enum status executor_create(const struct executor_setup *setup, struct executor **out) {
  int ranks = setup->links->ranks, queues = queue_count(ranks);
  struct executor *executor = *out = calloc(1, sizeof *executor + (size_t)queues * sizeof *executor->queues);
  if (executor == NULL) return FAIL_NO_MEMORY("a communicator");
  executor->setup = *setup;
  executor->rank = setup->links->rank;
  executor->ranks = ranks;
  executor->logs_choices = executor->rank == 0 && log_wants(LOG_INFO, LOG_TUNING);
  TRY(plan_cache_create(&executor->plans, executor->rank, &setup->topology, setup->by_host, setup->uncached_bytes));
  // A frame that no slot takes is put together in the engine.
  size_t largest = setup->topology.shape.hosts > 1
                       ? executor->plans.chooser.cost_model.frame_bytes[TRANSPORT_REMOTE][MEDIUM_PAIR][PROTOCOL_SIMPLE]
                       : LL128_FRAME_BYTES;
  // Ranks that are still there may be waiting for a processor or the network.
  int64_t grace_ns = (setup->is_oversubscribed || setup->topology.shape.hosts > 1 ? 20 : 5) * MILLISECOND_NS;
  TRY(engine_create(
      &(struct engine_setup){setup->links, &executor->setup.kernels, &setup->bootstrap->first_error,
                             &setup->bootstrap->call_history, setup->observer, setup->zcopy_bytes, grace_ns},
      largest, &executor->engine));
  executor->cuda.hold = (struct stream_hold){&setup->bootstrap->first_error, .limit_ns = setup->cuda_hold_ns};
  cuda_state_open(&executor->cuda, setup->context, queues, setup->staging_bytes);
  return STATUS_OK;
}

void executor_destroy(struct executor *executor) {
  if (executor == NULL) return;
  executor_await(executor);
  progress_forget(executor);
  for (struct op *op; (op = executor->spare_ops) != NULL; free(op)) executor->spare_ops = op->next;
  engine_destroy(&executor->engine);
  plan_cache_destroy(&executor->plans);
  cuda_state_close(&executor->cuda);
  free(executor);
}

void executor_release_streams(struct executor *executor) { stream_hold_close(&executor->cuda.hold); }

struct chooser *executor_chooser(struct executor *executor) {
  return &executor->plans.chooser;
}

static __attribute__((noinline)) enum status ask_driver(const struct executor *executor, struct task *task) {
  const struct collective_traits *traits = &collective_traits[plan_key_collective(&task->key)];
  bool is_root = plan_key_root(&task->key) == executor->rank, is_empty = plan_key_count(&task->key) == 0;
  const void *input = extent_is_used(traits->input, is_root) ? task->call.input : NULL;
  const void *output = extent_is_used(traits->output, is_root) ? task->call.output : NULL;
  struct placement *placement = &task->placement;
  TRY(memory_place(input, output, task->call.late_factor, placement));
  if (task->ordering == ORDERED_BY_HOST_STREAM) {
    if (placement->input != MEMORY_DEVICE && placement->output != MEMORY_DEVICE && placement->factor != MEMORY_DEVICE)
      return STATUS_OK;
    return FAIL(STATUS_ARGUMENT, "a buffer is device memory, which needs a CUDA stream and not a host stream");
  }
  // An empty tensor has no address to tell where it lives.
  bool may_be_on_device = is_empty && input == NULL && output == NULL && cuda_state_pool(&executor->cuda) != NULL;
  if (may_be_on_device || !placement_is_pageable(placement))
    task->ordering = is_empty ? ORDERED_BY_QUEUE : ORDERED_BY_CUDA_STREAM;
  if (task->ordering == ORDERED_BY_CALLER && !is_empty) return memory_await_pageable(task->stream, executor->cuda.home);
  return STATUS_OK;
}

enum status executor_classify(const struct executor *executor, struct task *task) {
  task->ordering = stream_is_host(task->stream) ? ORDERED_BY_HOST_STREAM : ORDERED_BY_CALLER;
  task->placement = (struct placement){0};
  return task->stream == TUTTI_NO_STREAM || cuda_mode() < CUDA_MODE_OLD ? STATUS_OK : ask_driver(executor, task);
}

__attribute__((noinline)) enum status executor_check(const struct executor *executor) {
  enum status status = error_slot_check(&executor->setup.bootstrap->first_error, STOP_ANY);
  if (status != STATUS_OK && atomic_load_explicit(&executor->has_failed_call, memory_order_acquire))
    status_prefix("%s", executor->failed_call);
  return status;
}

void executor_note_refusal(struct executor *executor) {
  if (!executor_is_queued(executor)) shm_host_stop_if_failed(&executor->setup.links->shm);
}

void executor_examine_gpu(const struct executor *executor) {
  const struct staging_pool *pool = cuda_state_pool(&executor->cuda);
  struct bootstrap *bootstrap = executor->setup.bootstrap;
  if (pool == NULL || !executor_is_queued(executor) || error_slot_has(&bootstrap->first_error, STOP_ANY)) return;
  enum status status = staging_pool_check(pool);
  if (status != STATUS_OK) bootstrap_fail(bootstrap, status);
}

void executor_await(const struct executor *executor) {
  for (; executor_is_queued(executor); clock_sleep(100 * MICROSECOND_NS)) executor_examine_gpu(executor);
}

void executor_set_timeout(struct executor *executor, int64_t timeout_ns) {
  atomic_store_explicit(&executor->watchdog.own_timeout_ns, timeout_ns, memory_order_relaxed);
}

void executor_set_demands(struct executor *executor, const struct demand *demands) {
  executor->watchdog.demands = demands;
}

void executor_set_interrupt_check(struct executor *executor, int (*check)(void *), void *context) {
  executor->watchdog.is_interrupted = check;
  executor->watchdog.context = context;
}

static inline struct call_record record_of(const struct op *op) {
  const struct plan *plan = op->plan;
  return (struct call_record){plan->collective, plan->schedule, plan->channels,    op->framings,
                              op->number,       plan->bytes,    plan->chunk_bytes, plan->chooser};
}

static tuttiCallInfo_t describe(const struct executor *executor, const struct call_record *record) {
  tuttiCallInfo_t info = {
      .size = sizeof info,
      .collective = collective_traits[record->collective].name,
      .algorithm = plan_algorithm_name(&(struct plan){.schedule = record->schedule, .channels = record->channels}),
      .protocol = framings_protocol_name(record->framings),
      .transport = framings_transport_name(record->framings),
      .chooser = record->chooser,
      .number = record->number,
      .bytes = record->bytes,
      .chunkBytes = record->chunk_bytes,
      .channels = record->channels,
  };
  for (int framing = 0; framing < FRAMINGS; framing++) info.frames += executor->setup.links->frames[framing];
  return info;
}

enum status executor_describe_last(const struct executor *executor, tuttiCallInfo_t *out) {
  // A CUDA stream is released a moment before the executor, within one hold of the lock.
  lock_take(LOCK_PROGRESS);
  bool is_queued = executor_is_queued(executor);
  lock_drop(LOCK_PROGRESS);
  if (is_queued) return FAIL(STATUS_USAGE, "comm has calls queued; wait for them, or use tuttiEventGetCall");
  if (executor->last_call.number == 0) return FAIL(STATUS_USAGE, "no call has finished on this communicator");
  *out = describe(executor, &executor->last_call);
  return STATUS_OK;
}

static __attribute__((noinline)) void log_choice(const struct executor *executor, const struct op *op) {
  struct call_record record = record_of(op);
  tuttiCallInfo_t ran = describe(executor, &record);
  if (record.collective >= TUNED_COLLECTIVES || record.framings == 0) return;
  log_write(LOG_INFO, HERE, "%s: %zu Bytes -> Algo %s proto %s channel{Lo..Hi}={0..%d}", ran.collective, ran.bytes,
            ran.algorithm, ran.protocol, ran.channels - 1);
}

static struct task *task_of(const struct op *op) { return CONTAINER_OF(op->call, struct task, call); }

// The ordering rule of exec/task.h.
static void offer(struct task *task) {
  struct executor *executor = task->executor;
  if (task->is_ready || executor->queues[task->queue].first != task || task->waits > 0 ||
      (task->host_stream != NULL && !stream_has_reached(task->host_stream, &task->entry)))
    return;
  task->is_ready = true;
  task->next = NULL;
  struct task **end = executor->ready == NULL ? &executor->ready : &executor->last_ready->next;
  *end = task;
  executor->last_ready = task;
}

static void offer_entry(struct stream_entry *entry) { offer(CONTAINER_OF(entry, struct task, entry)); }

void executor_add(struct task *task) {
  struct queue *queue = &task->executor->queues[task->queue];
  task->executor->tasks++;
  task->is_ready = false;
  task->call.successor = NULL;
  if (queue->first != NULL && queue->last->group == task->group && !queue->last->call.is_announced)
    queue->last->call.successor = &task->call;
  queue_append(queue, task);
  if (task->host_stream != NULL) stream_append(task->host_stream, &task->entry);
  offer(task);
}

// The task leads its queue. Without an op it has failed, with this thread's error.
static void end_task(struct task *task, const struct op *op, enum status status) {
  struct executor *executor = task->executor;
  executor->tasks--;
  executor->queues[task->queue].first = task->next_in_queue;
  if (op != NULL && task->next_in_queue != NULL) offer(task->next_in_queue);
  if (op != NULL && task->group->has_overlaps) overlaps_release(task, offer);
  if (task->cuda != NULL) cuda_task_end(task->cuda, op == NULL);
  if (task->host_stream != NULL) {
    tuttiCallInfo_t ran = op != NULL ? describe(executor, &executor->last_call) : (tuttiCallInfo_t){0};
    stream_remove(task->host_stream, &task->entry, status, &ran, offer_entry);
  }
  plan_unpin(task->call.plan);
  task_group_release(task->group);
}

static void keep_spare(struct executor *executor, struct op **list) {
  for (struct op *op; (op = *list) != NULL; executor->spare_ops = op) {
    *list = op->next;
    op->next = executor->spare_ops;
  }
}

// A CUDA stream cannot report the failure, and few programs ask the communicator.
static __attribute__((cold, noinline)) void fail_tasks(struct executor *executor) {
  enum status status = executor_check(executor);
  bool has_cuda_task = false;
  keep_spare(executor, &executor->engine.failed);
  for (int queue = 0; queue < queue_count(executor->ranks); queue++) {
    for (struct task *task; (task = executor->queues[queue].first) != NULL; end_task(task, NULL, status)) {
      if (task->cuda != NULL && !has_cuda_task &&
          !error_slot_has(&executor->setup.bootstrap->first_error, STOP_REVOKED))
        NOTICE("%s; its stream waits for an abort or TUTTI_CUDA_HOLD, and the results are undefined", status_message());
      has_cuda_task |= task->cuda != NULL;
      executor->ready = NULL;  // ending a task offers others, which must not be chained to one that is gone
    }
  }
  executor->ready = executor->starting = NULL;
  executor->must_fail = false;
}

void executor_retire(struct executor *executor) {
  for (const struct op *op = executor->engine.finished; op != NULL; op = op->next) {
    struct task *task = task_of(op);
    // A group that its caller runs is described by its last call, whichever ended last.
    if (task->group->is_queued || task == executor->last_of_group) executor->last_call = record_of(op);
    if (executor->logs_choices) log_choice(executor, op);
    end_task(task, op, STATUS_OK);
  }
  keep_spare(executor, &executor->engine.finished);
  if (executor->must_fail) fail_tasks(executor);
}

// A call behind one that failed would pass on undefined data, and skipping it would put the ranks out of step.
void executor_take_ready(struct executor *executor) {
  struct task **end = &executor->starting;
  while (*end != NULL && executor->ready != NULL) end = &(*end)->next;
  for (struct task *task; (task = executor->ready) != NULL;) {
    executor->ready = task->next;
    enum status status = task->host_stream != NULL ? stream_check_earlier(task->host_stream, &task->entry) : STATUS_OK;
    if (status != STATUS_OK) {
      bootstrap_fail(executor->setup.bootstrap, status);
      continue;
    }
    *end = task;
    *(end = &task->next) = NULL;
  }
}

// Tells the other ranks, and notes which call this rank was in.
static __attribute__((cold, noinline)) bool fail(struct executor *executor, enum status status) {
  const struct op *op = executor->engine.failed;
  struct bootstrap *bootstrap = executor->setup.bootstrap;
  if (!error_slot_has(&bootstrap->first_error, STOP_ANY)) bootstrap_fail(bootstrap, status);
  watchdog_clear(executor);
  shm_host_stop_if_failed(&executor->setup.links->shm);
  executor->must_fail = true;
  if (atomic_load_explicit(&executor->has_failed_call, memory_order_relaxed)) return true;
  if (op != NULL) {
    struct call_fields fields = op_fields(op);
    snprintf(executor->failed_call, sizeof executor->failed_call, "rank %d failed in call %" PRIu64 ", %s",
             executor->rank, op->number, call_describe(&fields).text);
  } else {
    const struct task *next = executor->starting;
    snprintf(executor->failed_call, sizeof executor->failed_call, "rank %d cannot start %s", executor->rank,
             next != NULL ? collective_traits[next->call.plan->collective].name : "its queued calls");
  }
  atomic_store_explicit(&executor->has_failed_call, true, memory_order_release);
  return true;
}

static __attribute__((noinline, flatten)) enum status start_tasks(struct executor *executor) {
  for (struct task **at = &executor->starting, *task; (task = *at) != NULL;) {
    if (task->cuda != NULL && !staged_op_is_filled(&task->cuda->staged, 0)) {
      at = &task->next;
      continue;
    }
    struct op *op = executor->spare_ops;
    if (op != NULL) executor->spare_ops = op->next;
    if (op == NULL && (op = malloc(sizeof *op)) == NULL) {
      // A failure ends all ops at once, which is the engine's job.
      bootstrap_fail(executor->setup.bootstrap, FAIL_NO_MEMORY("a call"));
      return executor->engine.running != NULL ? STATUS_OK : STATUS_SYSTEM;
    }
    *at = task->next;
    TRY(engine_start(&executor->engine, op, &task->call));
  }
  return STATUS_OK;
}

static bool awaits_gpu(const struct executor *executor) {
  for (const struct op *op = executor->engine.running; op != NULL; op = op->next) {
    if (op->call->tile_source != NULL && staged_op_awaits_stream(&task_of(op)->cuda->staged)) return true;
  }
  return executor->starting != NULL;
}

// What only queued tasks need before the engine's turn.
static __attribute__((noinline)) enum status check_queued(struct executor *executor, const struct waiter *waiter) {
  // Asked first, so that a counter written meanwhile is seen by this or by the pass.
  if (waiter->phase == WAITER_ASLEEP) executor->awaits_gpu = awaits_gpu(executor);
  for (const struct op *op = executor->engine.running; op != NULL; op = op->next) {
    if (op->call->tile_source != NULL) staged_op_pass_on_finished(&task_of(op)->cuda->staged, op);
  }
  return executor->engine.running == NULL ? error_slot_check(&executor->setup.bootstrap->first_error, STOP_ANY)
                                          : STATUS_OK;
}

// The one pass: starts what can start, and advances what runs. Never waits. Returns true if anything moved.
static inline bool advance(struct executor *executor, const struct waiter *waiter, bool has_queued) {
  bool moved = false;
  enum status status = has_queued ? check_queued(executor, waiter) : STATUS_OK;
  if (status == STATUS_OK && executor->starting != NULL) status = start_tasks(executor);
  if (status == STATUS_OK) status = engine_advance(&executor->engine, &moved);
  if (status != STATUS_OK) return fail(executor, status);
  if (executor->watchdog.stuck != NULL && executor->watchdog.stuck->has_moved) watchdog_clear(executor);
  if (waiter->phase != WAITER_SPINNING || ++executor->passes % PASSES_PER_WATCH == 0) watchdog_watch(executor);
  return moved;
}

// A blocking call gets a copy of this loop in which `count` and `has_limits` are constants.
static inline void drive(struct executor *const *executors, size_t count, struct waiter *waiter, bool has_limits) {
  while (!has_limits || !waiter_must_stop(waiter)) {
    bool moved = false, has_results = false;
    for (size_t i = 0; i < count; i++) {
      moved |= advance(executors[i], waiter, has_limits && waiter->wakeup != NULL);
      has_results |= executor_has_results(executors[i]);
    }
    if (has_results) break;
    if (moved) {
      waiter_reset(waiter, executors, count);
    } else if (waiter->never_waits) {
      break;
    } else {
      waiter_idle(waiter, executors, count);
    }
  }
  waiter_reset(waiter, executors, count);
}

__attribute__((noinline, flatten)) void executors_drive(struct executor *const *executors, size_t count,
                                                        struct waiter *waiter) {
  drive(executors, count, waiter, true);
}

bool executor_can_run(const struct executor *executor, const struct task *task) {
  bool is_to_self = collective_is_p2p(plan_key_collective(&task->key)) && plan_key_root(&task->key) == executor->rank;
  return task->ordering == ORDERED_BY_CALLER && !executor_is_queued(executor) && !executor->setup.is_non_blocking &&
         !is_to_self;
}

// The executor is idle, so the task leads its queue without being put there.
enum status executor_run(struct executor *executor, struct task *task) {
  struct op op;
  TRY(executor_plan(executor, task, 1));
  task->call.successor = NULL;
  enum status status = engine_start(&executor->engine, &op, &task->call);
  if (status == STATUS_OK) {
    drive(&(struct executor *){executor}, 1, &(struct waiter){0}, false);
  } else {
    fail(executor, status);
  }
  executor->engine.finished = executor->engine.failed = NULL;
  if (executor->must_fail) {
    executor->must_fail = false;
    return executor_check(executor);
  }
  executor->last_call = record_of(&op);
  if (executor->logs_choices) log_choice(executor, &op);
  return STATUS_OK;
}
