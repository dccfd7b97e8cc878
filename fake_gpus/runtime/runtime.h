// A stand-in for the CUDA runtime, above the simulated driver. It is built once for each RUNTIME_MAJOR, 12 and 13,
// with NVIDIA's sonames, symbol versions and layouts. The runtime's streams, events and error numbers are the driver's.
// tests/gpu/fake/layouts.c compares the layouts with the toolkit's.
// Threads: any. The current device and the last error belong to the thread.
#pragma once
#include "fake_gpus/driver/simulated.h"

#define EXPORT __attribute__((visibility("default")))

// Fails if the process has no device.
unsigned runtime_begin(void);

// Makes a failure the thread's last error, and returns it.
unsigned runtime_end(unsigned error);

// Logs the function's name, once if `is_logged` is kept, and fails with "not supported".
unsigned runtime_refuse(const char *name, _Atomic bool *is_logged);

// Defines a function of the runtime, whose work and result is the expression `call`.
#define RUNTIME_API(name, call, ...)                          \
  EXPORT unsigned name(__VA_ARGS__) {                         \
    unsigned error = runtime_begin();                         \
    return runtime_end(error != CUDA_SUCCESS ? error : call); \
  }

// For one with a parameter named `stream`. Programs built with --default-stream per-thread call its twin.
#define STREAM_API(name, call, ...)    \
  RUNTIME_API(name, call, __VA_ARGS__) \
  RUNTIME_API(name##_ptsz, (stream = stream != NULL ? stream : SIMULATED_PER_THREAD_STREAM, call), __VA_ARGS__)

// For one that always uses the default stream, which `call` knows as `stream`.
#define DEFAULT_STREAM_API(name, call, ...)                   \
  EXPORT unsigned name(__VA_ARGS__) {                         \
    CUstream stream = NULL;                                   \
    unsigned error = runtime_begin();                         \
    return runtime_end(error != CUDA_SUCCESS ? error : call); \
  }                                                           \
  EXPORT unsigned name##_ptds(__VA_ARGS__) {                  \
    CUstream stream = SIMULATED_PER_THREAD_STREAM;            \
    unsigned error = runtime_begin();                         \
    return runtime_end(error != CUDA_SUCCESS ? error : call); \
  }

// Evaluates `call`, unless the pointer is NULL.
#define UNLESS_NULL(pointer, call) ((pointer) == NULL ? CUDA_ERROR_INVALID_VALUE : (call))

// Stores a result.
#define GIVE(pointer, value) UNLESS_NULL(pointer, (*(pointer) = (value), 0U))

static inline unsigned check_device(int device) { return cuDeviceGet(&device, device); }
