#include "cuda/driver.h"

#include <link.h>
#include <stdio.h>

#include "base/lock.h"

// The first with stream memory operations that need no option of the kernel module.
enum { OLDEST_VERSION = 11070 };

struct cuda_driver cuda_driver;

struct search {
  unsigned long long loads_searched, loads;
  bool is_found;
};

static bool is_named(const struct dl_phdr_info *object, const char *prefix) {
  const char *slash = strrchr(object->dlpi_name, '/');
  return strncmp(slash != NULL ? slash + 1 : object->dlpi_name, prefix, strlen(prefix)) == 0;
}

static int is_runtime(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  return is_named(object, "libcudart");
}

bool cuda_runtime_is_loaded(void) { return dl_iterate_phdr(is_runtime, NULL) != 0; }

static int look_at_object(struct dl_phdr_info *object, size_t size, void *context) {
  (void)size;
  struct search *search = context;
  search->loads = object->dlpi_adds;
  search->is_found = is_named(object, "libcuda.so");
  return search->is_found || search->loads == search->loads_searched;
}

// dlopen alone would search the disk each time, even with RTLD_NOLOAD.
static void *find_loaded_driver(void) {
  static _Atomic unsigned long long loads_searched;
  struct search search = {.loads_searched = atomic_load_explicit(&loads_searched, memory_order_relaxed)};
  dl_iterate_phdr(look_at_object, &search);
  void *library = search.is_found ? dlopen(CUDA_LIBRARY, RTLD_NOW | RTLD_NOLOAD) : NULL;
  if (library == NULL) atomic_store_explicit(&loads_searched, search.loads, memory_order_relaxed);
  return library;
}

static void bind_simulation(void *library, struct cuda_driver *out) {
  const char *missing = NULL;
  bool (*is_host_accessible)(void);
  cuda_bind_symbol(library, "simulated_is_host_accessible", (void *)&is_host_accessible, &missing);
  cuda_bind_symbol(library, "simulated_advance", (void *)&out->advance_streams, &missing);
  cuda_bind_symbol(library, "simulated_device_limit", (void *)&out->count_devices, &missing);
  out->is_host_accessible = missing == NULL && is_host_accessible();
}

static void examine(void *library, struct cuda_driver *out) {
  bind_simulation(library, out);
  const char *missing = cuda_bind(library, &out->functions);
  int version = 0;
  bool answers = out->functions.cuDriverGetVersion != NULL && out->functions.cuPointerGetAttributes != NULL &&
                 out->functions.cuDriverGetVersion(&version) == CUDA_SUCCESS && version > 0;
  int major = version / 1000, minor = version % 1000 / 10;
  enum cuda_mode mode = !answers                                      ? CUDA_MODE_STUB
                        : missing != NULL || version < OLDEST_VERSION ? CUDA_MODE_OLD
                                                                      : CUDA_MODE_USABLE;
  char *text = out->description;
  size_t bytes = sizeof out->description;
  if (mode == CUDA_MODE_STUB) {
    snprintf(text, bytes, "host mode, since " CUDA_LIBRARY " is a stub and no driver");
  } else if (mode == CUDA_MODE_USABLE) {
    snprintf(text, bytes, "driver for CUDA %d.%d%s", major, minor,
             out->advance_streams != NULL ? ", simulated by Tutti: the GPUs are fake" : "");
  } else {
    snprintf(text, bytes, "host mode, since the driver for CUDA %d.%d is too old: it needs %s", major, minor,
             version < OLDEST_VERSION ? "CUDA 11.7" : missing);
  }
  atomic_init(&out->mode, mode);
}

__attribute__((noinline)) enum cuda_mode cuda_search(int64_t now_ns) {
  void *library = NULL;
  if (atomic_load_explicit(&cuda_driver.mode, memory_order_relaxed) == CUDA_MODE_ABSENT) library = find_loaded_driver();
  if (library != NULL) {
    struct cuda_driver found;
    examine(library, &found);
    lock_take(LOCK_CUDA);
    if (atomic_load_explicit(&cuda_driver.mode, memory_order_relaxed) == CUDA_MODE_ABSENT) {
      cuda_driver.functions = found.functions;
      cuda_driver.is_host_accessible = found.is_host_accessible;
      cuda_driver.count_devices = found.count_devices;
      cuda_driver.advance_streams = found.advance_streams;
      memcpy(cuda_driver.description, found.description, sizeof found.description);
      atomic_store_explicit(&cuda_driver.mode, found.mode, memory_order_release);
    }
    lock_drop(LOCK_CUDA);
  }
  atomic_store_explicit(&cuda_driver.last_search_ns, now_ns, memory_order_release);
  return atomic_load_explicit(&cuda_driver.mode, memory_order_acquire);
}

const char *cuda_describe(void) {
  return cuda_search(0) == CUDA_MODE_ABSENT ? "host mode, since the program has not loaded " CUDA_LIBRARY
                                            : cuda_driver.description;
}

void cuda_describe_error(struct site site, const char *function, unsigned error) {
  const char *name = NULL, *text = NULL;
  if (cuda_driver.functions.cuGetErrorName != NULL) cuda_driver.functions.cuGetErrorName(error, &name);
  if (cuda_driver.functions.cuGetErrorString != NULL) cuda_driver.functions.cuGetErrorString(error, &text);
  status_describe(site, 0, "%s failed with CUDA error %u, %s: %s", function, error, name != NULL ? name : "unknown",
                  text != NULL ? text : "the driver has no text for it");
}

CUcontext cuda_current_context(void) {
  CUcontext context = NULL;
  return cuda_mode() == CUDA_MODE_USABLE && cuda_driver.functions.cuCtxGetCurrent(&context) == CUDA_SUCCESS ? context
                                                                                                            : NULL;
}

// A thread that has chosen a device has its context, so one that has none is on device 0.
CUcontext cuda_allocation_context(void) {
  const struct cuda_functions *cuda = &cuda_driver.functions;
  CUcontext context = cuda_current_context();
  int devices = 0, is_active = 0;
  if (context != NULL || cuda_mode() != CUDA_MODE_USABLE || cuda->cuDeviceGetCount(&devices) != CUDA_SUCCESS)
    return context;
  for (int device = 0; device < devices && !is_active; device++)
    cuda->cuDevicePrimaryCtxGetState(device, &(unsigned){0}, &is_active);
  return is_active && cuda->cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS ? context : NULL;
}

enum status cuda_refuse_capture(CUstream stream) {
  unsigned capture;
  TRY(CUDA(cuStreamIsCapturing, stream, &capture));
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE) return STATUS_OK;
  return FAIL(STATUS_USAGE, "the stream is being captured, and Tutti's calls cannot be part of a CUDA graph");
}

enum status cuda_enter(struct context_scope *scope, CUcontext context) {
  if (scope->context == context) return STATUS_OK;
  cuda_leave(scope);
  TRY(CUDA(cuCtxPushCurrent, context));
  *scope = (struct context_scope){context, CU_STREAM_CAPTURE_MODE_RELAXED};
  cuda_driver.functions.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
  return STATUS_OK;
}

void cuda_leave(struct context_scope *scope) {
  if (scope->context == NULL) return;
  cuda_driver.functions.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
  cuda_driver.functions.cuCtxPopCurrent(&scope->context);
  scope->context = NULL;
}
