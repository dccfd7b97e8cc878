// The structures that the runtime fills in for programs, in the layouts of RUNTIME_MAJOR, and what a fake GPU says of
// itself. It claims compute capability 9.0, the first with every data type of NCCL, and the limits that go with that.
#pragma once
#include <limits.h>
#include <stddef.h>

#if RUNTIME_MAJOR == 12
#define IN_12(X, ...) X(__VA_ARGS__)
#define IN_13(X, ...)
#else
#define IN_12(X, ...)
#define IN_13(X, ...) X(__VA_ARGS__)
#endif

// cudaDeviceProp, in order. FIELD(type, name, the attribute with the same value, that value) is the same on all
// devices. REMOVED is the same for an attribute whose field only CUDA 12 has. OTHER(type, name, extent) is filled in
// device by device, or is zero.
// clang-format off
#define DEVICE_PROPERTIES(FIELD, REMOVED, OTHER)              \
  OTHER(char, name, [256])                                    \
  OTHER(char, uuid, [16])                                     \
  OTHER(char, luid, [12])                                     \
  OTHER(size_t, totalGlobalMem, )                             \
  FIELD(size_t, sharedMemPerBlock, 8, 48 << 10)               \
  FIELD(int, regsPerBlock, 12, 65536)                         \
  FIELD(int, warpSize, 10, 32)                                \
  FIELD(size_t, memPitch, 11, INT_MAX)                        \
  FIELD(int, maxThreadsPerBlock, 1, 1024)                     \
  OTHER(int, maxThreadsDim, [3])                              \
  OTHER(int, maxGridSize, [3])                                \
  REMOVED(int, clockRate, 13, 1000000)                        \
  FIELD(size_t, totalConstMem, 9, 65536)                      \
  FIELD(int, major, 75, 9)                                    \
  FIELD(int, minor, 76, 0)                                    \
  FIELD(size_t, textureAlignment, 14, 512)                    \
  FIELD(size_t, texturePitchAlignment, 51, 32)                \
  REMOVED(int, deviceOverlap, 15, 1)                          \
  FIELD(int, multiProcessorCount, 16, 1)                      \
  REMOVED(int, kernelExecTimeoutEnabled, 17, 0)               \
  FIELD(int, integrated, 18, 0)                               \
  FIELD(int, canMapHostMemory, 19, 1)                         \
  REMOVED(int, computeMode, 20, 0)                            \
  OTHER(int, maxTexture1D, [RUNTIME_MAJOR == 12 ? 40 : 39])   \
  FIELD(size_t, surfaceAlignment, 30, 512)                    \
  FIELD(int, concurrentKernels, 31, 1)                        \
  FIELD(int, ECCEnabled, 32, 0)                               \
  OTHER(int, pciBusID, )                                      \
  FIELD(int, pciDeviceID, 34, 0)                              \
  FIELD(int, pciDomainID, 50, 0)                              \
  FIELD(int, tccDriver, 35, 0)                                \
  FIELD(int, asyncEngineCount, 40, 2)                         \
  FIELD(int, unifiedAddressing, 41, 1)                        \
  REMOVED(int, memoryClockRate, 36, 1000000)                  \
  FIELD(int, memoryBusWidth, 37, 64)                          \
  FIELD(int, l2CacheSize, 38, 1 << 20)                        \
  FIELD(int, persistingL2CacheMaxSize, 108, 0)                \
  FIELD(int, maxThreadsPerMultiProcessor, 39, 2048)           \
  FIELD(int, streamPrioritiesSupported, 78, 1)                \
  FIELD(int, globalL1CacheSupported, 79, 1)                   \
  FIELD(int, localL1CacheSupported, 80, 1)                    \
  FIELD(size_t, sharedMemPerMultiprocessor, 81, 228 << 10)    \
  FIELD(int, regsPerMultiprocessor, 82, 65536)                \
  FIELD(int, managedMemory, 83, 1)                            \
  OTHER(int, isMultiGpuBoard, [3])                            \
  REMOVED(int, singleToDoublePrecisionPerfRatio, 87, 2)       \
  FIELD(int, pageableMemoryAccess, 88, 0)                     \
  FIELD(int, concurrentManagedAccess, 89, 1)                  \
  FIELD(int, computePreemptionSupported, 90, 0)               \
  FIELD(int, canUseHostPointerForRegisteredMem, 91, 1)        \
  FIELD(int, cooperativeLaunch, 95, 0)                        \
  REMOVED(int, cooperativeMultiDeviceLaunch, 96, 0)           \
  FIELD(size_t, sharedMemPerBlockOptin, 97, 227 << 10)        \
  OTHER(int, pageableMemoryAccessUsesHostPageTables, [2])     \
  FIELD(int, maxBlocksPerMultiProcessor, 106, 32)             \
  FIELD(int, accessPolicyMaxWindowSize, 109, 0)               \
  FIELD(size_t, reservedSharedMemPerBlock, 111, 1024)         \
  FIELD(int, hostRegisterSupported, 99, 1)                    \
  OTHER(int, sparseCudaArraySupported, [75])
// clang-format on

#define DECLARE_FIELD(type, name, attribute, value) type name;
#define DECLARE_REMOVED(...) IN_12(DECLARE_FIELD, __VA_ARGS__)
#define DECLARE_OTHER(type, name, extent) type name extent;

struct device_properties {
  DEVICE_PROPERTIES(DECLARE_FIELD, DECLARE_REMOVED, DECLARE_OTHER)
};

struct pointer_attributes {
  unsigned type;
  int device;
  void *devicePointer, *hostPointer;
  IN_13(DECLARE_OTHER, long, reserved, [8])
};
