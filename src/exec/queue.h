// A communicator's queued calls. Its collectives keep their order, as do its sends to one peer and its receives from
// one; a call starts when it leads its queue and its stream has reached it.
// Threads: everything is under LOCK_PROGRESS, unless it says otherwise.
#pragma once
#include "comm/comm.h"
#include "cuda/staged_op.h"
#include "exec/stream.h"

struct task {
  struct stream_entry stream_entry;  // first, so that a turn leads to its task
  struct stream *stream;             // NULL if only the queue orders it
  struct task_queue *task_queue;
  struct task *next_in_queue;
  struct task *next;  // among the ready, the starting, the running, the done or the spare
  void *snapshot;     // owned; the input, if that had to be copied, or NULL
  tuttiCallInfo_t ran;
  struct staged_op staged_op;  // if the op has a window
  struct op op;
};

struct task_queue {
  struct comm *comm;
  size_t tasks;
  struct task *ready, *last_ready;
  struct task *spare;  // so that a warm call allocates nothing
  struct task_queue *next_served;

  // The progress thread's own:
  struct task *starting, *running, *done;
  struct error pending_error;  // why the communicator must fail
  struct error error;          // of its tasks, until they are told
  int64_t stuck_since_ns, next_examination_ns;

  struct {
    struct task *first, *last;
  } queues[];  // see op_queue
};

// NULL without memory. Only an empty task queue may be destroyed.
struct task_queue *task_queue_create(struct comm *comm);
void task_queue_destroy(struct task_queue *task_queue);

// The caller fills in the op, the stream and the ticket, and then adds the task or gives it back.
MUST_USE enum status task_queue_new_task(struct task_queue *task_queue, struct task **out);
void task_queue_give_back(struct task *task);
void task_queue_add(struct task *task);

// Ends a task that has run, which may make tasks of any task queue ready.
void task_queue_finish(struct task *task);

// Ends every task with this thread's failure.
void task_queue_fail(struct task_queue *task_queue, enum status status);
