// The progress thread, which runs the queued calls of every communicator in the process. It lasts while any of them
// has a backlog, and has a communicator's engine for as long as comm_is_queued says so.
#pragma once
#include "comm/backlog.h"

// These need LOCK_PROGRESS, and the caller drives the communicator. The first makes its backlog if it has none; the
// second follows backlog_add.
MUST_USE enum status progress_open(struct comm *comm);
void progress_notify(struct backlog *backlog);

// Whether any have yet to end.
bool progress_has_calls(const struct comm *comm);

// Returns once the calls queued have ended. The caller holds the handle.
void progress_await(const struct comm *comm);

// The same when nobody can queue more, and then frees the backlog.
void progress_close(struct comm *comm);

// For the progress thread. Whether a running op is on a CUDA stream, and the program has gone on to
// enqueue more, all of it behind that op.
bool progress_is_held_by_cuda(const struct comm *comm, const struct op *stuck);
