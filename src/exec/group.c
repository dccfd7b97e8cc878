#include "exec/group.h"

#include <stdlib.h>

#include "base/handle.h"
#include "base/lock.h"
#include "cuda/launch_group.h"
#include "exec/progress.h"
#include "exec/state.h"

// A non-blocking call that takes longer than this goes on in the background.
#define DETACH_NS MILLISECOND_NS

// A group keeps the memory of up to this many tasks for its next use, so that a warm call allocates nothing.
enum { MOST_KEPT_TASKS = 4096, MOST_SPARE_TASKS = 4 * MOST_KEPT_TASKS };

// Queued tasks up to this size take about as long as waking the progress thread does.
enum { MOST_BYTES_STARTED_HERE = 64 * 1024 };

// Queued groups that have ended, and how many tasks they have room for. Under LOCK_PROGRESS.
static struct task_group *spares;
static size_t spare_tasks;

static __attribute__((noinline)) bool grow(void *array, size_t count, size_t size) {
  void *old, *grown;
  memcpy(&old, array, sizeof old);
  if ((grown = reallocarray(old, count, size)) != NULL) memcpy(array, &grown, sizeof grown);
  return grown != NULL;
}

static enum status reserve(struct task_group *group, size_t count) {
  if (count <= group->capacity) return STATUS_OK;
  size_t capacity = max_size(count, 2 * group->capacity);
  if (!grow(&group->tasks, capacity, sizeof *group->tasks) ||
      !grow(&group->executors, capacity, sizeof(struct executor *)) ||
      !grow(&group->accesses, ACCESSES_PER_TASK * capacity, sizeof *group->accesses))
    return FAIL_NO_MEMORY("a group");
  group->capacity = capacity;
  return STATUS_OK;
}

enum status task_group_add(struct task_group **group, const struct task *task) {
  if (*group == NULL && (*group = calloc(1, sizeof **group)) == NULL) return FAIL_NO_MEMORY("a group");
  if ((*group)->count == (*group)->capacity) TRY(reserve(*group, (*group)->count + 1));
  memcpy(&(*group)->tasks[(*group)->count++], task, offsetof(struct task, is_ready));
  return STATUS_OK;
}

bool task_group_holds(const struct task_group *group, ncclComm_t handle) {
  for (size_t i = group->executor_count; i-- > 0;) {
    if (group->executors[i]->setup.handle == handle) return true;
  }
  return false;
}

static void free_arrays(struct task_group *group) {
  free(group->tasks);  // NOLINT(clang-analyzer-unix.Malloc): it misses that the struct is cleared below
  free(group->executors);
  free(group->accesses);
  free(group->cuda_tasks);
  *group = (struct task_group){0};
}

static void release_handles(struct task_group *group) {
  while (group->executor_count > 0)
    handle_release(group->executors[--group->executor_count]->setup.handle, HOLD_DRIVING);
}

void task_group_clear(struct task_group *group) {
  if (group == NULL) return;
  release_handles(group);
  if (group->has_overlaps) overlaps_destroy(&group->overlaps);
  group->count = 0;
  group->has_overlaps = group->is_queued = false;
  if (group->capacity > MOST_KEPT_TASKS) free_arrays(group);
}

void task_group_destroy(struct task_group *group) {
  if (group != NULL) free_arrays(group);
  free(group);
}

void task_group_release(struct task_group *group) {
  if (!group->is_queued || --group->users > 0) return;
  task_group_clear(group);
  if (group->capacity == 0 || spare_tasks + group->capacity > MOST_SPARE_TASKS) {
    task_group_destroy(group);
    return;
  }
  spare_tasks += group->capacity;
  group->next_spare = spares;
  spares = group;
}

void task_groups_free_spares(void) {
  for (struct task_group *group; (group = spares) != NULL; task_group_destroy(group)) spares = group->next_spare;
  spare_tasks = 0;
}

