#include "cuda/memory.h"

#include "base/arithmetic.h"

static enum status classify(const void *pointer, uint8_t *kind, CUcontext *owner) {
  *kind = MEMORY_PAGEABLE;
  if (pointer == NULL) return STATUS_OK;
  unsigned attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                           CU_POINTER_ATTRIBUTE_CONTEXT};
  unsigned type = 0, is_managed = 0;
  CUcontext context = NULL;
  unsigned error = cuda_driver.functions.cuPointerGetAttributes(
      COUNT_OF(attributes), attributes, (void *[]){&type, &is_managed, &context}, (uintptr_t)pointer);
  // Each of these says that the driver has never seen the memory.
  if (error == CUDA_ERROR_NOT_INITIALIZED || error == CUDA_ERROR_DEINITIALIZED || error == CUDA_ERROR_INVALID_CONTEXT ||
      error == CUDA_ERROR_INVALID_VALUE)
    return STATUS_OK;
  TRY(cuda_check(HERE, "cuPointerGetAttributes", error));
  *kind = is_managed                   ? MEMORY_MANAGED
          : type == 0                  ? MEMORY_PAGEABLE
          : type == CU_MEMORYTYPE_HOST ? MEMORY_PINNED
                                       : MEMORY_DEVICE;
  // Pinned and managed memory serve every context alike.
  if (*kind == MEMORY_DEVICE && context != NULL) *owner = context;
  return STATUS_OK;
}

enum status memory_place(const void *input, const void *output, const void *factor, struct placement *out) {
  out->context = NULL;
  TRY(classify(factor, &out->factor, &out->context));
  TRY(classify(input, &out->input, &out->context));
  out->output = out->input;
  if (output != input) TRY(classify(output, &out->output, &out->context));
  if (placement_is_pageable(out) || cuda_mode() == CUDA_MODE_USABLE) return STATUS_OK;
  return FAIL(STATUS_CUDA, "a buffer is CUDA memory, but Tutti is in %s", cuda_describe());
}

enum status memory_allocate_on_device(size_t bytes, void **out) {
  CUdeviceptr start;
  TRY(CUDA(cuMemAlloc, &start, bytes));
  *out = (void *)(uintptr_t)start;  // NOLINT(performance-no-int-to-ptr)
  return STATUS_OK;
}

enum status memory_free_on_device(void *start, CUcontext context) {
  struct context_scope scope = {0};
  enum status status = cuda_enter(&scope, context);
  if (status == STATUS_OK) status = CUDA(cuMemFree, (uintptr_t)start);
  cuda_leave(&scope);
  return status;
}
