// The state that all parts of the simulated driver share: its settings, its lock and each thread's current context.
// Threads: any.
#pragma once
#include <pthread.h>

#include "fake_gpus/driver/simulated.h"

// Constant once the driver is loaded.
extern struct simulation {
  int devices;
  bool serves_runtime;  // TUTTI_FAKE_GPUS is set
  bool is_strict, has_one_queue;
  uint64_t queue_depth;
} simulation;

// Guards every table and queue of the driver. It is never held during a copy or a host function.
extern pthread_mutex_t simulated_mutex;

_Noreturn void simulated_abort(const char *cause);
void simulated_count_objects(int change);
bool simulated_has_crashed(void);

// From here on the thread runs host functions, and may not call the driver.
void simulated_forbid_calls(void);

// One of these starts each call. The second also wants a current context.
unsigned simulated_begin(void);
unsigned simulated_begin_in_context(void);

CUcontext simulated_context(void);
CUcontext simulated_context_of(int device);

// Whether this thread's capture mode lets it query events during a capture.
bool simulated_is_relaxed(void);