// For tasks that have their plans, and are not going to run.
static enum status abandon(const struct task *tasks, size_t count, enum status status) {
  for (size_t i = 0; i < count; i++) plan_take_back_pin(tasks[i].call.plan);
  return status;
}

static enum status plan_task(struct task_group *group, struct task *task) {
  struct executor *executor = task->executor;
  TRY(executor_plan(executor, task, executor->grouped));
  plan_pin(task->call.plan);
  task->queue = queue_of(task->call.plan, executor->ranks);
  task->waits = 0;
  task->group = group;
  task->host_stream = NULL;
  task->cuda = NULL;
  return STATUS_OK;
}

// On success, the plans of all the group's tasks are pinned.
static enum status plan_tasks(struct task_group *group) {
  for (size_t i = 0; i < group->executor_count; i++) {
    struct executor *executor = group->executors[i];
    executor->grouped = 0;
    if (executor->uses_progress && !executor_is_queued(executor)) plan_cache_trim(&executor->plans);
  }
  for (const struct task *task = group->tasks; task < group->tasks + group->count; task++)
    task->executor->grouped += !collective_is_p2p(plan_key_collective(&task->key));
  for (size_t i = 0; i < group->count; i++) {
    enum status status = plan_task(group, &group->tasks[i]);
    if (status != STATUS_OK) return abandon(group->tasks, i, status);
  }
  return STATUS_OK;
}

enum status task_group_simulate(struct task_group *group, float *cost) {
  enum status status = plan_tasks(group);
  if (status == STATUS_OK) {
    *cost = group->tasks[group->count - 1].call.plan->cost;
    status = abandon(group->tasks, group->count, STATUS_OK);
  }
  task_group_clear(group);
  return status;
}

// Links the tasks that CUDA streams order into a launch group. Returns its first, or NULL.
static struct cuda_task *describe_cuda_tasks(struct task *tasks, size_t count, struct cuda_task *room) {
  struct cuda_task *first = NULL, **end = &first;
  for (struct task *task = tasks; task < tasks + count; task++, room++) {
    if (task->ordering != ORDERED_BY_CUDA_STREAM) continue;
    const struct plan *plan = task->call.plan;
    *room = (struct cuda_task){
        &task->executor->cuda,
        task->queue,
        .is_send = plan->collective == COLLECTIVE_SEND,
        .stream = task->stream,
        .context = task->placement.context,
        .staged_factor = memory_needs_staging(task->placement.factor) ? task->call.late_factor : NULL,
        .factor_bytes = datatype_traits[plan->type].bytes};
    staged_op_describe(&room->staged, &task->call, &task->placement, task->executor->rank, task->executor->ranks);
    if (room->staged.parts > 0) task->call.tile_source = &room->staged.tile_source;
    *end = task->cuda = room;
    end = &room->next;
  }
  return first;
}

// Under LOCK_PROGRESS. All the tasks are queued, or none. Those that the caller waits for go on the stream `awaited`.
static enum status add_to_queues(struct task_group *group, struct task *tasks, size_t count, cudaStream_t awaited) {
  uint64_t ticket = stream_new_ticket();
  for (struct task *task = tasks; task < tasks + count; task++) {
    if (task->ordering == ORDERED_BY_CALLER) TRY(stream_find(awaited, &task->host_stream));
    if (task->ordering == ORDERED_BY_HOST_STREAM) TRY(stream_find(task->stream, &task->host_stream));
    TRY(progress_prepare(task->executor));
    task->entry = (struct stream_entry){.ticket = ticket};
    if (task->cuda != NULL && task->cuda->staged_factor != NULL)
      task->call.late_factor = cuda_state_pool(&task->executor->cuda)->factor;
  }
  group->users += count;
  bool may_start_here = progress_is_idle();
  size_t bytes = 0;
  for (struct task *task = tasks; task < tasks + count; task++) {
    executor_add(task);
    progress_adopt(task->executor);
    bytes += task->call.plan->bytes;
    may_start_here &= task->host_stream != NULL && bytes <= MOST_BYTES_STARTED_HERE;
  }
  if (may_start_here) {
    progress_start_here();
  } else {
    progress_wake();
  }
  return STATUS_OK;
}

