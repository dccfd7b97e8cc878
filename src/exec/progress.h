// The progress thread, which drives every executor in the process that has queued tasks. It lasts while any executor
// that has used it does. A thread that waits for a host stream takes its place for a short while, which saves handing
// the work over and back.
// Threads: any. All functions but the last need LOCK_PROGRESS.
#pragma once
#include "exec/task.h"

// Makes sure that the thread runs. Call before progress_adopt.
MUST_USE enum status progress_prepare(struct executor *executor);

// The caller drives the executor and has added tasks. The progress thread takes it over, unless it has it already.
void progress_adopt(struct executor *executor);

// Drives the queued executors while `is_waiting` holds, for a millisecond at most, unless another thread is at it.
// Drops the lock meanwhile.
void progress_help(bool (*is_waiting)(const void *context), const void *context);

// For an executor without tasks that is being destroyed.
void progress_forget(struct executor *executor);
