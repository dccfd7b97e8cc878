#include "comm/enqueue.h"

#include <stdlib.h>

#include "base/lock.h"
#include "comm/progress.h"
#include "comm/run.h"

static bool crosses(const struct item *item) { return item->call.ordering == ORDERED_BY_CUDA_STREAM; }

// Returns the first, or NULL.
static struct crossing *list_crossings(struct item *items, size_t count) {
  struct crossing *first = NULL, **end = &first;
  for (struct item *item = items; item < items + count; item++) {
    if (!crosses(item)) continue;
    const struct call *call = &item->call;
    struct comm *comm = item->comm;
    item->crossing =
        (struct crossing){&comm->dock,
                          op_queue(&item->op, comm->ranks),
                          .is_send = call->collective == COLLECTIVE_SEND,
                          .stream = call->stream,
                          .context = call->placement.context,
                          .staged_factor = memory_needs_staging(call->placement.factor) ? call->late_factor : NULL,
                          .factor_bytes = datatype_traits[call->type].bytes};
    int blocks = comm->chooser.model.workloads[call->collective][item->op.plan.schedule].footprint.blocks;
    ferry_describe(&item->crossing.ferry, &item->op, &call->placement, comm->rank, comm->ranks, blocks);
    *end = &item->crossing;
    end = &item->crossing.next;
  }
  return first;
}

static enum status make_task(struct item *item, cudaStream_t awaited, uint64_t ticket) {
  struct stream *stream = NULL;
  if (item->call.ordering == ORDERED_BY_CALLER) TRY(stream_find(awaited, &stream));
  if (item->call.ordering == ORDERED_BY_HOST_STREAM) TRY(stream_find(item->call.stream, &stream));
  TRY(progress_open(item->comm));
  TRY(backlog_new_task(item->comm->backlog, &item->task));
  struct task *task = item->task;
  task->stream = stream;
  task->turn.ticket = ticket;
  task->op = item->op;
  if (!crosses(item)) return STATUS_OK;
  task->ferry = item->crossing.ferry;
  task->op.window = &task->ferry.window;
  if (item->crossing.staged_factor != NULL) task->op.late_factor = dock_station(&item->comm->dock)->factor;
  return STATUS_OK;
}

static enum status add_tasks(struct item *items, size_t count, cudaStream_t awaited) {
  static uint64_t latest_ticket;
  enum status status = STATUS_OK;
  size_t made = 0;
  lock_take(LOCK_PROGRESS);
  latest_ticket++;
  while (made < count && (status = make_task(&items[made], awaited, latest_ticket)) == STATUS_OK) made++;
  for (struct item *item = items; item < items + made; item++) {
    if (status == STATUS_OK) {
      item->task->snapshot = item->snapshot;
      item->snapshot = NULL;
      backlog_add(item->task);
      progress_notify(item->comm->backlog);
    } else {
      backlog_give_back(item->task);
    }
  }
  lock_drop(LOCK_PROGRESS);
  return status;
}

enum status enqueue_items(struct item *items, size_t count, cudaStream_t *awaited) {
  for (size_t i = 0; i < count && *awaited == NULL; i++) {
    if (items[i].call.ordering == ORDERED_BY_CALLER) TRY(stream_create(awaited));
  }
  struct crossing *convoy = list_crossings(items, count);
  if (convoy == NULL) return add_tasks(items, count, *awaited);
  TRY(convoy_plan(convoy));
  TRY(add_tasks(items, count, *awaited));
  enum status status = convoy_launch(convoy);
  for (size_t i = 0; i < count && status != STATUS_OK; i++) comm_fail_by_cuda(items[i].comm, status);
  return status;
}

// The snapshot is taken by a transfer from the rank to itself, which whatever orders the send orders too.
static enum status prepare_snapshot(struct item *send, struct item *copy) {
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
static enum status enqueue_phase(const struct item *items, size_t count, int phase, struct item *calls, size_t *left,
                                 cudaStream_t *awaited) {
  size_t call_count = 0, copy_count = 0;
  for (const struct item *item = items; item < items + count; item++) {
    if (item->overlap.phase == phase) calls[call_count++] = *item;
  }
  *left -= call_count;
  struct item *copies = calls + call_count;
  enum status status = STATUS_OK;
  for (struct item *call = calls; call < copies && status == STATUS_OK; call++) {
    if (call->overlap.needs_snapshot) status = prepare_snapshot(call, &copies[copy_count++]);
  }
  if (status == STATUS_OK && copy_count > 0) status = enqueue_items(copies, copy_count, awaited);
  bool may_be_copying = status == STATUS_OK;
  if (status == STATUS_OK) status = enqueue_items(calls, call_count, awaited);
  // A snapshot that a queued copy may still write is better lost than freed.
  for (struct item *call = calls; call < copies && !may_be_copying; call++) free(call->snapshot);
  return status;
}

enum status enqueue_phases(const struct item *items, size_t count, cudaStream_t *awaited) {
  struct item *room = reallocarray(NULL, 2 * count, sizeof *room);
  if (room == NULL) return FAIL_NO_MEMORY("a group");
  enum status status = STATUS_OK;
  int phase = 0;
  for (size_t left = count; left > 0 && status == STATUS_OK; phase++)
    status = enqueue_phase(items, count, phase, room, &left, awaited);
  free(room);
  // The peers have seen some of the calls, and would wait for the rest.
  for (size_t i = 0; i < count && status != STATUS_OK && phase > 1; i++) member_fail(items[i].comm->member, status);
  return status;
}

enum status enqueue_await(cudaStream_t awaited, enum status status) {
  if (awaited == NULL) return status;
  struct failure first;
  failure_save(&first, status);
  enum status outcome = stream_wait(awaited, -1);
  TRY(stream_destroy(awaited));
  return status != STATUS_OK ? failure_restore(&first) : outcome;
}
