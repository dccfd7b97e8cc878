// A call of a group.
#pragma once
#include "comm/comm.h"
#include "cuda/launch_group.h"

// How a call is kept apart from others of its group that use the same memory. See exec/overlap.h.
struct overlap {
  int phase;            // it starts when the earlier phases have ended
  bool needs_snapshot;  // of its input, taken as its phase starts

  // While overlaps are resolved:
  bool replaces_sent_data;
  const struct group_call *awaited;         // the last earlier receive into its input
  const struct group_call *doubted;         // the first such receive for which it may not mean to wait
  const struct group_call *foreign_writer;  // a later receive into its input, on another communicator
};

struct group_call {
  struct call call;
  struct comm *comm;
  bool is_head;      // of its queue
  bool is_absorbed;  // by the other half of a transfer from a rank to itself
  struct overlap overlap;
  void *snapshot;              // owned, until the task takes it; set while it is being queued
  struct task *task;           // while it is being queued
  struct cuda_task cuda_task;  // the same, if a CUDA stream orders it
  struct op op;
};

// Makes one Recv, with an input, of each pair of transfers between a rank and itself. Shortens the list.
MUST_USE enum status group_calls_pair_self_p2p(struct group_call *group_calls, size_t *count);
