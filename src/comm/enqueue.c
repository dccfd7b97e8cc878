#include "comm/enqueue.h"

#include "base/lock.h"
#include "comm/progress.h"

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
  *awaited = NULL;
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

enum status enqueue_await(cudaStream_t awaited, enum status status) {
  if (awaited == NULL) return status;
  struct failure first;
  failure_save(&first, status);
  enum status outcome = stream_wait(awaited, -1);
  TRY(stream_destroy(awaited));
  return status != STATUS_OK ? failure_restore(&first) : outcome;
}
