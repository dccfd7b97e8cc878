// Devices and their properties.
#include <stdatomic.h>
#include <stdio.h>

#include "base/arithmetic.h"
#include "fake_gpus/runtime/layouts.h"
#include "fake_gpus/runtime/runtime.h"

enum { ERROR_PEER_ACCESS_ALREADY_ENABLED = 704, ERROR_PEER_ACCESS_NOT_ENABLED = 705 };
enum { FIRST_BLOCK_DIMENSION = 2, FIRST_GRID_DIMENSION = 5, PCI_BUS_ATTRIBUTE = 33, ATTRIBUTES = 160 };
enum { DEVICE_MAP_HOST = 8, DEVICE_FLAGS = 0xff };

#define ATTRIBUTE_VALUE(type, name, attribute, value) [attribute] = (value),
#define NOTHING(...)
static const int attributes[ATTRIBUTES] = {[FIRST_BLOCK_DIMENSION] = 1024,
                                           1024,
                                           64,
                                           [FIRST_GRID_DIMENSION] = INT_MAX,
                                           65535,
                                           65535,
                                           DEVICE_PROPERTIES(ATTRIBUTE_VALUE, ATTRIBUTE_VALUE, NOTHING)};

static struct device {
  atomic_uint flags;
  atomic_bool reaches[MAX_FAKE_GPUS];  // peer access, which is only recorded: every copy between devices works
} devices[MAX_FAKE_GPUS];

static struct device *current_device(void) {
  int device = 0;
  cuCtxGetDevice(&device);
  return &devices[device];
}

static int bus_of(int device) { return 1 + simulated_physical_device(device); }

EXPORT unsigned cudaRuntimeGetVersion(int *version) {
  return runtime_end(GIVE(version, RUNTIME_MAJOR == 12 ? 12090 : 13000));
}

EXPORT unsigned cudaDriverGetVersion(int *version) {
  return runtime_end(UNLESS_NULL(version, cuDriverGetVersion(version)));
}

EXPORT unsigned cudaGetDeviceCount(int *count) {
  unsigned error = UNLESS_NULL(count, (*count = 0, runtime_begin()));
  return runtime_end(error != CUDA_SUCCESS ? error : cuDeviceGetCount(count));
}

static unsigned set_device(int device) {
  CUcontext context;
  SIMULATED_TRY(cuDevicePrimaryCtxRetain(&context, device));
  return cuCtxSetCurrent(context);
}

static unsigned set_flags(unsigned flags) {
  if (flags > DEVICE_FLAGS) return CUDA_ERROR_INVALID_VALUE;
  current_device()->flags = flags;
  return CUDA_SUCCESS;
}

static unsigned reset_device(void) {
  struct device *device = current_device();
  for (int peer = 0; peer < MAX_FAKE_GPUS; peer++) device->reaches[peer] = false;
  return cuDevicePrimaryCtxReset_v2((int)(device - devices));
}

RUNTIME_API(cudaSetDevice, set_device(device), int device)
RUNTIME_API(cudaGetDevice, UNLESS_NULL(device, cuCtxGetDevice(device)), int *device)
RUNTIME_API(cudaInitDevice, cuDevicePrimaryCtxRetain(&(CUcontext){NULL}, device), int device)
RUNTIME_API(cudaDeviceSynchronize, cuCtxSynchronize(), void)
RUNTIME_API(cudaThreadSynchronize, cuCtxSynchronize(), void)
RUNTIME_API(cudaDeviceReset, reset_device(), void)
RUNTIME_API(cudaThreadExit, reset_device(), void)
RUNTIME_API(cudaGetDeviceFlags, GIVE(flags, current_device()->flags | DEVICE_MAP_HOST), unsigned *flags)
RUNTIME_API(cudaSetDeviceFlags, set_flags(flags), unsigned flags)

#define SET_FIELD(type, name, attribute, value) out->name = (type)attributes[attribute];
#define SET_REMOVED(...) IN_12(SET_FIELD, __VA_ARGS__)

