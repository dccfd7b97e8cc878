#include "cuda/cuda_state.h"

#include <stdlib.h>

#include "base/log.h"

void cuda_state_open(struct cuda_state *state, CUcontext home, int queues, size_t staging_bytes) {
  state->home = home;
  state->queues = queues;
  state->staging_bytes = staging_bytes;
  const char *connections = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  state->has_one_queue = connections != NULL && strtol(connections, NULL, 10) == 1;
  INFO(LOG_INIT, "CUDA: %s", cuda_describe());
  if (state->home == NULL) return;
  struct context_scope scope = {0};
  if (cuda_enter(&scope, state->home) != STATUS_OK || cuda_state_fit(state, state->home, 0) != STATUS_OK)
    INFO(LOG_INIT, "CUDA: no staging yet: %s", status_message());
  cuda_leave(&scope);
}

enum status cuda_state_fit(struct cuda_state *state, CUcontext context, size_t staging_bytes) {
  struct staging_pool *old = cuda_state_pool(state), *fitting;
  if (old != NULL && old->context == context && old->staging_bytes >= staging_bytes) return STATUS_OK;
  // Outgrown pools stay pinned for reuse, so they grow by doubling.
  size_t bytes = state->staging_bytes;
  while (bytes < staging_bytes) bytes *= 2;
  TRY(staging_pool_take(context, bytes, state->queues, &fitting));
  atomic_store_explicit(&state->pool, fitting, memory_order_release);
  staging_pool_retire(old);
  return STATUS_OK;
}

void cuda_state_close(struct cuda_state *state) {
  stream_hold_close(&state->hold);
  staging_pool_retire(cuda_state_pool(state));
  free(state->tails);
}
