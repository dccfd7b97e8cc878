// From a stream's handle to its queue.
// Threads: any.
#pragma once
#include "fake_gpus/driver/queues.h"

// Starts a call that gives a stream work. Fails for a handle that is no live stream.
unsigned stream_begin_work(CUstream handle, struct queue **out);

// The same, and adds the command.
unsigned stream_enqueue(CUstream handle, struct command command);
