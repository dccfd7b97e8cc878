// Allocations, copies and fills.
#include "base/arithmetic.h"
#include "fake_gpus/runtime/layouts.h"
#include "fake_gpus/runtime/runtime.h"

enum { ERROR_INVALID_PITCH = 12, ERROR_INVALID_DIRECTION = 21 };
enum direction { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED };
enum { PITCH_ALIGNMENT = 512, NO_DEVICE = -2 };

static unsigned allocate(void **out, enum region_kind kind, size_t bytes, unsigned flags) {
  if (out == NULL) return CUDA_ERROR_INVALID_VALUE;
  *out = NULL;
  if (bytes == 0) return CUDA_SUCCESS;
  if (kind == REGION_PINNED) return cuMemHostAlloc(out, bytes, flags);
  CUdeviceptr start;
  SIMULATED_TRY(kind == REGION_DEVICE ? cuMemAlloc_v2(&start, bytes) : cuMemAllocManaged(&start, bytes, flags));
  memcpy((void *)out, &start, sizeof start);
  return CUDA_SUCCESS;
}

static unsigned allocate_rows(void **out, size_t *pitch, size_t width, size_t rows) {
  size_t bytes;
  SIMULATED_TRY(GIVE(pitch, round_up(width, PITCH_ALIGNMENT)));
  if (*pitch < width || __builtin_mul_overflow(*pitch, rows, &bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  return allocate(out, REGION_DEVICE, bytes, 0);
}

// Memory that is there at once is there in time for any stream.
static unsigned allocate_on_stream(void **out, size_t bytes, CUstream stream) {
  CUcontext context;
  SIMULATED_TRY(cuStreamGetCtx(stream, &context));
  SIMULATED_TRY(cuCtxPushCurrent_v2(context));
  unsigned error = allocate(out, REGION_DEVICE, bytes, 0);
  cuCtxPopCurrent_v2(&context);
  return error;
}

static unsigned get_memory_info(size_t *free_bytes, size_t *total_bytes) {
  size_t unwanted;
  return cuMemGetInfo_v2(free_bytes != NULL ? free_bytes : &unwanted, total_bytes != NULL ? total_bytes : &unwanted);
}

RUNTIME_API(cudaMalloc, allocate(out, REGION_DEVICE, bytes, 0), void **out, size_t bytes)
RUNTIME_API(cudaMallocManaged, allocate(out, REGION_MANAGED, bytes, flags), void **out, size_t bytes, unsigned flags)
RUNTIME_API(cudaMallocHost, allocate(out, REGION_PINNED, bytes, 0), void **out, size_t bytes)
RUNTIME_API(cudaHostAlloc, allocate(out, REGION_PINNED, bytes, flags), void **out, size_t bytes, unsigned flags)
RUNTIME_API(cudaMallocPitch, allocate_rows(out, pitch, width, rows), void **out, size_t *pitch, size_t width,
            size_t rows)
STREAM_API(cudaMallocAsync, allocate_on_stream(out, bytes, stream), void **out, size_t bytes, CUstream stream)
RUNTIME_API(cudaFree, (start != NULL ? cuMemFree_v2((uintptr_t)start) : CUDA_SUCCESS), void *start)
RUNTIME_API(cudaFreeHost, (start != NULL ? cuMemFreeHost(start) : CUDA_SUCCESS), void *start)
STREAM_API(cudaFreeAsync, (start != NULL ? simulated_free_on_stream(start, stream) : CUDA_SUCCESS), void *start,
           CUstream stream)
RUNTIME_API(cudaHostRegister, cuMemHostRegister_v2(start, bytes, flags), void *start, size_t bytes, unsigned flags)
RUNTIME_API(cudaHostUnregister, cuMemHostUnregister(start), void *start)
RUNTIME_API(cudaMemGetInfo, get_memory_info(free_bytes, total_bytes), size_t *free_bytes, size_t *total_bytes)

static unsigned get_device_pointer(void **out, void *host, unsigned flags) {
  SIMULATED_TRY(cuMemHostGetDevicePointer_v2(&(CUdeviceptr){0}, host, flags));
  return GIVE(out, host);
}

static unsigned describe_pointer(struct pointer_attributes *out, const void *pointer) {
  static const unsigned types[] = {
      [REGION_PINNED] = 1, [REGION_REGISTERED] = 1, [REGION_DEVICE] = 2, [REGION_MANAGED] = 3};
  struct region region = simulated_region_at(pointer);
  bool is_known = region.kind != REGION_NONE;
  *out = (struct pointer_attributes){.type = types[region.kind],
                                     .device = is_known ? region.device : NO_DEVICE,
                                     .devicePointer = is_known ? (void *)pointer : NULL,
                                     .hostPointer = region.kind != REGION_DEVICE ? (void *)pointer : NULL};
  return CUDA_SUCCESS;
}

RUNTIME_API(cudaHostGetDevicePointer, get_device_pointer(out, host, flags), void **out, void *host, unsigned flags)
RUNTIME_API(cudaPointerGetAttributes, UNLESS_NULL(out, describe_pointer(out, pointer)), struct pointer_attributes *out,
            const void *pointer)

// Managed memory has one place, so hints about where to keep it have nothing to do. Their other parameters differ
// between versions, and are not read.
static unsigned take_hint(const void *start) {
  return simulated_region_at(start).kind == REGION_MANAGED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

RUNTIME_API(cudaMemAdvise, take_hint(start), const void *start)
RUNTIME_API(cudaMemAdvise_v2, take_hint(start), const void *start)
RUNTIME_API(cudaMemPrefetchAsync, take_hint(start), const void *start)
RUNTIME_API(cudaMemPrefetchAsync_ptsz, take_hint(start), const void *start)
RUNTIME_API(cudaMemPrefetchAsync_v2, take_hint(start), const void *start)
RUNTIME_API(cudaMemPrefetchAsync_v2_ptsz, take_hint(start), const void *start)
STREAM_API(cudaStreamAttachMemAsync, ((void)stream, take_hint(start)), CUstream stream, const void *start)

// The end that `direction` calls a device must be memory that the driver knows.
static unsigned copy_rows(struct copy copy, enum direction direction, CUstream stream, bool waits) {
  if ((unsigned)direction > INFERRED) return ERROR_INVALID_DIRECTION;
  if (copy.width == 0 || copy.rows == 0) return CUDA_SUCCESS;
  if (copy.to_pitch < copy.width || copy.from_pitch < copy.width) return ERROR_INVALID_PITCH;
  bool is_to_device = direction == HOST_TO_DEVICE || direction == DEVICE_TO_DEVICE;
  bool is_from_device = direction == DEVICE_TO_HOST || direction == DEVICE_TO_DEVICE;
  if (copy.from == NULL || (is_to_device && simulated_region_at(copy.to).kind == REGION_NONE) ||
      (is_from_device && simulated_region_at(copy.from).kind == REGION_NONE)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return simulated_copy(copy, stream, waits);
}

static unsigned fill_rows(struct copy fill, CUstream stream, bool waits) {
  if (fill.width == 0 || fill.rows == 0) return CUDA_SUCCESS;
  if (fill.to_pitch < fill.width || simulated_region_at(fill.to).kind == REGION_NONE) return CUDA_ERROR_INVALID_VALUE;
  return simulated_copy(fill, stream, waits);
}

#define BYTES ((struct copy){to, from, bytes, 1, bytes, bytes, 0})
#define ROWS ((struct copy){to, from, width, rows, to_pitch, from_pitch, 0})
#define FILL(width, rows, pitch) ((struct copy){to, NULL, width, rows, pitch, 0, value})

DEFAULT_STREAM_API(cudaMemcpy, copy_rows(BYTES, direction, stream, true), void *to, const void *from, size_t bytes,
                   enum direction direction)
STREAM_API(cudaMemcpyAsync, copy_rows(BYTES, direction, stream, false), void *to, const void *from, size_t bytes,
           enum direction direction, CUstream stream)
DEFAULT_STREAM_API(cudaMemcpy2D, copy_rows(ROWS, direction, stream, true), void *to, size_t to_pitch, const void *from,
                   size_t from_pitch, size_t width, size_t rows, enum direction direction)
STREAM_API(cudaMemcpy2DAsync, copy_rows(ROWS, direction, stream, false), void *to, size_t to_pitch, const void *from,
           size_t from_pitch, size_t width, size_t rows, enum direction direction, CUstream stream)
DEFAULT_STREAM_API(cudaMemset, fill_rows(FILL(bytes, 1, bytes), stream, true), void *to, int value, size_t bytes)
STREAM_API(cudaMemsetAsync, fill_rows(FILL(bytes, 1, bytes), stream, false), void *to, int value, size_t bytes,
           CUstream stream)
DEFAULT_STREAM_API(cudaMemset2D, fill_rows(FILL(width, rows, pitch), stream, true), void *to, size_t pitch, int value,
                   size_t width, size_t rows)
STREAM_API(cudaMemset2DAsync, fill_rows(FILL(width, rows, pitch), stream, false), void *to, size_t pitch, int value,
           size_t width, size_t rows, CUstream stream)

static unsigned synchronize_device(int device) {
  CUcontext context;
  SIMULATED_TRY(cuDevicePrimaryCtxRetain(&context, device));
  SIMULATED_TRY(cuCtxPushCurrent_v2(context));
  unsigned error = cuCtxSynchronize();
  cuCtxPopCurrent_v2(&context);
  return error;
}

// CUDA orders this copy against all work on both devices and on the current one.
static unsigned copy_between_devices(struct copy copy, int to_device, int from_device) {
  SIMULATED_TRY(synchronize_device(to_device));
  SIMULATED_TRY(synchronize_device(from_device));
  SIMULATED_TRY(cuCtxSynchronize());
  SIMULATED_TRY(copy_rows(copy, DEVICE_TO_DEVICE, NULL, true));
  return cuStreamSynchronize(NULL);
}

static unsigned enqueue_between_devices(struct copy copy, int to_device, int from_device, CUstream stream) {
  SIMULATED_TRY(check_device(to_device));
  SIMULATED_TRY(check_device(from_device));
  return copy_rows(copy, DEVICE_TO_DEVICE, stream, false);
}

RUNTIME_API(cudaMemcpyPeer, copy_between_devices(BYTES, to_device, from_device), void *to, int to_device,
            const void *from, int from_device, size_t bytes)
RUNTIME_API(cudaMemcpyPeerAsync, enqueue_between_devices(BYTES, to_device, from_device, stream), void *to,
            int to_device, const void *from, int from_device, size_t bytes, CUstream stream)

// This one returns no error, so it cannot say that textures are not supported.
struct channel_format {
  int x, y, z, w, kind;
};

EXPORT struct channel_format cudaCreateChannelDesc(int x, int y, int z, int w, int kind) {
  return (struct channel_format){x, y, z, w, kind};
}
