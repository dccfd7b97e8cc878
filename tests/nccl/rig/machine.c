// What NCCL asks of a node besides CUDA: NVML's list of GPUs, and a network plugin that has a NIC for each and moves
// nothing. It is built under NVML's name. The links between the devices come from NCCL_TOPO_FILE.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "nccl/rig/rig.h"

enum { NVML_NOT_SUPPORTED = 3 };

static const char devices[RIG_DEVICES];

static int store(int *out, int value) {
  *out = value;
  return 0;
}

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(void) { return "the rig does not support this"; }
int nvmlDeviceGetCount_v2(int *out) { return store(out, RIG_DEVICES); }
int nvmlDeviceGetIndex(const char *device, int *out) { return store(out, (int)(device - devices)); }
int nvmlDeviceGetNvLinkState(void) { return NVML_NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo(void) { return NVML_NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkCapability(void) { return NVML_NOT_SUPPORTED; }
int nvmlDeviceGetFieldValues(void) { return NVML_NOT_SUPPORTED; }

int nvmlDeviceGetHandleByIndex(unsigned index, const char **out) {
  *out = devices + index;
  return 0;
}

int nvmlDeviceGetHandleByPciBusId(const char *bus_id, const char **out) {
  return nvmlDeviceGetHandleByIndex((unsigned)strtol(strchr(bus_id, ':') + 1, NULL, 16) - RIG_FIRST_BUS, out);
}

int nvmlDeviceGetCudaComputeCapability(const char *device, int *major, int *minor) {
  (void)device;
  *major = 9;
  return store(minor, 0);
}

int nvmlDeviceGetP2PStatus(const char *from, const char *to, int capability, int *out) {
  (void)from, (void)to, (void)capability;
  return store(out, 0);
}

struct nic {
  const char *name, *pci_path;
  uint64_t guid;
  int pointer_kinds, megabits, port;
  float latency;
  int most_connections, most_receives;
};

static int succeed(void) { return 0; }

static int describe_nic(int index, struct nic *out) {
  static const char *const names[RIG_DEVICES] = {"nic0", "nic1", "nic2", "nic3", "nic4", "nic5", "nic6", "nic7"};
  *out = (struct nic){names[index], NULL, (uint64_t)index + 1, 3, 400000, 1, 0, 1 << 16, 8};
  return 0;
}

static int accept_connection(const void *listener, const void **out) {
  *out = listener;
  return 0;
}

static int open_connection(int index, void *address, const void **out) {
  (void)address;
  return accept_connection(devices + index, out);
}

static int register_memory(void *connection, void *start, int bytes, int kind, const void **out) {
  (void)start, (void)bytes, (void)kind;
  return accept_connection(connection, out);
}

// In the order of ncclNet_v6_t. Nothing is ever sent, received, flushed or tested.
#define ENTRY(function) (rig_function *)(function)
const struct {
  const char *name;
  rig_function *functions[16];
} ncclNetPlugin_v6 = {"rig",
                      {ENTRY(succeed), ENTRY(nvmlDeviceGetCount_v2), ENTRY(describe_nic), ENTRY(open_connection),
                       ENTRY(open_connection), ENTRY(accept_connection), ENTRY(register_memory), NULL, ENTRY(succeed),
                       abort, abort, abort, abort, ENTRY(succeed), ENTRY(succeed), ENTRY(succeed)}};
