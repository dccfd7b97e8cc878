// Streams and events.
#include "fake_gpus/driver/streams.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"

struct CUstream_st {
  CUcontext context;
  struct queue *queue;
  unsigned long long id;
  unsigned flags;
  int priority;
  atomic_bool is_capturing;
};

// When a stream reached one recording of an event. The event may be recorded again or destroyed before that.
struct timestamp {
  int users;
  int64_t ns;
};

struct CUevent_st {
  CUcontext context;
  unsigned flags;
  struct mark mark;        // under simulated_mutex, as is the next
  struct timestamp *time;  // NULL unless it has been recorded with timing
};

static void *live_streams, *live_events;  // search trees of handles, under simulated_mutex
static atomic_int captures;

static int compare_handles(const void *a, const void *b) {
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

// Takes the object over.
static unsigned add_handle(void **tree, void *object) {
  pthread_mutex_lock(&simulated_mutex);
  bool is_added = tsearch(object, tree, compare_handles) != NULL;
  pthread_mutex_unlock(&simulated_mutex);
  if (!is_added) simulated_abort("no memory for a handle");
  simulated_count_objects(1);
  return CUDA_SUCCESS;
}

static void free_handle(void **tree, void *object) {
  pthread_mutex_lock(&simulated_mutex);
  tdelete(object, tree, compare_handles);
  pthread_mutex_unlock(&simulated_mutex);
  free(object);
  simulated_count_objects(-1);
}

static unsigned check_handle(void *const *tree, const void *handle) {
  pthread_mutex_lock(&simulated_mutex);
  bool is_live = tfind(handle, tree, compare_handles) != NULL;
  pthread_mutex_unlock(&simulated_mutex);
  if (!is_live && simulation.is_strict) simulated_abort("a stream or event is invalid, or has been destroyed");
  return is_live ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static void open_stream(CUstream stream, enum queue_kind kind, CUcontext context) {
  static atomic_ullong latest_id;
  stream->context = context;
  stream->queue = queue_acquire(stream->context, kind);
  stream->id = ++latest_id;
}

static pthread_key_t per_thread_streams;  // an array with one for each device

static void close_per_thread_streams(void *array) {
  for (CUstream streams = array, stream = streams; stream < streams + simulation.devices; stream++) {
    if (stream->queue != NULL) queue_release(stream->queue);
  }
  free(array);
}

static struct CUstream_st null_streams[MAX_FAKE_GPUS];

static void open_default_streams(void) {
  pthread_key_create(&per_thread_streams, close_per_thread_streams);
  for (int device = 0; device < simulation.devices; device++) {
    open_stream(&null_streams[device], QUEUE_NULL_STREAM, simulated_context_of(device));
  }
}

static CUstream default_stream(CUstream handle) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_default_streams);
  int device = simulated_device_of(simulated_context());
  if (handle != SIMULATED_PER_THREAD_STREAM) return &null_streams[device];
  CUstream streams = pthread_getspecific(per_thread_streams);
  if (streams == NULL) {
    if ((streams = calloc((size_t)simulation.devices, sizeof *streams)) == NULL)
      simulated_abort("no memory for a stream");
    pthread_setspecific(per_thread_streams, streams);
  }
  if (streams[device].queue == NULL) open_stream(&streams[device], QUEUE_BLOCKING, simulated_context());
  return &streams[device];
}

// Starts a call, and replaces a default stream's handle with the stream.
static unsigned begin_on(CUstream *stream) {
  SIMULATED_TRY(simulated_begin_in_context());
  if ((uintptr_t)*stream >= CUDA_DEFAULT_STREAMS) return check_handle(&live_streams, *stream);
  *stream = default_stream(*stream);
  return CUDA_SUCCESS;
}

// The runtime takes a stream of any device. The library must make the stream's context current.
static unsigned begin_work_on(CUstream *stream) {
  SIMULATED_TRY(begin_on(stream));
  if ((*stream)->is_capturing) simulated_abort("work was added to a graph");
  return simulation.serves_runtime || (*stream)->context == simulated_context() ? CUDA_SUCCESS
                                                                                : CUDA_ERROR_INVALID_HANDLE;
}

