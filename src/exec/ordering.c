#include "exec/ordering.h"

enum status ordering_ask_driver(const struct comm *comm, struct call *call) {
  const struct collective_traits *traits = &collective_traits[call->collective];
  bool is_root = call->root == comm->rank;
  const void *input = extent_is_used(traits->input, is_root) ? call->input : NULL;
  const void *output = extent_is_used(traits->output, is_root) ? call->output : NULL;
  struct placement *placement = &call->placement;
  TRY(memory_place(input, output, call->late_factor, placement));
  if (call->ordering == ORDERED_BY_HOST_STREAM) {
    if (placement->input != MEMORY_DEVICE && placement->output != MEMORY_DEVICE && placement->factor != MEMORY_DEVICE)
      return STATUS_OK;
    return FAIL(STATUS_ARGUMENT, "a buffer is device memory, which needs a CUDA stream and not a host stream");
  }
  // An empty tensor has no address to tell where it lives.
  bool may_be_on_device =
      call->count == 0 && input == NULL && output == NULL && cuda_state_pool(&comm->cuda_state) != NULL;
  if (may_be_on_device || !placement_is_pageable(placement))
    call->ordering = call->count > 0 ? ORDERED_BY_CUDA_STREAM : ORDERED_BY_QUEUE;
  return STATUS_OK;
}
