// The part of CUDA's driver interface that Tutti uses, declared so that no toolkit is needed. Enums appear as unsigned.
// tests/gpu/check_declarations.c compares all of it with cuda.h.
#pragma once
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef unsigned long long CUdeviceptr;

#define CUDA_LIBRARY "libcuda.so.1"

// X(name, the version in its symbol, parameters...). Each returns CUDA_SUCCESS or an error.
#define CUDA_LIBRARY_FUNCTIONS(X)                                                                       \
  X(cuDriverGetVersion, , int *version)                                                                 \
  X(cuGetErrorName, , unsigned error, const char **name)                                                \
  X(cuGetErrorString, , unsigned error, const char **text)                                              \
  X(cuDeviceGetCount, , int *count)                                                                     \
  X(cuDeviceGetAttribute, , int *value, unsigned attribute, int device)                                 \
  X(cuDevicePrimaryCtxRetain, , CUcontext *context, int device)                                         \
  X(cuDevicePrimaryCtxGetState, , int device, unsigned *flags, int *is_active)                          \
  X(cuCtxGetCurrent, , CUcontext *context)                                                              \
  X(cuCtxGetDevice, , int *device)                                                                      \
  X(cuCtxPushCurrent, _v2, CUcontext context)                                                           \
  X(cuCtxPopCurrent, _v2, CUcontext *context)                                                           \
  X(cuThreadExchangeStreamCaptureMode, , unsigned *mode)                                                \
  X(cuPointerGetAttributes, , unsigned count, unsigned *attributes, void **values, CUdeviceptr pointer) \
  X(cuMemAlloc, _v2, CUdeviceptr *pointer, size_t bytes)                                                \
  X(cuMemFree, _v2, CUdeviceptr pointer)                                                                \
  X(cuMemHostRegister, _v2, void *pointer, size_t bytes, unsigned flags)                                \
  X(cuMemHostUnregister, , void *pointer)                                                               \
  X(cuMemHostGetDevicePointer, _v2, CUdeviceptr *mapped, void *pointer, unsigned flags)                 \
  X(cuMemcpyDtoHAsync, _v2, void *to, CUdeviceptr from, size_t bytes, CUstream stream)                  \
  X(cuMemcpyHtoDAsync, _v2, CUdeviceptr to, const void *from, size_t bytes, CUstream stream)            \
  X(cuStreamCreate, , CUstream *stream, unsigned flags)                                                 \
  X(cuStreamDestroy, _v2, CUstream stream)                                                              \
  X(cuStreamGetCtx, , CUstream stream, CUcontext *context)                                              \
  X(cuStreamIsCapturing, , CUstream stream, unsigned *status)                                           \
  X(cuStreamSynchronize, , CUstream stream)                                                             \
  X(cuStreamWaitEvent, , CUstream stream, CUevent event, unsigned flags)                                \
  X(cuStreamWaitValue32, _v2, CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags)        \
  X(cuStreamWriteValue32, _v2, CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags)       \
  X(cuEventCreate, , CUevent *event, unsigned flags)                                                    \
  X(cuEventDestroy, _v2, CUevent event)                                                                 \
  X(cuEventRecord, , CUevent event, CUstream stream)                                                    \
  X(cuEventQuery, , CUevent event)

// What the command and the tests need besides, since they make contexts and work of their own.
#define CUDA_PROGRAM_FUNCTIONS(X)                                                  \
  X(cuInit, , unsigned flags)                                                      \
  X(cuDeviceGet, , int *device, int ordinal)                                       \
  X(cuDeviceGetName, , char *name, int bytes, int device)                          \
  X(cuCtxSetCurrent, , CUcontext context)                                          \
  X(cuMemAllocManaged, , CUdeviceptr *pointer, size_t bytes, unsigned flags)       \
  X(cuMemHostAlloc, , void **pointer, size_t bytes, unsigned flags)                \
  X(cuMemFreeHost, , void *pointer)                                                \
  X(cuLaunchHostFunc, , CUstream stream, void (*function)(void *), void *argument) \
  X(cuStreamQuery, , CUstream stream)                                              \
  X(cuStreamBeginCapture, _v2, CUstream stream, unsigned mode)                     \
  X(cuStreamEndCapture, , CUstream stream, CUgraph *graph)                         \
  X(cuGraphDestroy, , CUgraph graph)

#define CUDA_CONSTANTS(X)                           \
  X(CUDA_SUCCESS, 0)                                \
  X(CUDA_ERROR_INVALID_VALUE, 1)                    \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                    \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)                  \
  X(CUDA_ERROR_DEINITIALIZED, 4)                    \
  X(CUDA_ERROR_STUB_LIBRARY, 34)                    \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)                \
  X(CUDA_ERROR_INVALID_HANDLE, 400)                 \
  X(CUDA_ERROR_NOT_READY, 600)                      \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                \
  X(CUDA_ERROR_UNKNOWN, 999)                        \
  X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)            \
  X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)             \
  X(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 88) \
  X(CU_MEMORYTYPE_HOST, 1)                          \
  X(CU_MEMORYTYPE_DEVICE, 2)                        \
  X(CU_MEM_ATTACH_GLOBAL, 1)                        \
  X(CU_MEMHOSTREGISTER_PORTABLE, 1)                 \
  X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                \
  X(CU_STREAM_NON_BLOCKING, 1)                      \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)               \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)             \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)               \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)              \
  X(CU_STREAM_WAIT_VALUE_GEQ, 0)                    \
  X(CU_STREAM_WRITE_VALUE_DEFAULT, 0)               \
  X(CU_EVENT_DISABLE_TIMING, 2)

#ifndef CUDA_VERSION
#define CUDA_CONSTANT(name, value) name = (value),
enum { CUDA_CONSTANTS(CUDA_CONSTANT) };
#endif

// NULL, the legacy stream and the per-thread stream, which all stand for a stream of the current context.
enum { CUDA_DEFAULT_STREAMS = 3 };

// The most devices that the simulated driver gives a process.
enum { MAX_FAKE_GPUS = 128 };

#define CUDA_FIELD(name, version, ...) unsigned (*name)(__VA_ARGS__);  // NOLINT(bugprone-macro-parentheses)
struct cuda_functions {
  CUDA_LIBRARY_FUNCTIONS(CUDA_FIELD)
};
struct cuda_program_functions {
  CUDA_LIBRARY_FUNCTIONS(CUDA_FIELD)
  CUDA_PROGRAM_FUNCTIONS(CUDA_FIELD)
};

static inline void cuda_bind_symbol(void *library, const char *symbol, void *field, const char **missing) {
  void *found = dlsym(library, symbol);
  memcpy(field, &found, sizeof found);
  if (found == NULL && *missing == NULL) *missing = symbol;
}

#define CUDA_BIND(name, version, ...) cuda_bind_symbol(library, #name #version, &out->name, &missing);

// These fill in what the library has, and return the first symbol that it lacks, or NULL.
static inline const char *cuda_bind(void *library, struct cuda_functions *out) {
  const char *missing = NULL;
  CUDA_LIBRARY_FUNCTIONS(CUDA_BIND)
  return missing;
}

static inline const char *cuda_bind_for_program(void *library, struct cuda_program_functions *out) {
  const char *missing = NULL;
  CUDA_LIBRARY_FUNCTIONS(CUDA_BIND)
  CUDA_PROGRAM_FUNCTIONS(CUDA_BIND)
  return missing;
}
