#include "comm/enqueue.h"

#include "base/lock.h"
#include "comm/progress.h"

static enum status make_task(struct item *item, cudaStream_t awaited, uint64_t ticket) {
  struct stream *stream;
  TRY(stream_find(item->call.ordering == ORDERED_BY_CALLER ? awaited : item->call.stream, &stream));
  TRY(progress_open(item->comm));
  TRY(backlog_new_task(item->comm->backlog, &item->task));
  item->task->stream = stream;
  item->task->turn.ticket = ticket;
  item->task->op = item->op;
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
  return add_tasks(items, count, *awaited);
}

enum status enqueue_await(cudaStream_t awaited, enum status status) {
  if (awaited == NULL) return status;
  enum status outcome = stream_wait(awaited, -1);
  TRY(stream_destroy(awaited));
  return status != STATUS_OK ? status : outcome;
}
