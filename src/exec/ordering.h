// What a call's stream argument means, which depends on where its memory lies.
#pragma once
#include "comm/comm.h"
#include "exec/stream.h"

MUST_USE enum status ordering_ask_driver(const struct comm *comm, struct call *call);

// Sets the ordering, and the placement if that is not pageable.
MUST_USE static inline enum status ordering_decide(const struct comm *comm, struct call *call) {
  call->ordering = stream_is_host(call->stream) ? ORDERED_BY_HOST_STREAM : ORDERED_BY_CALLER;
  return call->stream == TUTTI_NO_STREAM || cuda_mode() < CUDA_MODE_OLD ? STATUS_OK : ordering_ask_driver(comm, call);
}
