// Streams, events and host functions.
#include <sched.h>
#include <stdlib.h>

#include "fake_gpus/runtime/runtime.h"

enum { EVENT_FLAGS = 7, EXTERNAL_EVENT = 1 };  // the second means something only in a capture

// A program that polls in a tight loop would starve the threads that do the work, since they have no GPU.
static unsigned yield_if_busy(unsigned error) {
  if (error == CUDA_ERROR_NOT_READY) sched_yield();
  return error;
}

static unsigned get_priority_range(int *least, int *greatest) {
  if (least != NULL) *least = 0;
  if (greatest != NULL) *greatest = SIMULATED_HIGHEST_PRIORITY;
  return CUDA_SUCCESS;
}

static unsigned get_device(CUstream stream, int *device) {
  CUcontext context;
  SIMULATED_TRY(cuStreamGetCtx(stream, &context));
  return GIVE(device, simulated_device_of(context));
}

RUNTIME_API(cudaStreamCreate, cuStreamCreate(out, 0), CUstream *out)
RUNTIME_API(cudaStreamCreateWithFlags, cuStreamCreate(out, flags), CUstream *out, unsigned flags)
RUNTIME_API(cudaStreamCreateWithPriority, cuStreamCreateWithPriority(out, flags, priority), CUstream *out,
            unsigned flags, int priority)
RUNTIME_API(cudaStreamDestroy, cuStreamDestroy_v2(stream), CUstream stream)
RUNTIME_API(cudaDeviceGetStreamPriorityRange, get_priority_range(least, greatest), int *least, int *greatest)
STREAM_API(cudaStreamQuery, yield_if_busy(cuStreamQuery(stream)), CUstream stream)
STREAM_API(cudaStreamSynchronize, cuStreamSynchronize(stream), CUstream stream)
STREAM_API(cudaStreamGetFlags, UNLESS_NULL(out, cuStreamGetFlags(stream, out)), CUstream stream, unsigned *out)
STREAM_API(cudaStreamGetId, UNLESS_NULL(out, cuStreamGetId(stream, out)), CUstream stream, unsigned long long *out)
STREAM_API(cudaStreamGetPriority, UNLESS_NULL(out, cuStreamGetPriority(stream, out)), CUstream stream, int *out)
STREAM_API(cudaStreamGetDevice, get_device(stream, out), CUstream stream, int *out)

// No capture can begin, but programs ask all the time. The other results of these are defined only during one.
#define CAPTURE_QUERY(name) \
  STREAM_API(name, UNLESS_NULL(status, cuStreamIsCapturing(stream, status)), CUstream stream, unsigned *status)
CAPTURE_QUERY(cudaStreamIsCapturing)
CAPTURE_QUERY(cudaStreamGetCaptureInfo)
CAPTURE_QUERY(cudaStreamGetCaptureInfo_v2)
CAPTURE_QUERY(cudaStreamGetCaptureInfo_v3)
RUNTIME_API(cudaThreadExchangeStreamCaptureMode, UNLESS_NULL(mode, cuThreadExchangeStreamCaptureMode(mode)),
            unsigned *mode)

struct callback {
  void (*function)(CUstream stream, unsigned status, void *argument);
  CUstream stream;
  void *argument;
};

static void run_callback(void *owned) {
  struct callback callback = *(struct callback *)owned;
  free(owned);
  callback.function(callback.stream, CUDA_SUCCESS, callback.argument);
}

static unsigned add_callback(struct callback contents, unsigned flags) {
  if (contents.function == NULL || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  struct callback *callback = malloc(sizeof *callback);
  if (callback == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
  *callback = contents;
  unsigned error = cuLaunchHostFunc(contents.stream, run_callback, callback);
  if (error != CUDA_SUCCESS) free(callback);
  return error;
}

STREAM_API(cudaLaunchHostFunc, cuLaunchHostFunc(stream, function, argument), CUstream stream, void (*function)(void *),
           void *argument)
STREAM_API(cudaLaunchHostFunc_v2, cuLaunchHostFunc(stream, function, argument), CUstream stream,
           void (*function)(void *), void *argument)
STREAM_API(cudaStreamAddCallback, add_callback((struct callback){function, stream, argument}, flags), CUstream stream,
           void (*function)(CUstream, unsigned, void *), void *argument, unsigned flags)

RUNTIME_API(cudaEventCreate, cuEventCreate(out, 0), CUevent *out)
RUNTIME_API(cudaEventCreateWithFlags, (flags <= EVENT_FLAGS ? cuEventCreate(out, flags) : CUDA_ERROR_INVALID_VALUE),
            CUevent *out, unsigned flags)
RUNTIME_API(cudaEventDestroy, cuEventDestroy_v2(event), CUevent event)
STREAM_API(cudaEventRecord, cuEventRecord(event, stream), CUevent event, CUstream stream)
STREAM_API(cudaEventRecordWithFlags,
           (flags <= EXTERNAL_EVENT ? cuEventRecord(event, stream) : CUDA_ERROR_INVALID_VALUE), CUevent event,
           CUstream stream, unsigned flags)
STREAM_API(cudaStreamWaitEvent, cuStreamWaitEvent(stream, event, flags & ~(unsigned)EXTERNAL_EVENT), CUstream stream,
           CUevent event, unsigned flags)
RUNTIME_API(cudaEventQuery, yield_if_busy(cuEventQuery(event)), CUevent event)
RUNTIME_API(cudaEventSynchronize, cuEventSynchronize(event), CUevent event)
RUNTIME_API(cudaEventElapsedTime, UNLESS_NULL(out, simulated_elapsed_time(out, start, end)), float *out, CUevent start,
            CUevent end)
RUNTIME_API(cudaEventElapsedTime_v2, UNLESS_NULL(out, simulated_elapsed_time(out, start, end)), float *out,
            CUevent start, CUevent end)
