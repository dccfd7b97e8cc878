// Mocks of the CUDA functions that NCCL calls, for devices like the H100. Memory is the host's and is never freed, and
// a stream's work is done at once. A mock declares only the leading parameters that it uses.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "nccl/rig/rig.h"

#define RUNTIME_MAJOR 12
#include "fake_gpus/runtime/layouts.h"

enum { GRANULE_BYTES = 2 << 20, LARGEST_COPY = 256 << 10, MOST_PINNED = 1 << 16, VERSION = 12080 };

static _Thread_local int current_device;

static struct {
  _Atomic(void *) start;
  size_t bytes;
} pinned[MOST_PINNED];
static atomic_int pinned_count;

static int succeed(void) { return 0; }
static int refuse(void) { return RIG_NOT_SUPPORTED; }
static const char *error_text(void) { return "the rig does not support this"; }

static int store(int *out, int value) {
  *out = value;
  return 0;
}

int rig_set_device(int device) { return store(&current_device, device); }
static int get_device(int *out) { return store(out, current_device); }
static int count_devices(int *out) { return store(out, RIG_DEVICES); }
static int get_version(int *out) { return store(out, VERSION); }
static int store_one(int *out) { return store(out, 1); }

static int get_error_text(int error, const char **out) {
  (void)error;
  *out = error_text();
  return 0;
}

static int get_bus_id(char *out, int bytes, int device) {
  snprintf(out, (size_t)bytes, "0000:%02x:00.0", RIG_FIRST_BUS + device);
  return 0;
}

static int get_uuid(char *out, int device) {
  memset(out, 0, 16);
  snprintf(out, 16, "%d%s", device, getenv("NCCL_HOSTID"));
  return 0;
}

static int get_attribute(int *out, int attribute) {
  enum { PROCESSORS = 16, VIRTUAL_MEMORY = 102, RDMA_WITH_VIRTUAL_MEMORY = 110, RDMA = 116, MULTICAST = 132 };
#define CASE(type, name, number, value) \
  if (attribute == (number)) return store(out, (value));
#define NO_CASE(...)
  if (attribute == PROCESSORS) return store(out, 132);
  DEVICE_PROPERTIES(CASE, CASE, NO_CASE)
  return store(out, attribute == VIRTUAL_MEMORY || attribute == RDMA_WITH_VIRTUAL_MEMORY || attribute == RDMA ||
                        attribute == MULTICAST);
}

static int get_properties(struct device_properties *out, int device) {
#define INITIALIZE(type, name, number, value) .name = (value),
  *out = (struct device_properties){.name = "H100 of the rig",
                                    .totalGlobalMem = (size_t)80 << 30,
                                    .pciBusID = RIG_FIRST_BUS + device,
                                    DEVICE_PROPERTIES(INITIALIZE, INITIALIZE, NO_CASE)};
  out->multiProcessorCount = 132;
  return get_uuid(out->uuid, device);
}

static int allocate(void **out, size_t bytes) {
  char *start =
      mmap(NULL, bytes + GRANULE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) rig_fail("cannot map %zu bytes", bytes);
  *out = start + -(uintptr_t)start % GRANULE_BYTES;
  return 0;
}

static int allocate_pinned(void **out, size_t bytes) {
  int index = pinned_count++;
  if (index >= MOST_PINNED) rig_fail("too many allocations");
  allocate(out, bytes);
  pinned[index].bytes = bytes;
  pinned[index].start = *out;
  return 0;
}

bool rig_is_pinned(const void *start, size_t bytes) {
  for (int index = 0; start != NULL && index < pinned_count; index++) {
    if (pinned[index].start == start) return pinned[index].bytes == bytes;
  }
  return false;
}

// NCCL's own structures are small. The program's buffers are large or have no memory behind them.
static int copy(void *to, const void *from, size_t bytes) {
  if (bytes <= LARGEST_COPY) memmove(to, from, bytes);
  return 0;
}

static int same_pointer(void **out, void *pointer) {
  *out = pointer;
  return 0;
}

static int get_range(void **start, size_t *bytes, void *pointer) {
  if (start != NULL) *start = pointer;
  if (bytes != NULL) *bytes = GRANULE_BYTES;
  return 0;
}

static int get_granularity(size_t *out) {
  *out = GRANULE_BYTES;
  return 0;
}

static int new_handle(uintptr_t *out) {
  static atomic_uintptr_t latest;
  *out = atomic_fetch_add(&latest, 64) + 64;
  return 0;
}

static int export_handle(int *out) { return store(out, open("/dev/null", O_RDONLY | O_CLOEXEC)); }

static int get_capture_status(void *stream, int *status) {
  (void)stream;
  return store(status, 0);
}

