// A call of a batch.
#pragma once
#include "comm/comm.h"
#include "cuda/convoy.h"

struct item {
  struct call call;
  struct comm *comm;
  bool is_head;              // of its queue
  bool is_absorbed;          // by the other half of a transfer from a rank to itself
  struct task *task;         // while it is being queued
  struct crossing crossing;  // the same, if a CUDA stream orders it
  struct op op;
};

// Makes one Recv, with an input, of each pair of transfers between a rank and itself. Shortens the list.
MUST_USE enum status items_pair_own_transfers(struct item *items, size_t *count);
