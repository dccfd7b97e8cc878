// Streams, events and the work that they take.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "queues.h"

enum { MOST_STREAMS = 1024, DEVICES = 2 };

// Streams are never reused, so a stale or meaningless handle is found out.
static struct CUstream_st {
  atomic_bool is_live, is_capturing;
  CUcontext context;
  struct queue *queue;
} streams[MOST_STREAMS];

struct CUevent_st {
  CUcontext context;
  struct mark mark;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;  // for marks of events, and for making streams
static int stream_count;
static atomic_int captures;

static CUstream add_stream(void) {
  if (stream_count == MOST_STREAMS) simulated_abort("too many streams");
  CUstream stream = &streams[stream_count++];
  stream->context = simulated_context();
  stream->queue = queue_for_stream();
  stream->is_live = true;
  return stream;
}

static CUstream default_stream(void) {
  static CUstream defaults[DEVICES];
  pthread_mutex_lock(&mutex);
  CUstream *at = defaults;
  while (*at != NULL && (*at)->context != simulated_context()) at++;
  CUstream stream = *at = *at != NULL ? *at : add_stream();
  pthread_mutex_unlock(&mutex);
  return stream;
}

static CUstream resolve(CUstream handle) {
  if ((uintptr_t)handle < CUDA_DEFAULT_STREAMS) return default_stream();
  if ((uintptr_t)handle - (uintptr_t)streams >= sizeof streams || !handle->is_live)
    simulated_abort("that is no stream");
  return handle;
}

static unsigned begin_on(CUstream *stream) {
  SIMULATED_TRY(simulated_begin_in_context());
  *stream = resolve(*stream);
  if ((*stream)->is_capturing) simulated_abort("work was added to a graph");
  return (*stream)->context == simulated_context() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

unsigned cuStreamCreate(CUstream *stream, unsigned flags) {
  (void)flags;
  SIMULATED_TRY(simulated_begin_in_context());
  pthread_mutex_lock(&mutex);
  *stream = add_stream();
  pthread_mutex_unlock(&mutex);
  simulated_count_objects(1);
  return CUDA_SUCCESS;
}

unsigned cuStreamDestroy_v2(CUstream stream) {
  SIMULATED_TRY(begin_on(&stream));
  stream->is_live = false;
  simulated_count_objects(-1);
  return CUDA_SUCCESS;
}

unsigned cuStreamGetCtx(CUstream stream, CUcontext *context) {
  SIMULATED_TRY((uintptr_t)stream < CUDA_DEFAULT_STREAMS ? simulated_begin_in_context() : simulated_begin());
  *context = resolve(stream)->context;
  return CUDA_SUCCESS;
}

unsigned cuStreamQuery(CUstream stream) {
  SIMULATED_TRY(begin_on(&stream));
  return mark_is_reached(queue_end(stream->queue)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

unsigned cuStreamSynchronize(CUstream stream) {
  SIMULATED_TRY(begin_on(&stream));
  mark_await(queue_end(stream->queue));
  return simulated_has_crashed() ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

unsigned cuStreamBeginCapture_v2(CUstream stream, unsigned mode) {
  (void)mode;
  SIMULATED_TRY(begin_on(&stream));
  stream->is_capturing = true;
  captures++;
  return CUDA_SUCCESS;
}

unsigned cuStreamIsCapturing(CUstream stream, unsigned *status) {
  SIMULATED_TRY(simulated_begin_in_context());
  *status = resolve(stream)->is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

unsigned cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  resolve(stream)->is_capturing = false;
  captures--;
  *graph = (CUgraph)stream;
  return CUDA_SUCCESS;
}

unsigned cuGraphDestroy(CUgraph graph) { return graph != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

static unsigned enqueue(CUstream stream, struct command command) {
  SIMULATED_TRY(begin_on(&stream));
  queue_add(stream->queue, command);
  return CUDA_SUCCESS;
}

static unsigned copy(CUstream stream, CUdeviceptr device, char *host, size_t bytes, bool is_upload) {
  char *backing = simulated_reach(device, bytes);
  if (backing == NULL) return CUDA_ERROR_INVALID_VALUE;
  SIMULATED_TRY(enqueue(stream, (struct command){COPY, .to = is_upload ? backing : host,
                                                 .from = is_upload ? host : backing, .bytes = bytes}));
  if (simulated_reach((uintptr_t)host, bytes) == NULL) mark_await(queue_end(resolve(stream)->queue));
  return CUDA_SUCCESS;
}

unsigned cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(stream, from, to, bytes, false);
}

unsigned cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  return copy(stream, to, (char *)from, bytes, true);
}

static unsigned use_word(CUstream stream, CUdeviceptr word, unsigned flags, struct command command) {
  command.word = (void *)simulated_reach(word, sizeof(uint32_t));
  return command.word != NULL && flags == 0 ? enqueue(stream, command) : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags) {
  return use_word(stream, word, flags, (struct command){WAIT_FOR_WORD, .value = value});
}

unsigned cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr word, uint32_t value, unsigned flags) {
  return use_word(stream, word, flags, (struct command){WRITE_WORD, .value = value});
}

unsigned cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
  return enqueue(stream, (struct command){CALL, .function = function, .argument = argument});
}

unsigned cuEventCreate(CUevent *event, unsigned flags) {
  (void)flags;
  SIMULATED_TRY(simulated_begin_in_context());
  if ((*event = malloc(sizeof **event)) == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
  **event = (struct CUevent_st){.context = simulated_context()};
  simulated_count_objects(1);
  return CUDA_SUCCESS;
}

unsigned cuEventDestroy_v2(CUevent event) {
  free(event);
  simulated_count_objects(-1);
  return CUDA_SUCCESS;
}

unsigned cuEventRecord(CUevent event, CUstream stream) {
  SIMULATED_TRY(begin_on(&stream));
  if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  pthread_mutex_lock(&mutex);
  event->mark = queue_end(stream->queue);
  pthread_mutex_unlock(&mutex);
  return CUDA_SUCCESS;
}

static struct mark mark_of(CUevent event) {
  pthread_mutex_lock(&mutex);
  struct mark mark = event->mark;
  pthread_mutex_unlock(&mutex);
  return mark;
}

unsigned cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return flags == 0 ? enqueue(stream, (struct command){WAIT_FOR_MARK, .mark = mark_of(event)})
                    : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuEventQuery(CUevent event) {
  SIMULATED_TRY(simulated_begin_in_context());
  if (captures > 0 && !simulated_is_relaxed()) simulated_abort("a query has spoilt a capture");
  return mark_is_reached(mark_of(event)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}
