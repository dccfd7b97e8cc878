#include "exec/queue.h"

#include <stdlib.h>

struct task_queue *task_queue_create(struct comm *comm) {
  struct task_queue *task_queue =
      calloc(1, sizeof *task_queue + (size_t)queue_count(comm->ranks) * sizeof *task_queue->queues);
  if (task_queue != NULL) task_queue->comm = comm;
  return task_queue;
}

void task_queue_destroy(struct task_queue *task_queue) {
  for (struct task *task; (task = task_queue->spare) != NULL; free(task)) task_queue->spare = task->next;
  free(task_queue);
}

enum status task_queue_new_task(struct task_queue *task_queue, struct task **out) {
  struct task *task = task_queue->spare;
  if (task != NULL) {
    task_queue->spare = task->next;
  } else if ((task = malloc(sizeof *task)) == NULL) {
    return FAIL_NO_MEMORY("a queued call");
  }
  task->task_queue = task_queue;
  *out = task;
  return STATUS_OK;
}

void task_queue_give_back(struct task *task) {
  task->next = task->task_queue->spare;
  task->task_queue->spare = task;
}

static int queue_of(const struct task *task) { return op_queue(&task->op, task->task_queue->comm->ranks); }

// Called when a task comes to lead its queue and when its stream reaches it, so just one call finds both true.
static void offer(struct task *task) {
  struct task_queue *task_queue = task->task_queue;
  if (task_queue->queues[queue_of(task)].first != task) return;
  if (task->stream != NULL && !stream_has_reached(task->stream, &task->stream_entry)) return;
  task->next = NULL;
  *(task_queue->ready == NULL ? &task_queue->ready : &task_queue->last_ready->next) = task;
  task_queue->last_ready = task;
}

void task_queue_add(struct task *task) {
  struct task_queue *task_queue = task->task_queue;
  int queue = queue_of(task);
  task_queue->tasks++;
  task->next_in_queue = NULL;
  *(task_queue->queues[queue].first == NULL ? &task_queue->queues[queue].first
                                            : &task_queue->queues[queue].last->next_in_queue) = task;
  task_queue->queues[queue].last = task;
  if (task->stream != NULL) stream_append(task->stream, &task->stream_entry);
  offer(task);
}

static void leave_stream(struct task *task, enum status status) {
  task->task_queue->tasks--;
  free(task->snapshot);
  if (task->op.tile_source != NULL) staged_op_release(&task->staged_op);
  struct stream_entry *first =
      task->stream != NULL ? stream_remove(task->stream, &task->stream_entry, status, &task->ran) : NULL;
  for (struct stream_entry *stream_entry = first; stream_entry != NULL && stream_entry->ticket == first->ticket;
       stream_entry = stream_entry->next)
    offer((struct task *)stream_entry);
}

void task_queue_finish(struct task *task) {
  // The stream goes first, while this task still keeps the next in its queue from being offered twice.
  leave_stream(task, STATUS_OK);
  task->task_queue->queues[queue_of(task)].first = task->next_in_queue;
  if (task->next_in_queue != NULL) offer(task->next_in_queue);
  task_queue_give_back(task);
}

void task_queue_fail(struct task_queue *task_queue, enum status status) {
  for (int queue = 0; queue < queue_count(task_queue->comm->ranks); queue++) {
    struct task *first = task_queue->queues[queue].first;
    task_queue->queues[queue].first = NULL;
    for (struct task *task = first; task != NULL; task = task->next_in_queue) {
      // Leaving offers tasks, which must not be chained to one that has been given back.
      task_queue->ready = NULL;
      leave_stream(task, status);
      task_queue_give_back(task);
    }
  }
  task_queue->ready = task_queue->starting = task_queue->running = NULL;
}
