// A collective or transfer whose arguments have been checked.
#pragma once
#include "cuda/memory.h"
#include "tune/choice.h"
#include "tutti/nccl.h"

// What decides when a call starts.
enum ordering {
  ORDERED_BY_CALLER,  // who also waits for its end
  ORDERED_BY_QUEUE,   // an empty call of a program that uses CUDA, for which nobody waits
  ORDERED_BY_HOST_STREAM,
  ORDERED_BY_CUDA_STREAM,
};

struct call {
  enum collective collective;
  const void *input;
  void *output;
  size_t count;
  enum datatype type;
  enum redop op;            // Sum if the call does not reduce
  int root;                 // or the peer; 0 if there is neither
  uint64_t factor;          // PreMulSum's scalar,
  const void *late_factor;  // or where to read it when the call runs
  struct call_config call_config;
  ncclComm_t handle;
  cudaStream_t stream;
  enum ordering ordering;
  struct placement placement;
};

static inline bool call_is_to_self(const struct call *call, int rank) {
  return collective_is_p2p(call->collective) && call->root == rank;
}
