// What the test programs share. They are ordinary CUDA programs: with -DWITH_TOOLKIT they use NVIDIA's header, and
// otherwise these declarations, so that they also build where there is none.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tutti/nccl.h"

#ifdef WITH_TOOLKIT
#include <cuda_runtime_api.h>
#else
typedef enum {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidMemcpyDirection = 21,
  cudaErrorInvalidDevice = 101,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorNotReady = 600,
  cudaErrorHostMemoryAlreadyRegistered = 712,
  cudaErrorNotPermitted = 800,
} cudaError_t;
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault };
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor = 75 };
enum { cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2, cudaMemAttachGlobal = 1 };
enum { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice, cudaMemoryTypeManaged };
#define cudaStreamPerThread ((cudaStream_t)2)  // NOLINT(performance-no-int-to-ptr)

struct cudaPointerAttributes {
  unsigned type;
  int device;
  void *devicePointer, *hostPointer;
  long reserved[8];
};

const char *cudaGetErrorName(cudaError_t), *cudaGetErrorString(cudaError_t);
cudaError_t cudaGetLastError(void), cudaPeekAtLastError(void);
cudaError_t cudaGetDeviceCount(int *), cudaGetDevice(int *), cudaSetDevice(int);
cudaError_t cudaDeviceSynchronize(void), cudaDeviceReset(void), cudaDeviceGetAttribute(int *, enum cudaDeviceAttr, int);
cudaError_t cudaMalloc(void **, size_t), cudaMallocHost(void **, size_t), cudaMallocManaged(void **, size_t, unsigned);
cudaError_t cudaMallocPitch(void **, size_t *, size_t, size_t), cudaMallocAsync(void **, size_t, cudaStream_t);
cudaError_t cudaFree(void *), cudaFreeHost(void *), cudaFreeAsync(void *, cudaStream_t);
cudaError_t cudaHostRegister(void *, size_t, unsigned), cudaHostUnregister(void *), cudaMemGetInfo(size_t *, size_t *);
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *, const void *);
cudaError_t cudaMemcpy(void *, const void *, size_t, enum cudaMemcpyKind);
cudaError_t cudaMemcpyAsync(void *, const void *, size_t, enum cudaMemcpyKind, cudaStream_t);
cudaError_t cudaMemcpy2D(void *, size_t, const void *, size_t, size_t, size_t, enum cudaMemcpyKind);
cudaError_t cudaMemcpyPeer(void *, int, const void *, int, size_t);
cudaError_t cudaMemset(void *, int, size_t), cudaMemsetAsync(void *, int, size_t, cudaStream_t);
cudaError_t cudaMemset2D(void *, size_t, int, size_t, size_t);
cudaError_t cudaStreamCreate(cudaStream_t *), cudaStreamCreateWithFlags(cudaStream_t *, unsigned);
cudaError_t cudaStreamDestroy(cudaStream_t), cudaStreamQuery(cudaStream_t), cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned);
cudaError_t cudaLaunchHostFunc(cudaStream_t, void (*)(void *), void *);
cudaError_t cudaStreamAddCallback(cudaStream_t, void (*)(cudaStream_t, cudaError_t, void *), void *, unsigned);
cudaError_t cudaEventCreate(cudaEvent_t *), cudaEventCreateWithFlags(cudaEvent_t *, unsigned);
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t), cudaEventQuery(cudaEvent_t), cudaEventSynchronize(cudaEvent_t);
cudaError_t cudaEventElapsedTime(float *, cudaEvent_t, cudaEvent_t), cudaEventDestroy(cudaEvent_t);
#endif

#define CHECK(condition)                                                      \
  do {                                                                        \
    if (condition) break;                                                     \
    fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
    _exit(1);                                                                 \
  } while (0)
#define OK(call) CHECK((call) == 0)

struct scenario {
  const char *name;
  void (*run)(void);
};

// Runs the one that the argument names. The list ends with a zeroed entry.
static inline int run_scenario(const struct scenario *scenarios, int argc, char **argv) {
  while (argc == 2 && scenarios->name != NULL && strcmp(scenarios->name, argv[1]) != 0) scenarios++;
  CHECK(argc == 2 && scenarios->name != NULL);
  scenarios->run();
  return 0;
}

// A host function that holds its stream until the flag is set.
static inline void await_flag(void *flag) {
  while (!atomic_load((atomic_bool *)flag)) usleep(200);
}