static enum status enqueue(struct task_group *group, size_t first, size_t count, cudaStream_t awaited) {
  struct task *tasks = group->tasks + first;
  struct cuda_task *launch =
      group->cuda_tasks != NULL ? describe_cuda_tasks(tasks, count, group->cuda_tasks + first) : NULL;
  enum status status = launch != NULL ? launch_group_plan(launch) : STATUS_OK;
  if (status == STATUS_OK) {
    lock_take(LOCK_PROGRESS);
    status = add_to_queues(group, tasks, count, awaited);
    lock_drop(LOCK_PROGRESS);
  }
  if (status != STATUS_OK) return abandon(tasks, count, status);
  if (launch == NULL || (status = launch_group_enqueue(launch)) == STATUS_OK) return STATUS_OK;
  struct error cause;
  error_save(&cause, status);
  for (size_t i = 0; i < group->executor_count; i++)
    bootstrap_fail(group->executors[i]->setup.bootstrap, error_restore(&cause));
  return error_restore(&cause);
}

// The copies that take snapshots lie after the `count` tasks, and go first.
static enum status enqueue_all(struct task_group *group, size_t count, cudaStream_t *awaited) {
  enum status status = STATUS_OK;
  bool uses_cuda = false;
  for (size_t i = 0; i < group->count && status == STATUS_OK; i++) {
    uses_cuda |= group->tasks[i].ordering == ORDERED_BY_CUDA_STREAM;
    if (group->tasks[i].ordering == ORDERED_BY_CALLER && *awaited == NULL) status = stream_create(awaited);
  }
  if (status == STATUS_OK && uses_cuda && group->cuda_capacity < group->capacity) {
    if (!grow(&group->cuda_tasks, group->capacity, sizeof *group->cuda_tasks)) status = FAIL_NO_MEMORY("a group");
    if (status == STATUS_OK) group->cuda_capacity = group->capacity;
  }
  if (status != STATUS_OK) return abandon(group->tasks, group->count, status);
  if (group->count > count) status = enqueue(group, count, group->count - count, *awaited);
  return status == STATUS_OK ? enqueue(group, 0, count, *awaited) : abandon(group->tasks, count, status);
}

// Leaves the group to its tasks, and gives the caller a spare one.
static __attribute__((noinline)) void hand_over(struct task_group **owner) {
  release_handles(*owner);
  lock_take(LOCK_PROGRESS);
  task_group_release(*owner);
  if ((*owner = spares) != NULL) {
    spare_tasks -= spares->capacity;
    spares = spares->next_spare;
  }
  lock_drop(LOCK_PROGRESS);
}

static __attribute__((noinline)) enum status queue_group(struct task_group **owner, size_t count) {
  cudaStream_t awaited = NULL;
  (*owner)->is_queued = true;
  (*owner)->users = 1;
  enum status status = enqueue_all(*owner, count, &awaited);
  hand_over(owner);
  if (awaited == NULL) return status;
  struct error first;
  error_save(&first, status);
  enum status outcome = stream_wait(awaited, -1);
  TRY(stream_destroy(awaited));
  return status != STATUS_OK ? error_restore(&first) : outcome;
}

// Failures reach the program through each communicator's first error.
static __attribute__((noinline)) bool detach(struct task_group *group) {
  enum status status = STATUS_OK;
  lock_take(LOCK_PROGRESS);
  for (size_t i = 0; i < group->executor_count && status == STATUS_OK; i++)
    status = progress_prepare(group->executors[i]);
  group->is_queued = status == STATUS_OK;
  group->users = 1;
  for (size_t i = 0; i < group->executor_count && group->is_queued; i++) {
    struct executor *executor = group->executors[i];
    handle_hold_more(executor->setup.handle, HOLD_BUSY);
    executor->is_detached = true;
    group->users += executor->tasks;
    progress_adopt(executor);
  }
  if (group->is_queued) progress_wake();
  lock_drop(LOCK_PROGRESS);
  return status == STATUS_OK;
}

