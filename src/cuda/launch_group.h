// The calls of one group that CUDA streams order, on any number of communicators, and the work that those streams get:
// for each segment a copy in, a write to `filled`, a wait for `processed`, and a copy out.
// Threads: the caller drives all the communicators.
#pragma once
#include "cuda/cuda_state.h"
#include "cuda/staged_op.h"

// One call, which has something to move.
struct cuda_task {
  // Set by the caller, who zeroes the rest:
  struct cuda_state *state;
  int queue;
  bool is_send;
  CUstream stream;
  CUcontext context;          // of its memory, if that is known; then of its stream
  const void *staged_factor;  // a scalar that the processor cannot read, or NULL
  size_t factor_bytes;
  struct staged_op staged;  // described, and then planned here
  struct cuda_task *next;

  struct cuda_task *next_in_queue;
  bool leads_queue;
  bool
      is_staged_whole;  // all of it has a place in staging at once, so it needs no stream between its start and its end
  size_t least_room;    // of its queue, if it leads that

  // If it is its communicator's first, whose stream carries them all:
  size_t comm_least_room, comm_queues, comm_room_used;
  bool uses_side_stream;

  // If it leads its queue, how far that has been launched:
  struct cuda_task *current;
  uint32_t filled, emptied;
  size_t bytes_before;
  struct cuda_task *next_unfinished;
};

// Ends the call's part in its stream. After a failure the stream is held there; see cuda/stream_hold.h.
static inline void cuda_task_end(const struct cuda_task *task, bool has_failed) {
  if (has_failed) {
    stream_hold_add(&task->state->hold, &task->staged);
  } else {
    staged_op_release(&task->staged);
  }
}

// Shares the staging out, and enqueues nothing. Refuses a stream that is being captured.
MUST_USE enum status launch_group_plan(struct cuda_task *first);

// The progress thread must have the calls by now, since a full queue blocks this until they advance. After a failure
// the communicators must fail, which releases the streams without a hold.
MUST_USE enum status launch_group_enqueue(struct cuda_task *first);