unsigned stream_begin_work(CUstream handle, struct queue **out) {
  SIMULATED_TRY(begin_work_on(&handle));
  *out = handle->queue;
  return CUDA_SUCCESS;
}

unsigned stream_enqueue(CUstream handle, struct command command) {
  SIMULATED_TRY(begin_work_on(&handle));
  queue_add(handle->queue, command);
  return CUDA_SUCCESS;
}

unsigned cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  SIMULATED_TRY(simulated_begin_in_context());
  if (stream == NULL || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  if ((*stream = calloc(1, sizeof **stream)) == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
  open_stream(*stream, flags == CU_STREAM_NON_BLOCKING ? QUEUE_NON_BLOCKING : QUEUE_BLOCKING, simulated_context());
  (*stream)->flags = flags;
  (*stream)->priority = priority > 0                            ? 0
                        : priority < SIMULATED_HIGHEST_PRIORITY ? SIMULATED_HIGHEST_PRIORITY
                                                                : priority;
  return add_handle(&live_streams, *stream);
}

unsigned cuStreamCreate(CUstream *stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }

unsigned cuStreamDestroy_v2(CUstream stream) {
  if ((uintptr_t)stream < CUDA_DEFAULT_STREAMS) return CUDA_ERROR_INVALID_HANDLE;
  SIMULATED_TRY(begin_work_on(&stream));
  queue_release(stream->queue);
  free_handle(&live_streams, stream);
  return CUDA_SUCCESS;
}

unsigned cuStreamGetCtx(CUstream stream, CUcontext *context) {
  bool is_default = (uintptr_t)stream < CUDA_DEFAULT_STREAMS;
  SIMULATED_TRY(is_default ? begin_on(&stream) : simulated_begin());
  if (!is_default) SIMULATED_TRY(check_handle(&live_streams, stream));
  *context = stream->context;
  return CUDA_SUCCESS;
}

unsigned cuStreamGetFlags(CUstream stream, unsigned *flags) {
  SIMULATED_TRY(begin_on(&stream));
  *flags = stream->flags;
  return CUDA_SUCCESS;
}

unsigned cuStreamGetId(CUstream stream, unsigned long long *id) {
  SIMULATED_TRY(begin_on(&stream));
  *id = stream->id;
  return CUDA_SUCCESS;
}

unsigned cuStreamGetPriority(CUstream stream, int *priority) {
  SIMULATED_TRY(begin_on(&stream));
  *priority = stream->priority;
  return CUDA_SUCCESS;
}

unsigned cuStreamQuery(CUstream stream) {
  SIMULATED_TRY(begin_work_on(&stream));
  return queue_is_idle(stream->queue) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

unsigned cuStreamSynchronize(CUstream stream) {
  SIMULATED_TRY(begin_work_on(&stream));
  return queue_synchronize(stream->queue);
}

unsigned cuCtxSynchronize(void) {
  SIMULATED_TRY(simulated_begin_in_context());
  return queues_synchronize(simulated_context());
}

// A capture takes no work. It is here so that the tests can show that the library refuses it, and does not spoil it.
unsigned cuStreamBeginCapture_v2(CUstream stream, unsigned mode) {
  (void)mode;
  SIMULATED_TRY(begin_work_on(&stream));
  stream->is_capturing = true;
  captures++;
  return CUDA_SUCCESS;
}

unsigned cuStreamIsCapturing(CUstream stream, unsigned *status) {
  SIMULATED_TRY(begin_on(&stream));
  *status = stream->is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

unsigned cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  SIMULATED_TRY(begin_on(&stream));
  stream->is_capturing = false;
  captures--;
  *graph = (CUgraph)stream;
  return CUDA_SUCCESS;
}

unsigned cuGraphDestroy(CUgraph graph) { return graph != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

unsigned cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
  if (function == NULL) return CUDA_ERROR_INVALID_VALUE;
  return stream_enqueue(stream, (struct command){CALL, .function = function, .argument = argument});
}

unsigned cuEventCreate(CUevent *event, unsigned flags) {
  SIMULATED_TRY(simulated_begin_in_context());
  if (event == NULL) return CUDA_ERROR_INVALID_VALUE;
  if ((*event = malloc(sizeof **event)) == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
  **event = (struct CUevent_st){.context = simulated_context(), .flags = flags};
  return add_handle(&live_events, *event);
}

static void release_timestamp(struct timestamp *time) {
  if (time != NULL && --time->users == 0) free(time);
}

static void take_time(void *timestamp) {
  ((struct timestamp *)timestamp)->ns = clock_now_ns();
  release_timestamp(timestamp);
}

static void set_recording(CUevent event, struct mark mark, struct timestamp *time) {
  pthread_mutex_lock(&simulated_mutex);
  release_timestamp(event->time);
  event->mark = mark;
  event->time = time;
  pthread_mutex_unlock(&simulated_mutex);
}

unsigned cuEventDestroy_v2(CUevent event) {
  SIMULATED_TRY(check_handle(&live_events, event));
  set_recording(event, (struct mark){0}, NULL);
  free_handle(&live_events, event);
  return CUDA_SUCCESS;
}

unsigned cuEventRecord(CUevent event, CUstream stream) {
  SIMULATED_TRY(begin_work_on(&stream));
  SIMULATED_TRY(check_handle(&live_events, event));
  if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  struct command command = {.kind = WAIT_FOR_MARK};
  struct timestamp *time = NULL;
  if (!(event->flags & CU_EVENT_DISABLE_TIMING)) {
    if ((time = malloc(sizeof *time)) == NULL) return CUDA_ERROR_OUT_OF_MEMORY;
    *time = (struct timestamp){.users = 2};
    command = (struct command){CALL_AT_ONCE, .function = take_time, .argument = time};
  }
  set_recording(event, queue_add(stream->queue, command), time);
  return CUDA_SUCCESS;
}

static unsigned find_mark(CUevent event, struct mark *out) {
  SIMULATED_TRY(check_handle(&live_events, event));
  pthread_mutex_lock(&simulated_mutex);
  *out = event->mark;
  pthread_mutex_unlock(&simulated_mutex);
  return CUDA_SUCCESS;
}

unsigned cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  struct command command = {.kind = WAIT_FOR_MARK};
  SIMULATED_TRY(find_mark(event, &command.mark));
  return flags == 0 ? stream_enqueue(stream, command) : CUDA_ERROR_INVALID_VALUE;
}

unsigned cuEventQuery(CUevent event) {
  struct mark mark;
  SIMULATED_TRY(simulated_begin_in_context());
  SIMULATED_TRY(find_mark(event, &mark));
  if (captures > 0 && !simulated_is_relaxed()) simulated_abort("a query has spoilt a capture");
  return mark_is_reached(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

unsigned cuEventSynchronize(CUevent event) {
  struct mark mark;
  SIMULATED_TRY(simulated_begin_in_context());
  SIMULATED_TRY(find_mark(event, &mark));
  return mark_await(mark);
}

unsigned simulated_elapsed_time(float *milliseconds, CUevent start, CUevent end) {
  SIMULATED_TRY(check_handle(&live_events, start));
  SIMULATED_TRY(check_handle(&live_events, end));
  pthread_mutex_lock(&simulated_mutex);
  unsigned error = start->time == NULL || end->time == NULL || start->context != end->context
                       ? CUDA_ERROR_INVALID_HANDLE
                   : start->time->ns == 0 || end->time->ns == 0 ? CUDA_ERROR_NOT_READY
                                                                : CUDA_SUCCESS;
  if (error == CUDA_SUCCESS) *milliseconds = (float)((double)(end->time->ns - start->time->ns) / MILLISECOND_NS);
  pthread_mutex_unlock(&simulated_mutex);
  return error;
}