static int get_stream_id(void *stream, void **out) { return same_pointer(out, stream); }

static int run_host_function(void *stream, void (*function)(void *), void *argument) {
  (void)stream;
  function(argument);
  return 0;
}

static int get_entry_point(const char *name, rig_function **out, unsigned long long flags, int *status) {
  (void)flags;
  if ((*out = rig_find_mock(name)) == NULL) *out = (rig_function *)refuse;
  return status != NULL ? store(status, 0) : 0;
}

static int get_entry_point_by_version(const char *name, rig_function **out, unsigned version, unsigned long long flags,
                                      int *status) {
  (void)version;
  return get_entry_point(name, out, flags, status);
}

// Each name has a space on both sides.
#define MOCK(function, names) \
  { (rig_function *)(function), " " names " " }
static const struct {
  rig_function *function;
  const char *names;
} mocks[] = {
    MOCK(succeed, "cudaGetLastError cudaDeviceSynchronize cudaDeviceSetLimit cudaDeviceEnablePeerAccess cudaFree "
                  "cudaFreeHost cudaFreeAsync cudaMemset cudaMemsetAsync cudaHostRegister cudaHostUnregister "
                  "cudaFuncGetAttributes cudaFuncSetAttribute cudaStreamDestroy cudaStreamSynchronize cudaStreamQuery "
                  "cudaStreamWaitEvent cudaEventRecord cudaEventQuery cudaEventSynchronize cudaEventDestroy "
                  "cudaThreadExchangeStreamCaptureMode cudaMemPoolSetAttribute cudaMemPoolDestroy cudaIpcGetMemHandle "
                  "cuCtxSetCurrent cuCtxDestroy cuMemMap cuMemUnmap cuMemSetAccess cuMemRelease cuMemAddressFree "
                  "cuMemGetAllocationPropertiesFromHandle cuMulticastAddDevice cuMulticastBindMem cuMulticastBindAddr "
                  "cuMulticastUnbind"),
    MOCK(new_handle, "cudaStreamCreateWithFlags cudaStreamCreateWithPriority cudaEventCreate cudaEventCreateWithFlags "
                     "cudaMemPoolCreate cuCtxCreate cuCtxGetCurrent cuMemCreate cuMemRetainAllocationHandle "
                     "cuMemImportFromShareableHandle cuMulticastCreate"),
    MOCK(allocate, "cudaMalloc cudaMallocAsync cudaMallocFromPoolAsync cuMemAddressReserve"),
    MOCK(allocate_pinned, "cudaHostAlloc"),
    MOCK(copy, "cudaMemcpy cudaMemcpyAsync"),
    MOCK(same_pointer, "cudaHostGetDevicePointer cudaGetFuncBySymbol"),
    MOCK(get_range, "cuMemGetAddressRange"),
    MOCK(get_granularity, "cuMemGetAllocationGranularity cuMulticastGetGranularity"),
    MOCK(export_handle, "cuMemExportToShareableHandle"),
    MOCK(rig_set_device, "cudaSetDevice"),
    MOCK(get_device, "cudaGetDevice cuCtxGetDevice"),
    MOCK(store, "cuDeviceGet"),
    MOCK(count_devices, "cudaGetDeviceCount"),
    MOCK(store_one, "cudaDeviceCanAccessPeer"),
    MOCK(get_bus_id, "cudaDeviceGetPCIBusId"),
    MOCK(get_uuid, "cuDeviceGetUuid"),
    MOCK(get_attribute, "cudaDeviceGetAttribute cuDeviceGetAttribute"),
    MOCK(get_properties, "cudaGetDeviceProperties cudaGetDeviceProperties_v2"),
    MOCK(get_version, "cudaDriverGetVersion cudaRuntimeGetVersion"),
    MOCK(error_text, "cudaGetErrorString"),
    MOCK(get_error_text, "cuGetErrorString cuGetErrorName"),
    MOCK(get_capture_status,
         "cudaStreamIsCapturing cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo_v3"),
    MOCK(get_stream_id, "cudaStreamGetId"),
    MOCK(run_host_function, "cudaLaunchHostFunc"),
    MOCK(get_entry_point, "cudaGetDriverEntryPoint"),
    MOCK(get_entry_point_by_version, "cudaGetDriverEntryPointByVersion"),
    MOCK(rig_driver_launch, "cuLaunchKernelEx"),
    MOCK(rig_runtime_launch, "cudaLaunchKernelExC"),
};

rig_function *rig_find_mock(const char *name) {
  char word[128];
  snprintf(word, sizeof word, " %s ", name);
  for (size_t i = 0; i < sizeof mocks / sizeof *mocks; i++) {
    if (strstr(mocks[i].names, word) != NULL) return mocks[i].function;
  }
  return NULL;
}
