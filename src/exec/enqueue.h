// Hands the calls of a group to the progress thread.
#pragma once
#include "exec/group_call.h"

// Whether the call cannot simply run on the caller's thread.
static inline bool enqueue_is_needed(const struct comm *comm, const struct call *call) {
  return call->ordering != ORDERED_BY_CALLER || comm_is_queued(comm);
}

// Queues all the prepared items or none. The caller drives their communicators. If some must be complete on return,
// *awaited, which starts as NULL, becomes a stream to pass to enqueue_await once the communicators are released.
MUST_USE enum status enqueue_calls(struct group_call *group_calls, size_t count, cudaStream_t *awaited);

// The same for items whose buffers overlap, phase by phase.
MUST_USE enum status enqueue_phases(const struct group_call *group_calls, size_t count, cudaStream_t *awaited);

// Accepts NULL. A failed `status` is passed on.
MUST_USE enum status enqueue_await(cudaStream_t awaited, enum status status);
