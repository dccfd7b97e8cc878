// A CUDA driver for machines without a GPU. Its streams run on a thread of their own, in a random order and with random
// delays. Its device memory faults if the processor touches it. It aborts where the real one would crash, and it blocks
// where the real one may: in frees, and in copies of pageable memory.
//
//   SIMULATED_CUDA_VERSION=11020  what it claims to be; 0 makes it a stub
//   SIMULATED_CUDA_ONE_QUEUE=1    all streams share one queue, so a wait holds up everything enqueued after it
//   SIMULATED_CUDA_DEPTH=N        enqueueing blocks while a queue has N commands
#pragma once
#include <stdbool.h>

#include "cuda/driver_api.h"

#define SIMULATED_DECLARE(name, version, ...) unsigned name##version(__VA_ARGS__);
#pragma GCC visibility push(default)
CUDA_LIBRARY_FUNCTIONS(SIMULATED_DECLARE)
CUDA_PROGRAM_FUNCTIONS(SIMULATED_DECLARE)

// Makes this thread's call number `calls` from now fail, and returns how many were left of the last such count.
int simulated_fail_call(int calls);

// As after a kernel's fault: streams stand still, and every call fails.
void simulated_crash(void);

// Streams, events, allocations and registrations.
int simulated_live_objects(void);
#pragma GCC visibility pop

// The rest is for the simulation's own files.

#define SIMULATED_TRY(call)                    \
  do {                                         \
    unsigned error_ = (call);                  \
    if (error_ != CUDA_SUCCESS) return error_; \
  } while (0)

int simulated_setting(const char *name, int fallback);
_Noreturn void simulated_abort(const char *cause);
void simulated_count_objects(int change);
bool simulated_has_crashed(void);

// Starts each call. The second also wants a current context.
unsigned simulated_begin(void);
unsigned simulated_begin_in_context(void);
CUcontext simulated_context(void);
bool simulated_is_relaxed(void);

// Where the simulation can reach the bytes, or NULL unless they lie within one allocation or registration.
char *simulated_reach(CUdeviceptr start, size_t bytes);

void simulated_synchronize_all(void);
