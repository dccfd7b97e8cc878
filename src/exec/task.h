// A collective, send or receive whose arguments have been checked, from the API to its end.
// Threads: its caller fills it in. Once submitted, it belongs to whoever drives its executor.
#pragma once
#include "cuda/memory.h"
#include "exec/stream.h"
#include "plan/cache.h"

// What decides when a task may start, besides its queue.
enum ordering {
  ORDERED_BY_CALLER,  // who also waits for its end
  ORDERED_BY_QUEUE,   // an empty call of a program that uses CUDA, for which nobody waits
  ORDERED_BY_HOST_STREAM,
  ORDERED_BY_CUDA_STREAM,
};

struct task {
  // The caller sets these, and of `call` the buffers and the operator.
  struct call call;
  struct plan_key key;
  ncclComm_t handle;
  struct executor *executor;  // valid only while the handle is held
  cudaStream_t stream;
  enum ordering ordering;
  struct placement placement;
  bool is_registered;  // its buffers are, as a tuner plugin is told; unset without one

  // The rest is set when its group is submitted.
  bool is_ready;  // it has been passed on to start
  int queue;
  int waits;  // for other tasks of its group; see exec/overlap.h
  struct task_group *group;
  struct stream *host_stream;  // NULL if no host stream orders it
  struct stream_entry entry;
  struct cuda_task *cuda;  // NULL if no CUDA stream orders it
  struct task *next_in_queue;
  struct task *next;  // among those ready, or those starting
};

// The ordering rule. A communicator has a queue for its collectives, one for its sends to each peer, and one for its
// receives from each. A task starts when it leads its queue, its stream has reached it, and it waits for no other task.
static inline int queue_count(int ranks) { return 1 + 2 * ranks; }

static inline int queue_of(const struct plan *plan, int ranks) {
  if (!collective_is_p2p(plan->collective)) return 0;
  return 1 + (plan->collective == COLLECTIVE_RECV ? ranks : 0) + plan->root;
}