// Each communicator is released as soon as its tasks have ended, since another thread may be waiting to abort it.
static __attribute__((flatten)) enum status run_here(struct task_group **owner, bool may_detach) {
  struct task_group *group = *owner;
  for (struct task *task = group->tasks; task < group->tasks + group->count; task++) {
    executor_add(task);
    task->executor->last_of_group = task;
    may_detach &= task->executor->setup.is_non_blocking;
  }
  struct error first;
  first.status = STATUS_OK;
  struct waiter waiter = {.deadline_ns = may_detach ? clock_now_ns() + DETACH_NS : 0};
  for (;;) {
    for (size_t i = group->executor_count; i-- > 0;) {
      struct executor *executor = group->executors[i];
      if (executor->must_fail && first.status == STATUS_OK) error_save(&first, executor_check(executor));
      executor_retire(executor);
      executor_take_ready(executor);
      if (executor->tasks > 0) continue;
      group->executors[i] = group->executors[--group->executor_count];
      if (group->count > MOST_KEPT_TASKS) plan_cache_trim(&executor->plans);
      handle_release(executor->setup.handle, HOLD_DRIVING);
    }
    if (group->executor_count == 0) break;
    if (waiter_must_stop(&waiter)) {
      waiter.deadline_ns = 0;
      if (!detach(group)) continue;
      hand_over(owner);
      return STATUS_IN_PROGRESS;
    }
    executors_drive(group->executors, group->executor_count, &waiter);
  }
  task_group_clear(group);
  return first.status == STATUS_OK ? STATUS_OK : error_restore(&first);
}

// A snapshot for a stream is taken by a transfer from the rank to itself, which the same stream orders.
static __attribute__((noinline)) enum status add_snapshot_tasks(struct task_group *group) {
  for (size_t i = 0, count = group->count; i < count; i++) {
    struct task *send = &group->tasks[i];
    const void *source = group->overlaps.tasks[i].early_source;
    if (source == NULL) continue;
    const struct plan *plan = send->call.plan;
    if (send->ordering == ORDERED_BY_CALLER) {
      memcpy(group->overlaps.tasks[i].snapshot, source, plan->bytes);
      continue;
    }
    struct task *copy = &group->tasks[group->count];
    *copy = *send;
    copy->key = plan_key_of(COLLECTIVE_RECV, plan_key_count(&send->key), plan->type, send->executor->rank);
    copy->call.input = source;
    copy->call.output = group->overlaps.tasks[i].snapshot;
    copy->placement.output = send->placement.input = MEMORY_PAGEABLE;
    TRY(plan_task(group, copy));
    group->count++;
  }
  return STATUS_OK;
}

enum status task_group_run(struct task_group **owner, bool may_detach) {
  struct task_group *group = *owner;
  enum status status = plan_tasks(group);
  if (status != STATUS_OK) {
    task_group_clear(group);
    return status;
  }
  status = overlaps_resolve(group);
  size_t count = group->count;
  if (status == STATUS_OK && group->has_overlaps) status = reserve(group, 2 * count);
  if (status == STATUS_OK && group->has_overlaps) status = add_snapshot_tasks(group);
  if (status != STATUS_OK) {
    status = abandon(group->tasks, group->count, status);
    task_group_clear(group);
    return status;
  }
  for (const struct task *task = group->tasks; task < group->tasks + count; task++) {
    if (task->ordering != ORDERED_BY_CALLER || executor_is_queued(task->executor)) return queue_group(owner, count);
  }
  return run_here(owner, may_detach);
}
