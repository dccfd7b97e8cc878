// Kinds of memory.
// Threads: any.
#pragma once
#include "cuda/driver.h"

enum memory_kind { MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_MANAGED, MEMORY_DEVICE };

// The processor may not touch managed memory while the GPU is busy, on some systems.
static inline bool memory_needs_staging(enum memory_kind kind) {
  return kind >= MEMORY_MANAGED && !cuda_driver.is_host_accessible;
}

// Where a call's memory lies. What it does not use counts as pageable.
struct placement {
  uint8_t input, output, factor;  // enum memory_kind
  CUcontext context;              // that owns some of it, or NULL if that is not known
};

static inline bool placement_is_pageable(const struct placement *placement) {
  return (placement->input | placement->output | placement->factor) == MEMORY_PAGEABLE;
}

// Needs a driver that is no stub. Any pointer may be NULL.
MUST_USE enum status memory_place(const void *input, const void *output, const void *factor, struct placement *out);

// Where kernels can reach pageable memory, as on GH200 or with HMM, this waits for the stream's work so far. Elsewhere
// the stream is not looked at. `home` is the context for a thread that has none, or NULL.
MUST_USE enum status memory_await_pageable(CUstream stream, CUcontext home);

MUST_USE enum status memory_allocate_on_device(size_t bytes, CUcontext context, void **out);
MUST_USE enum status memory_free_on_device(void *start, CUcontext context);
