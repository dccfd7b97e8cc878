// A communicator's queued calls. Its collectives keep their order, as do its sends to one peer and its receives from
// one; a call starts when it leads its queue and its stream has reached it.
// Threads: everything is under LOCK_PROGRESS, unless it says otherwise.
#pragma once
#include "comm/comm.h"
#include "comm/stream.h"
#include "cuda/ferry.h"

struct task {
  struct turn turn;       // first, so that a turn leads to its task
  struct stream *stream;  // NULL if only the queue orders it
  struct backlog *backlog;
  struct task *next_in_queue;
  struct task *next;  // among the ready, the starting, the running, the done or the spare
  void *snapshot;     // owned; the input, if that had to be copied, or NULL
  tuttiCallInfo_t ran;
  struct ferry ferry;  // if the op has a window
  struct op op;
};

struct backlog {
  struct comm *comm;
  size_t tasks;
  struct task *ready, *last_ready;
  struct task *spare;  // so that a warm call allocates nothing
  struct backlog *next_served;

  // The progress thread's own:
  struct task *starting, *running, *done;
  struct failure doom;     // why the communicator must fail
  struct failure failure;  // of its tasks, until they are told
  int64_t stuck_since_ns, next_examination_ns;

  struct {
    struct task *first, *last;
  } queues[];  // see op_queue
};

// NULL without memory. Only an empty backlog may be destroyed.
struct backlog *backlog_create(struct comm *comm);
void backlog_destroy(struct backlog *backlog);

// The caller fills in the op, the stream and the ticket, and then adds the task or gives it back.
MUST_USE enum status backlog_new_task(struct backlog *backlog, struct task **out);
void backlog_give_back(struct task *task);
void backlog_add(struct task *task);

// Ends a task that has run, which may make tasks of any backlog ready.
void backlog_finish(struct task *task);

// Ends every task with this thread's failure.
void backlog_fail(struct backlog *backlog, enum status status);
