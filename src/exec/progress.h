// The progress thread, which drives every executor in the process that has queued tasks. It lasts while any executor
// that has used it does. A thread that waits for a host stream takes its place for a short while, which saves handing
// the work over and back. A small call is left to such a thread for a millisecond, before the progress thread takes it.
// Threads: any. All functions but the last need LOCK_PROGRESS.
#pragma once
#include "exec/task.h"

// Makes sure that the thread runs. Call before progress_adopt.
MUST_USE enum status progress_prepare(struct executor *executor);

// The caller drives the executor and has added tasks. The progress thread takes it over, unless it has it already.
// Call one of the next two before dropping the lock.
void progress_adopt(struct executor *executor);
void progress_wake(void);

// For small tasks, which are over sooner than a thread wakes, when nothing was queued before them. This starts them
// here, and leaves the thread asleep if it will look by itself. Drops the lock meanwhile.
void progress_start_here(void);

// Whether no executor is queued.
bool progress_is_idle(void);

// Drives the queued executors while `is_waiting` holds, for a millisecond at most, unless another thread is at it.
// Drops the lock meanwhile.
void progress_help(bool (*is_waiting)(const void *context), const void *context);

// For an executor without tasks that is being destroyed.
void progress_forget(struct executor *executor);
