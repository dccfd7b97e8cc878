// Host streams and events.
#include "api/api.h"
#include "base/clock.h"
#include "exec/stream.h"

static enum status create(cudaStream_t *stream) {
  TRY(NOT_NULL(stream));
  return stream_create(stream);
}

EXPORT ncclResult_t tuttiStreamCreate(cudaStream_t *stream) { return RESULT(create(stream)); }

EXPORT ncclResult_t tuttiStreamDestroy(cudaStream_t stream) {
  return stream == NULL ? ncclSuccess : RESULT(stream_destroy(stream));
}

EXPORT ncclResult_t tuttiStreamQuery(cudaStream_t stream) { return RESULT(stream_wait(stream, 0)); }

EXPORT ncclResult_t tuttiStreamSynchronize(cudaStream_t stream) { return RESULT(stream_wait(stream, -1)); }

static enum status record(cudaStream_t stream, tuttiEvent_t *event) {
  TRY(NOT_NULL(event));
  return event_record(stream, event);
}

EXPORT ncclResult_t tuttiEventRecord(cudaStream_t stream, tuttiEvent_t *event) { return RESULT(record(stream, event)); }

EXPORT ncclResult_t tuttiEventWait(tuttiEvent_t event, int timeoutMs) {
  return RESULT(event_wait(event, timeoutMs * MILLISECOND_NS));
}

static enum status get_call(tuttiEvent_t event, tuttiCallInfo_t *info) {
  tuttiCallInfo_t own;
  TRY(api_check_call_info(info));
  TRY(event_describe_call(event, &own));
  own.size = info->size;
  *info = own;
  return STATUS_OK;
}

EXPORT ncclResult_t tuttiEventGetCall(tuttiEvent_t event, tuttiCallInfo_t *info) {
  return RESULT(get_call(event, info));
}

EXPORT const char *tuttiEventGetError(tuttiEvent_t event) { return event_error_message(event); }

static enum status set_callback(tuttiEvent_t event, void (*callback)(void *, ncclResult_t), void *context) {
  TRY(NOT_NULL(callback));
  return event_set_callback(event, callback, context);
}

EXPORT ncclResult_t tuttiEventSetCallback(tuttiEvent_t event, void (*callback)(void *context, ncclResult_t result),
                                          void *context) {
  return RESULT(set_callback(event, callback, context));
}

EXPORT ncclResult_t tuttiStreamWaitEvent(cudaStream_t stream, tuttiEvent_t event) {
  return RESULT(stream_wait_for_event(stream, event));
}

EXPORT ncclResult_t tuttiEventDestroy(tuttiEvent_t event) {
  return event == NULL ? ncclSuccess : RESULT(event_destroy(event));
}
