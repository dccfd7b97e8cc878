#include "cuda/cuda_state.h"

#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/log.h"

void cuda_state_init(struct cuda_state *cuda_state, int *device) {
  cuda_state->home = cuda_current_context();
  if (cuda_state->home != NULL) cuda_driver.functions.cuCtxGetDevice(device);
}

void cuda_state_open(struct cuda_state *cuda_state, int queues, size_t staging_bytes) {
  cuda_state->queues = queues;
  cuda_state->staging_bytes = staging_bytes;
  INFO(LOG_INIT, "CUDA: %s", cuda_describe());
  if (cuda_state->home == NULL) return;
  struct context_scope visit = {0};
  if (cuda_enter(&visit, cuda_state->home) != STATUS_OK || cuda_state_fit(cuda_state, cuda_state->home, 0) != STATUS_OK)
    INFO(LOG_INIT, "CUDA: no staging yet: %s", status_message());
  cuda_leave(&visit);
}

enum status cuda_state_fit(struct cuda_state *cuda_state, CUcontext context, size_t staging_bytes) {
  struct staging_pool *old = cuda_state_pool(cuda_state), *fitting;
  if (old != NULL && old->context == context && old->staging_bytes >= staging_bytes) return STATUS_OK;
  TRY(staging_pool_take(context, max_size(cuda_state->staging_bytes, staging_bytes), cuda_state->queues, &fitting));
  atomic_store_explicit(&cuda_state->staging_pool, fitting, memory_order_release);
  staging_pool_retire(old);
  return STATUS_OK;
}

void cuda_state_close(struct cuda_state *cuda_state) {
  staging_pool_retire(cuda_state_pool(cuda_state));
  free(cuda_state->tails);
}
