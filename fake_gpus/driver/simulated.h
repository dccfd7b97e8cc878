// The simulated CUDA driver, whose devices are the host's memory and threads. It serves the stand-in runtime under
// `tutti run --fake-gpus`, and the library's own tests. It has a few dozen of the real driver's functions, and none of
// the private tables by which NVIDIA's runtime recognises that driver.
//
// With TUTTI_FAKE_GPUS=N it has N devices, and is set up as the runtime would leave it: initialised, and with device 0
// current on every new thread. Without that it has 2 devices, waits for cuInit, and is strict.
//
// A strict driver is as awkward as a real one may be. Streams run in a random order and with random delays. Device
// memory faults if the processor touches it. Frees and copies of pageable memory block, and a bad handle aborts.
//
// For the tests:
//   SIMULATED_CUDA_VERSION=11020  what it claims to be; 0 makes it a stub
//   SIMULATED_CUDA_ONE_QUEUE=1    all streams share one queue, so a wait holds up everything enqueued after it
//   SIMULATED_CUDA_DEPTH=N        enqueueing blocks while a queue has N commands
//   SIMULATED_CUDA_PAGEABLE=1     it says that kernels can reach pageable memory
//
// Threads: any, except a stream's host function.
#pragma once
#include <stdbool.h>

#include "cuda/driver_api.h"

// What the runtime needs beyond cuda/driver_api.h, in the same form.
#define CUDA_RUNTIME_FUNCTIONS(X)                                                 \
  X(cuCtxSynchronize, , void)                                                     \
  X(cuDevicePrimaryCtxReset, _v2, int device)                                     \
  X(cuMemGetInfo, _v2, size_t *free_bytes, size_t *total_bytes)                   \
  X(cuStreamCreateWithPriority, , CUstream *stream, unsigned flags, int priority) \
  X(cuStreamGetFlags, , CUstream stream, unsigned *flags)                         \
  X(cuStreamGetId, , CUstream stream, unsigned long long *id)                     \
  X(cuStreamGetPriority, , CUstream stream, int *priority)                        \
  X(cuEventSynchronize, , CUevent event)

#define CUDA_RUNTIME_CONSTANTS(X)                   \
  X(CUDA_ERROR_NO_DEVICE, 100)                      \
  X(CUDA_ERROR_INVALID_DEVICE, 101)                 \
  X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
  X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713)     \
  X(CUDA_ERROR_NOT_PERMITTED, 800)                  \
  X(CUDA_ERROR_NOT_SUPPORTED, 801)                  \
  X(CU_MEM_ATTACH_HOST, 2)

#ifndef CUDA_VERSION
enum { CUDA_RUNTIME_CONSTANTS(CUDA_CONSTANT) };
#endif

// The handle of the calling thread's own default stream. The handles below it name the device's, the NULL stream.
#define SIMULATED_PER_THREAD_STREAM ((CUstream)2)  // NOLINT(performance-no-int-to-ptr)

enum { SIMULATED_HIGHEST_PRIORITY = -5 };  // priorities are stored, and change nothing

enum region_kind { REGION_NONE, REGION_DEVICE, REGION_MANAGED, REGION_PINNED, REGION_REGISTERED };

// An allocation or a registration.
struct region {
  enum region_kind kind;
  int device;
  char *start;
  char *backing;  // where the bytes are; not `start` for the device memory of a strict driver
  size_t bytes;
};

// A copy of `rows` rows of `width` bytes, or a fill with `value` if `from` is NULL.
struct copy {
  void *to;
  const void *from;
  size_t width, rows, to_pitch, from_pitch;
  int value;
};

#define SIMULATED_DECLARE(name, version, ...) unsigned name##version(__VA_ARGS__);
#pragma GCC visibility push(default)
#ifndef CUDA_VERSION
CUDA_LIBRARY_FUNCTIONS(SIMULATED_DECLARE)
CUDA_PROGRAM_FUNCTIONS(SIMULATED_DECLARE)
CUDA_RUNTIME_FUNCTIONS(SIMULATED_DECLARE)
#endif

// For the library; see struct cuda_driver.
bool simulated_is_host_accessible(void);
void simulated_advance(void);
int simulated_device_limit(void);

// For the runtime.

// Writes a line to standard error, with the prefix of the fake GPUs.
__attribute__((format(printf, 1, 2))) void simulated_log(const char *format, ...);

// Ends the process with status 1.
_Noreturn void simulated_exit(void);

// The device's number before CUDA_VISIBLE_DEVICES chose among them.
int simulated_physical_device(int device);
int simulated_device_of(CUcontext context);

// Of each device: as much as the host has.
size_t simulated_memory_bytes(void);

// Zeroed for memory that the driver does not know.
struct region simulated_region_at(const void *address);

// Blocks where CUDA does: for a copy to pageable memory or within the host, and with `waits` for anything but work on
// device memory alone.
unsigned simulated_copy(struct copy copy, CUstream stream, bool waits);

// Frees device memory when the stream gets there.
unsigned simulated_free_on_stream(void *start, CUstream stream);

unsigned simulated_elapsed_time(float *milliseconds, CUevent start, CUevent end);

// For the tests.

// Makes this thread's call number `calls` from now fail, and returns how many were left of the last such count.
int simulated_fail_call(int calls);

// As after a kernel's fault: streams stand still, and every call fails.
void simulated_crash(void);

// Streams, events, allocations and registrations.
int simulated_live_objects(void);
#pragma GCC visibility pop

#define SIMULATED_TRY(call)                    \
  do {                                         \
    unsigned error_ = (call);                  \
    if (error_ != CUDA_SUCCESS) return error_; \
  } while (0)
