#include "comm/backlog.h"

#include <stdlib.h>

struct backlog *backlog_create(struct comm *comm) {
  struct backlog *backlog = calloc(1, sizeof *backlog + (size_t)queue_count(comm->ranks) * sizeof *backlog->queues);
  if (backlog != NULL) backlog->comm = comm;
  return backlog;
}

void backlog_destroy(struct backlog *backlog) {
  for (struct task *task; (task = backlog->spare) != NULL; free(task)) backlog->spare = task->next;
  free(backlog);
}

enum status backlog_new_task(struct backlog *backlog, struct task **out) {
  struct task *task = backlog->spare;
  if (task != NULL) {
    backlog->spare = task->next;
  } else if ((task = malloc(sizeof *task)) == NULL) {
    return FAIL_NO_MEMORY("a queued call");
  }
  task->backlog = backlog;
  *out = task;
  return STATUS_OK;
}

void backlog_give_back(struct task *task) {
  task->next = task->backlog->spare;
  task->backlog->spare = task;
}

static int queue_of(const struct task *task) { return op_queue(&task->op, task->backlog->comm->ranks); }

// Called when a task comes to lead its queue and when its stream reaches it, so just one call finds both true.
static void offer(struct task *task) {
  struct backlog *backlog = task->backlog;
  if (backlog->queues[queue_of(task)].first != task) return;
  if (task->stream != NULL && !stream_has_reached(task->stream, &task->turn)) return;
  task->next = NULL;
  *(backlog->ready == NULL ? &backlog->ready : &backlog->last_ready->next) = task;
  backlog->last_ready = task;
}

void backlog_add(struct task *task) {
  struct backlog *backlog = task->backlog;
  int queue = queue_of(task);
  backlog->tasks++;
  task->next_in_queue = NULL;
  *(backlog->queues[queue].first == NULL ? &backlog->queues[queue].first
                                         : &backlog->queues[queue].last->next_in_queue) = task;
  backlog->queues[queue].last = task;
  if (task->stream != NULL) stream_append(task->stream, &task->turn);
  offer(task);
}

static void leave_stream(struct task *task, enum status status) {
  task->backlog->tasks--;
  free(task->snapshot);
  if (task->op.window != NULL) ferry_release(&task->ferry);
  struct turn *first = task->stream != NULL ? stream_remove(task->stream, &task->turn, status, &task->ran) : NULL;
  for (struct turn *turn = first; turn != NULL && turn->ticket == first->ticket; turn = turn->next)
    offer((struct task *)turn);
}

void backlog_finish(struct task *task) {
  // The stream goes first, while this task still keeps the next in its queue from being offered twice.
  leave_stream(task, STATUS_OK);
  task->backlog->queues[queue_of(task)].first = task->next_in_queue;
  if (task->next_in_queue != NULL) offer(task->next_in_queue);
  backlog_give_back(task);
}

void backlog_fail(struct backlog *backlog, enum status status) {
  for (int queue = 0; queue < queue_count(backlog->comm->ranks); queue++) {
    struct task *first = backlog->queues[queue].first;
    backlog->queues[queue].first = NULL;
    for (struct task *task = first; task != NULL; task = task->next_in_queue) {
      // Leaving offers tasks, which must not be chained to one that has been given back.
      backlog->ready = NULL;
      leave_stream(task, status);
      backlog_give_back(task);
    }
  }
  backlog->ready = backlog->starting = backlog->running = NULL;
}
