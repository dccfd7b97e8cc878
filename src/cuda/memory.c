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

// The answer comes from the kernel and the platform, so it holds for all devices. Needs a current context.
static enum status gpus_reach_pageable_memory(bool *out) {
  int device, answer;
  TRY(CUDA(cuCtxGetDevice, &device));
  TRY(CUDA(cuDeviceGetAttribute, &answer, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device));
  *out = answer != 0;
  return STATUS_OK;
}

static enum status await_stream(CUstream stream) {
  TRY(cuda_refuse_capture(stream));
  return CUDA(cuStreamSynchronize, stream);
}

enum status memory_await_pageable(CUstream stream, CUcontext home) {
  static atomic_bool is_out_of_reach;
  if (atomic_load_explicit(&is_out_of_reach, memory_order_relaxed)) return STATUS_OK;
  CUcontext context = cuda_current_context();
  if (context == NULL && (context = home) == NULL) return STATUS_OK;
  struct context_scope scope = {0};
  bool is_in_reach = true;
  enum status status = cuda_enter(&scope, context);
  if (status == STATUS_OK) status = gpus_reach_pageable_memory(&is_in_reach);
  if (status == STATUS_OK && is_in_reach) status = await_stream(stream);
  cuda_leave(&scope);
  if (!is_in_reach) atomic_store_explicit(&is_out_of_reach, true, memory_order_relaxed);
  return status;
}

enum status memory_allocate_on_device(size_t bytes, CUcontext context, void **out) {
  struct context_scope scope = {0};
  CUdeviceptr start = 0;
  enum status status = cuda_enter(&scope, context);
  if (status == STATUS_OK) status = CUDA(cuMemAlloc, &start, bytes);
  cuda_leave(&scope);
  *out = (void *)(uintptr_t)start;  // NOLINT(performance-no-int-to-ptr)
  return status;
}

enum status memory_free_on_device(void *start, CUcontext context) {
  struct context_scope scope = {0};
  enum status status = cuda_enter(&scope, context);
  if (status == STATUS_OK) status = CUDA(cuMemFree, (uintptr_t)start);
  cuda_leave(&scope);
  return status;
}
