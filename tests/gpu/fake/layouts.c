// Compares the stand-in's structures and attribute numbers with the toolkit's, which it needs.
#if __has_include(<cuda_runtime_api.h>)
#define WITH_TOOLKIT
#include "program.h"

#if CUDART_VERSION < 13000
#define RUNTIME_MAJOR 12
#else
#define RUNTIME_MAJOR 13
#endif
#include "../../../fake_gpus/runtime/layouts.h"

#define SAME_PLACE(type, name, ...) \
  _Static_assert(offsetof(struct device_properties, name) == offsetof(struct cudaDeviceProp, name), #name);
#define SAME_PLACE_IN_12(...) IN_12(SAME_PLACE, __VA_ARGS__)
DEVICE_PROPERTIES(SAME_PLACE, SAME_PLACE_IN_12, SAME_PLACE)
_Static_assert(sizeof(struct device_properties) == sizeof(struct cudaDeviceProp), "cudaDeviceProp");
_Static_assert(sizeof(struct pointer_attributes) == sizeof(struct cudaPointerAttributes), "cudaPointerAttributes");

static int attribute(enum cudaDeviceAttr which) {
  int value;
  OK(cudaDeviceGetAttribute(&value, which, 1));
  return value;
}

int main(void) {
  struct cudaDeviceProp first, second;
  char bus[16];
  int device;
  OK(cudaGetDeviceProperties(&first, 0) || cudaGetDeviceProperties(&second, 1));
  CHECK(strcmp(second.name, "Tutti fake GPU") == 0 && second.totalGlobalMem > 0);
  CHECK(memcmp(&first.uuid, &second.uuid, sizeof first.uuid) != 0 && first.pciBusID != second.pciBusID);
  CHECK(second.major == 9 && attribute(cudaDevAttrComputeCapabilityMajor) == 9);
  CHECK(second.warpSize == 32 && attribute(cudaDevAttrWarpSize) == 32);
  CHECK(second.maxGridSize[2] == 65535 && attribute(cudaDevAttrMaxGridDimZ) == 65535);
  CHECK(second.hostRegisterSupported == 1 && attribute(cudaDevAttrHostRegisterSupported) == 1);
  CHECK(second.pciBusID == attribute(cudaDevAttrPciBusId));
  OK(cudaDeviceGetPCIBusId(bus, sizeof bus, 1) || cudaDeviceGetByPCIBusId(&device, bus));
  CHECK(device == 1);
}
#else
int main(void) { return 1; }
#endif
