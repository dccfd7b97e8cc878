// Devices, contexts and errors.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "simulated.h"

enum { DEVICES = 2, DEEPEST_STACK = 8, START_UP_US = 25000 };

static struct CUctx_st { atomic_bool is_active; } contexts[DEVICES];

static atomic_bool is_initialized, has_crashed;
static atomic_int live_objects;
static _Thread_local struct {
  CUcontext stack[DEEPEST_STACK];
  int depth, calls_to_failure;
  unsigned capture_mode;
} thread;

int simulated_setting(const char *name, int fallback) {
  const char *value = getenv(name);
  return value != NULL ? atoi(value) : fallback;
}

_Noreturn void simulated_abort(const char *cause) {
  fprintf(stderr, "simulated CUDA: %s\n", cause);
  abort();
}

int simulated_fail_call(int calls) {
  int left = thread.calls_to_failure;
  thread.calls_to_failure = calls;
  return left;
}

void simulated_crash(void) { has_crashed = true; }
bool simulated_has_crashed(void) { return has_crashed; }
int simulated_live_objects(void) { return live_objects; }
void simulated_count_objects(int change) { live_objects += change; }
CUcontext simulated_context(void) { return thread.depth > 0 ? thread.stack[thread.depth - 1] : NULL; }
bool simulated_is_relaxed(void) { return thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED; }

unsigned simulated_begin(void) {
  if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
  return thread.calls_to_failure > 0 && --thread.calls_to_failure == 0 ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

unsigned simulated_begin_in_context(void) {
  SIMULATED_TRY(simulated_begin());
  return simulated_context() == NULL ? CUDA_ERROR_INVALID_CONTEXT
         : has_crashed               ? CUDA_ERROR_ILLEGAL_ADDRESS
                                     : CUDA_SUCCESS;
}

unsigned cuDriverGetVersion(int *version) {
  *version = simulated_setting("SIMULATED_CUDA_VERSION", 12040);
  return *version > 0 ? CUDA_SUCCESS : CUDA_ERROR_STUB_LIBRARY;
}

// The real one takes longer still, and the library counts on that.
unsigned cuInit(unsigned flags) {
  (void)flags;
  SIMULATED_TRY(cuDriverGetVersion(&(int){0}));
  if (!is_initialized) usleep(START_UP_US);
  is_initialized = true;
  return CUDA_SUCCESS;
}

unsigned cuGetErrorName(unsigned error, const char **name) {
#define NAME_ERROR(constant, value) {value, #constant},
  static const struct {
    unsigned value;
    const char *name;
  } constants[] = {CUDA_CONSTANTS(NAME_ERROR)};
  *name = NULL;
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
    if (constants[i].value == error && strncmp(constants[i].name, "CUDA_", strlen("CUDA_")) == 0)
      *name = constants[i].name;
  }
  return *name != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuGetErrorString(unsigned error, const char **text) {
  *text = error == CUDA_SUCCESS ? "no error" : "a simulated failure";
  return CUDA_SUCCESS;
}

unsigned cuDeviceGetCount(int *count) {
  *count = DEVICES;
  return simulated_begin();
}

unsigned cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < DEVICES ? simulated_begin() : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuDeviceGetName(char *name, int bytes, int device) {
  snprintf(name, (size_t)bytes, "simulated GPU %d", device);
  return simulated_begin();
}

unsigned cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
  SIMULATED_TRY(cuDeviceGet(&device, device));
  *context = &contexts[device];
  contexts[device].is_active = true;
  return CUDA_SUCCESS;
}

unsigned cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  SIMULATED_TRY(cuDeviceGet(&device, device));
  *flags = 0;
  *is_active = contexts[device].is_active;
  return CUDA_SUCCESS;
}

unsigned cuCtxGetCurrent(CUcontext *context) {
  *context = simulated_context();
  return is_initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

unsigned cuCtxGetDevice(int *device) {
  SIMULATED_TRY(simulated_begin_in_context());
  *device = (int)(simulated_context() - contexts);
  return CUDA_SUCCESS;
}

unsigned cuCtxPushCurrent_v2(CUcontext context) {
  SIMULATED_TRY(simulated_begin());
  if (context == NULL) return CUDA_ERROR_INVALID_CONTEXT;
  if (thread.depth == DEEPEST_STACK) simulated_abort("contexts are pushed and not popped");
  thread.stack[thread.depth++] = context;
  return CUDA_SUCCESS;
}

unsigned cuCtxPopCurrent_v2(CUcontext *context) {
  if (thread.depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *context = thread.stack[--thread.depth];
  return CUDA_SUCCESS;
}

unsigned cuCtxSetCurrent(CUcontext context) {
  cuCtxPopCurrent_v2(&(CUcontext){NULL});
  return context != NULL ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

unsigned cuThreadExchangeStreamCaptureMode(unsigned *mode) {
  unsigned old = thread.capture_mode;
  thread.capture_mode = *mode;
  *mode = old;
  return CUDA_SUCCESS;
}
