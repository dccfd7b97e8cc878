// Devices, contexts and errors.
#include "fake_gpus/driver/contexts.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

enum { DEEPEST_STACK = 32, START_UP_US = 25000 };

struct simulation simulation;
pthread_mutex_t simulated_mutex = PTHREAD_MUTEX_INITIALIZER;

static struct CUctx_st { atomic_bool is_active; } contexts[MAX_FAKE_GPUS];
static int visible_count, visible_devices[MAX_FAKE_GPUS];

static atomic_bool is_initialized, has_crashed;
static atomic_int live_objects;
static _Thread_local struct {
  CUcontext stack[DEEPEST_STACK];
  int depth, calls_to_failure;
  unsigned capture_mode;
  bool is_forbidden;
} thread;

static int read_number(const char *name, int fallback) {
  const char *value = getenv(name);
  return value != NULL && *value != '\0' ? atoi(value) : fallback;
}

__attribute__((constructor)) static void read_settings(void) {
  int devices = read_number("TUTTI_FAKE_GPUS", 0);
  bool serves_runtime = devices >= 1 && devices <= MAX_FAKE_GPUS;
  simulation = (struct simulation){
      .devices = serves_runtime ? devices : 2,
      .serves_runtime = serves_runtime,
      .is_strict = !serves_runtime || read_number("TUTTI_FAKE_GPUS_STRICT", 0) != 0,
      .has_one_queue = read_number("SIMULATED_CUDA_ONE_QUEUE", 0) != 0,
      // A real queue of 1024 entries holds that many collectives, and each of Tutti's takes several commands.
      .queue_depth = (uint64_t)read_number("SIMULATED_CUDA_DEPTH", serves_runtime ? 1 << 16 : 1024),
  };
  is_initialized = serves_runtime;
}

void simulated_log(const char *format, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fprintf(stderr, "tutti: fake GPUs: %s[%d]: %s\n", program_invocation_short_name, getpid(), text);
}

// Exit handlers would wait for streams and for other ranks.
_Noreturn void simulated_exit(void) {
  fflush(stdout);
  _exit(EXIT_FAILURE);
}

_Noreturn void simulated_abort(const char *cause) {
  simulated_log("%s", cause);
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
void simulated_forbid_calls(void) { thread.is_forbidden = true; }
bool simulated_is_relaxed(void) { return thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED; }
bool simulated_is_host_accessible(void) { return !simulation.is_strict; }
CUcontext simulated_context_of(int device) { return &contexts[device]; }
int simulated_device_of(CUcontext context) { return (int)(context - contexts); }
int simulated_physical_device(int device) { return visible_devices[device]; }

CUcontext simulated_context(void) {
  return thread.depth > 0 ? thread.stack[thread.depth - 1] : simulation.serves_runtime ? contexts : NULL;
}

unsigned simulated_begin(void) {
  if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
  if (thread.is_forbidden) return CUDA_ERROR_NOT_PERMITTED;
  return thread.calls_to_failure > 0 && --thread.calls_to_failure == 0 ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

unsigned simulated_begin_in_context(void) {
  SIMULATED_TRY(simulated_begin());
  return simulated_context() == NULL ? CUDA_ERROR_INVALID_CONTEXT
         : has_crashed               ? CUDA_ERROR_ILLEGAL_ADDRESS
                                     : CUDA_SUCCESS;
}

unsigned cuDriverGetVersion(int *version) {
  *version = read_number("SIMULATED_CUDA_VERSION", simulation.serves_runtime ? 13000 : 12040);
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

// NVIDIA's runtime finds all its functions through this one, and runs on no driver but NVIDIA's.
__attribute__((visibility("default"))) unsigned cuGetProcAddress_v2(const char *name, void **function);

unsigned cuGetProcAddress_v2(const char *name, void **function) {
  static atomic_flag has_explained = ATOMIC_FLAG_INIT;
  Dl_info caller = {0};
  (void)name;
  *function = NULL;
  if (!atomic_flag_test_and_set(&has_explained) && dladdr(__builtin_return_address(0), &caller) != 0) {
    simulated_log("%s holds a static CUDA runtime or loads the driver itself, and so needs NVIDIA's driver. Relink it "
                  "with -cudart shared; NVCC_APPEND_FLAGS=\"-cudart shared\" does that with no edit",
                  caller.dli_fname);
    // A program that does not check its launches would pass. A library's users check, and may not need it.
    Dl_info program = {0};
    dladdr((void *)getauxval(AT_PHDR), &program);  // NOLINT(performance-no-int-to-ptr)
    if (program.dli_fbase == caller.dli_fbase) simulated_exit();
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

unsigned cuGetErrorName(unsigned error, const char **name) {
#define NAME_ERROR(constant, value) {value, #constant},
  static const struct {
    unsigned value;
    const char *name;
  } constants[] = {CUDA_CONSTANTS(NAME_ERROR) CUDA_RUNTIME_CONSTANTS(NAME_ERROR)};
  *name = NULL;
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
    if (constants[i].value == error && strncmp(constants[i].name, "CUDA_", strlen("CUDA_")) == 0)
      *name = constants[i].name;
  }
  return *name != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuGetErrorString(unsigned error, const char **text) {
  *text = error == CUDA_SUCCESS                ? "no error"
          : error == CUDA_ERROR_INVALID_VALUE  ? "an argument is invalid"
          : error == CUDA_ERROR_OUT_OF_MEMORY  ? "the fake GPU is out of memory"
          : error == CUDA_ERROR_INVALID_HANDLE ? "a stream or event is invalid, or belongs to another device"
                                               : "a simulated failure";
  return CUDA_SUCCESS;
}

// At the first use, since programs set the variable themselves. As in CUDA, the list ends at a bad entry.
static void find_visible_devices(void) {
  const char *list = simulation.serves_runtime ? getenv("CUDA_VISIBLE_DEVICES") : NULL;
  for (const char *entry = list; visible_count < simulation.devices;) {
    char *end = NULL;
    long device = list != NULL ? strtol(entry, &end, 10) : visible_count;
    if (device < 0 || device >= simulation.devices || (list != NULL && end == entry)) break;
    visible_devices[visible_count++] = (int)device;
    if (list != NULL) entry = *end == ',' ? end + 1 : "";
  }
  if (visible_count == 0) simulated_log("CUDA_VISIBLE_DEVICES=%s hides all %d devices", list, simulation.devices);
}

unsigned cuDeviceGetCount(int *count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_visible_devices);
  *count = visible_count;
  return simulated_begin();
}

int simulated_device_limit(void) {
  int count = INT_MAX;
  if (simulation.serves_runtime) cuDeviceGetCount(&count);
  return count;
}

unsigned cuDeviceGet(int *device, int ordinal) {
  int count;
  SIMULATED_TRY(cuDeviceGetCount(&count));
  *device = ordinal;
  return count == 0 ? CUDA_ERROR_NO_DEVICE : ordinal >= 0 && ordinal < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

unsigned cuDeviceGetName(char *name, int bytes, int device) {
  snprintf(name, (size_t)bytes, "Tutti fake GPU");
  return cuDeviceGet(&device, device);
}

// The runtime has the other attributes.
unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
  if (attribute != CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) return CUDA_ERROR_NOT_SUPPORTED;
  *value = read_number("SIMULATED_CUDA_PAGEABLE", 0);
  return cuDeviceGet(&device, device);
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
  *device = simulated_device_of(simulated_context());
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
