// CUDA's driver, once the program has loaded it. A program without it has no memory that CUDA knows, so the library
// never loads or initialises the driver, and makes no context for a program that has none.
// Threads: any.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "base/status.h"
#include "cuda/driver_api.h"

enum cuda_mode { CUDA_MODE_ABSENT, CUDA_MODE_STUB, CUDA_MODE_OLD, CUDA_MODE_USABLE };

struct cuda_driver {
  _Atomic(enum cuda_mode) mode;    // released once, when the rest is set
  _Atomic int64_t last_search_ns;  // by the coarse clock
  struct cuda_functions functions;
  char description[160];

  // Only Tutti's simulated driver has these.
  bool is_host_accessible;        // its device memory needs no staging
  void (*advance_streams)(void);  // it has no hardware to watch the counters
  int (*count_devices)(void);     // that a program may name
};
extern struct cuda_driver cuda_driver;

enum cuda_mode cuda_search(int64_t now_ns);

// Making a context takes far longer than a tick of the coarse clock, so one search per tick misses no pointer.
static inline enum cuda_mode cuda_mode(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  int64_t now_ns = (int64_t)now.tv_sec << 30 | now.tv_nsec;
  if (now_ns != atomic_load_explicit(&cuda_driver.last_search_ns, memory_order_acquire)) return cuda_search(now_ns);
  return atomic_load_explicit(&cuda_driver.mode, memory_order_acquire);
}

// Call after writing a counter for which a stream may be waiting, and hold no lock.
static inline void cuda_notify_streams(void) {
  if (atomic_load_explicit(&cuda_driver.mode, memory_order_acquire) == CUDA_MODE_USABLE &&
      cuda_driver.advance_streams != NULL)
    cuda_driver.advance_streams();
}

// Whether the process has a shared CUDA runtime, with or without a driver.
bool cuda_runtime_is_loaded(void);

// The mode in words.
const char *cuda_describe(void);

__attribute__((cold)) void cuda_describe_error(struct site site, const char *function, unsigned error);

static inline enum status cuda_check(struct site site, const char *function, unsigned error) {
  if (error == CUDA_SUCCESS) return STATUS_OK;
  cuda_describe_error(site, function, error);
  return STATUS_CUDA;
}

#define CUDA(function, ...) cuda_check(HERE, #function, cuda_driver.functions.function(__VA_ARGS__))

// NULL if the thread has none, or there is no usable driver.
CUcontext cuda_current_context(void);

// Where CUDA's runtime would allocate for this thread: the current context or, in a program that uses a GPU on other
// threads, that of the first device. Otherwise NULL.
CUcontext cuda_allocation_context(void);

// Fails if the stream is being captured into a graph.
MUST_USE enum status cuda_refuse_capture(CUstream stream);

// Between these, the context is current and calls cannot spoil a graph that the program is capturing elsewhere.
// Entering again changes the context. Leaving restores the thread, and accepts a zeroed scope.
struct context_scope {
  CUcontext context;
  unsigned capture_mode;
};
MUST_USE enum status cuda_enter(struct context_scope *scope, CUcontext context);
void cuda_leave(struct context_scope *scope);