static unsigned describe_device(struct device_properties *out, int device) {
  SIMULATED_TRY(check_device(device));
  memset(out, 0, sizeof *out);
  DEVICE_PROPERTIES(SET_FIELD, SET_REMOVED, NOTHING)
  memcpy(out->maxThreadsDim, &attributes[FIRST_BLOCK_DIMENSION], sizeof out->maxThreadsDim);
  memcpy(out->maxGridSize, &attributes[FIRST_GRID_DIMENSION], sizeof out->maxGridSize);
  out->totalGlobalMem = simulated_memory_bytes();
  out->pciBusID = bus_of(device);
  snprintf(out->uuid, sizeof out->uuid, "tutti-fake-%04d", simulated_physical_device(device));
  return cuDeviceGetName(out->name, sizeof out->name, device);
}

static unsigned get_properties(struct device_properties *out, int device, size_t bytes) {
  struct device_properties whole;
  SIMULATED_TRY(describe_device(&whole, device));
  memcpy(out, &whole, bytes);
  return CUDA_SUCCESS;
}

static unsigned get_attribute(int *value, unsigned attribute, int device) {
  SIMULATED_TRY(check_device(device));
  if (attribute == 0 || attribute >= ATTRIBUTES) return CUDA_ERROR_INVALID_VALUE;
  return GIVE(value, attribute == PCI_BUS_ATTRIBUTE ? bus_of(device) : attributes[attribute]);
}

static unsigned get_bus_id(char *text, int bytes, int device) {
  SIMULATED_TRY(check_device(device));
  int length = bytes > 0 ? snprintf(text, (size_t)bytes, "0000:%02X:00.0", bus_of(device)) : 0;
  return length < bytes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static unsigned find_by_bus_id(int *device, const char *text) {
  unsigned bus;
  if (text == NULL || (sscanf(text, "%*x:%x:%*x", &bus) != 1 && sscanf(text, "%x:%*x", &bus) != 1))
    return CUDA_ERROR_INVALID_VALUE;
  for (int candidate = 0;; candidate++) {
    SIMULATED_TRY(check_device(candidate));
    if (bus_of(candidate) == (int)bus) return GIVE(device, candidate);
  }
}

#if RUNTIME_MAJOR == 12
RUNTIME_API(cudaGetDeviceProperties_v2, UNLESS_NULL(out, get_properties(out, device, sizeof *out)),
            struct device_properties *out, int device)

// Under its old name it fills CUDA 11's structure, which ends earlier.
#define PLAIN_NAME_BYTES offsetof(struct device_properties, hostRegisterSupported)
#else
#define PLAIN_NAME_BYTES sizeof(struct device_properties)
#endif
RUNTIME_API(cudaGetDeviceProperties, UNLESS_NULL(out, get_properties(out, device, PLAIN_NAME_BYTES)),
            struct device_properties *out, int device)
RUNTIME_API(cudaDeviceGetAttribute, get_attribute(value, attribute, device), int *value, unsigned attribute, int device)
RUNTIME_API(cudaDeviceGetPCIBusId, UNLESS_NULL(text, get_bus_id(text, bytes, device)), char *text, int bytes,
            int device)
RUNTIME_API(cudaDeviceGetByPCIBusId, find_by_bus_id(device, text), int *device, const char *text)

static unsigned can_access_peer(int *can_access, int device, int peer) {
  SIMULATED_TRY(check_device(device));
  SIMULATED_TRY(check_device(peer));
  return GIVE(can_access, device != peer);
}

static unsigned set_peer_access(int peer, bool is_enabled) {
  SIMULATED_TRY(check_device(peer));
  if (current_device() == &devices[peer]) return CUDA_ERROR_INVALID_DEVICE;
  if (atomic_exchange(&current_device()->reaches[peer], is_enabled) != is_enabled) return CUDA_SUCCESS;
  return is_enabled ? ERROR_PEER_ACCESS_ALREADY_ENABLED : ERROR_PEER_ACCESS_NOT_ENABLED;
}

RUNTIME_API(cudaDeviceCanAccessPeer, can_access_peer(can_access, device, peer), int *can_access, int device, int peer)
RUNTIME_API(cudaDeviceEnablePeerAccess, (flags == 0 ? set_peer_access(peer, true) : CUDA_ERROR_INVALID_VALUE), int peer,
            unsigned flags)
RUNTIME_API(cudaDeviceDisablePeerAccess, set_peer_access(peer, false), int peer)
