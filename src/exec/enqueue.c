#include "exec/enqueue.h"

#include <stdlib.h>

#include "base/lock.h"
#include "exec/progress.h"
#include "exec/run.h"

static bool crosses(const struct group_call *group_call) { return group_call->call.ordering == ORDERED_BY_CUDA_STREAM; }

// Returns the first, or NULL.
static struct cuda_task *list_cuda_tasks(struct group_call *group_calls, size_t count) {
  struct cuda_task *first = NULL, **end = &first;
  for (struct group_call *group_call = group_calls; group_call < group_calls + count; group_call++) {
    if (!crosses(group_call)) continue;
    const struct call *call = &group_call->call;
    struct comm *comm = group_call->comm;
    group_call->cuda_task =
        (struct cuda_task){&comm->cuda_state,
                           op_queue(&group_call->op, comm->ranks),
                           .is_send = call->collective == COLLECTIVE_SEND,
                           .stream = call->stream,
                           .context = call->placement.context,
                           .staged_factor = memory_needs_staging(call->placement.factor) ? call->late_factor : NULL,
                           .factor_bytes = datatype_traits[call->type].bytes};
    int blocks = comm->chooser.cost_model.workloads[call->collective][group_call->op.plan.schedule].footprint.blocks;
    staged_op_describe(&group_call->cuda_task.staged_op, &group_call->op, &call->placement, comm->rank, comm->ranks,
                       blocks);
    *end = &group_call->cuda_task;
    end = &group_call->cuda_task.next;
  }
  return first;
}

static enum status make_task(struct group_call *group_call, cudaStream_t awaited, uint64_t ticket) {
  struct stream *stream = NULL;
  if (group_call->call.ordering == ORDERED_BY_CALLER) TRY(stream_find(awaited, &stream));
  if (group_call->call.ordering == ORDERED_BY_HOST_STREAM) TRY(stream_find(group_call->call.stream, &stream));
  TRY(progress_open(group_call->comm));
  TRY(task_queue_new_task(group_call->comm->task_queue, &group_call->task));
  struct task *task = group_call->task;
  task->stream = stream;
  task->stream_entry.ticket = ticket;
  task->op = group_call->op;
  if (!crosses(group_call)) return STATUS_OK;
  task->staged_op = group_call->cuda_task.staged_op;
  task->op.tile_source = &task->staged_op.tile_source;
  if (group_call->cuda_task.staged_factor != NULL)
    task->op.late_factor = cuda_state_pool(&group_call->comm->cuda_state)->factor;
  return STATUS_OK;
}

static enum status add_tasks(struct group_call *group_calls, size_t count, cudaStream_t awaited) {
  static uint64_t latest_ticket;
  enum status status = STATUS_OK;
  size_t made = 0;
  lock_take(LOCK_PROGRESS);
  latest_ticket++;
  while (made < count && (status = make_task(&group_calls[made], awaited, latest_ticket)) == STATUS_OK) made++;
  for (struct group_call *group_call = group_calls; group_call < group_calls + made; group_call++) {
    if (status == STATUS_OK) {
      group_call->task->snapshot = group_call->snapshot;
      group_call->snapshot = NULL;
      task_queue_add(group_call->task);
      progress_notify(group_call->comm->task_queue);
    } else {
      task_queue_give_back(group_call->task);
    }
  }
  lock_drop(LOCK_PROGRESS);
  return status;
}

enum status enqueue_calls(struct group_call *group_calls, size_t count, cudaStream_t *awaited) {
  for (size_t i = 0; i < count && *awaited == NULL; i++) {
    if (group_calls[i].call.ordering == ORDERED_BY_CALLER) TRY(stream_create(awaited));
  }
  struct cuda_task *launch_group = list_cuda_tasks(group_calls, count);
  if (launch_group == NULL) return add_tasks(group_calls, count, *awaited);
  TRY(launch_group_plan(launch_group));
  TRY(add_tasks(group_calls, count, *awaited));
  enum status status = launch_group_enqueue(launch_group);
  for (size_t i = 0; i < count && status != STATUS_OK; i++) comm_fail_by_cuda(group_calls[i].comm, status);
  return status;
}

// The snapshot is taken by a transfer from the rank to itself, which whatever orders the send orders too.
static enum status prepare_snapshot(struct group_call *send, struct group_call *copy) {
  send->snapshot = malloc(send->op.plan.bytes);
  if (send->snapshot == NULL) return FAIL_NO_MEMORY("a copy of a buffer that the group both sends and receives into");
  copy->comm = send->comm;
  copy->snapshot = NULL;
  copy->call = send->call;
  copy->call.collective = COLLECTIVE_RECV;
  copy->call.root = send->comm->rank;
  copy->call.output = send->snapshot;
  copy->call.placement.output = send->call.placement.input = MEMORY_PAGEABLE;
  send->call.input = send->op.input = send->snapshot;
  return run_prepare(copy->comm, &copy->call, 0, &copy->op, &(float){0});
}

// `calls` has room for twice the items. *left counts those of later phases.
static enum status enqueue_phase(const struct group_call *group_calls, size_t count, int phase,
                                 struct group_call *calls, size_t *left, cudaStream_t *awaited) {
  size_t call_count = 0, copy_count = 0;
  for (const struct group_call *group_call = group_calls; group_call < group_calls + count; group_call++) {
    if (group_call->overlap.phase == phase) calls[call_count++] = *group_call;
  }
  *left -= call_count;
  struct group_call *copies = calls + call_count;
  enum status status = STATUS_OK;
  for (struct group_call *call = calls; call < copies && status == STATUS_OK; call++) {
    if (call->overlap.needs_snapshot) status = prepare_snapshot(call, &copies[copy_count++]);
  }
  if (status == STATUS_OK && copy_count > 0) status = enqueue_calls(copies, copy_count, awaited);
  bool may_be_copying = status == STATUS_OK;
  if (status == STATUS_OK) status = enqueue_calls(calls, call_count, awaited);
  // A snapshot that a queued copy may still write is better lost than freed.
  for (struct group_call *call = calls; call < copies && !may_be_copying; call++) free(call->snapshot);
  return status;
}

enum status enqueue_phases(const struct group_call *group_calls, size_t count, cudaStream_t *awaited) {
  struct group_call *room = reallocarray(NULL, 2 * count, sizeof *room);
  if (room == NULL) return FAIL_NO_MEMORY("a group");
  enum status status = STATUS_OK;
  int phase = 0;
  for (size_t left = count; left > 0 && status == STATUS_OK; phase++)
    status = enqueue_phase(group_calls, count, phase, room, &left, awaited);
  free(room);
  // The peers have seen some of the calls, and would wait for the rest.
  for (size_t i = 0; i < count && status != STATUS_OK && phase > 1; i++)
    bootstrap_fail(group_calls[i].comm->bootstrap, status);
  return status;
}

enum status enqueue_await(cudaStream_t awaited, enum status status) {
  if (awaited == NULL) return status;
  struct error first;
  error_save(&first, status);
  enum status outcome = stream_wait(awaited, -1);
  TRY(stream_destroy(awaited));
  return status != STATUS_OK ? error_restore(&first) : outcome;
}
