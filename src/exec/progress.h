// The progress thread, which runs the queued calls of every communicator in the process. It lasts while any of them
// has a task queue, and has a communicator's engine for as long as comm_is_queued says so.
#pragma once
#include "exec/queue.h"

// These need LOCK_PROGRESS, and the caller drives the communicator. The first makes its task queue if it has none; the
// second follows task_queue_add.
MUST_USE enum status progress_open(struct comm *comm);
void progress_notify(struct task_queue *task_queue);

// Whether any have yet to end.
bool progress_has_calls(const struct comm *comm);

// Returns once the calls queued have ended. The caller holds the handle.
void progress_await(const struct comm *comm);

// The same when nobody can queue more, and then frees the task queue.
void progress_close(struct comm *comm);

// For the progress thread. Whether a running op is on a CUDA stream, and the program has gone on to
// enqueue more, all of it behind that op.
bool progress_is_held_by_cuda(const struct comm *comm, const struct op *stuck);
