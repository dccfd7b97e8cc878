// How a program ends calls that are stuck.
#include <inttypes.h>

#include "api/api.h"
#include "base/clock.h"
#include "exec/executor.h"

static enum status set_timeout(ncclComm_t handle, int64_t timeoutMs) {
  struct comm *comm;
  if (timeoutMs < 0) return FAIL(STATUS_ARGUMENT, "timeoutMs is %" PRId64 ", and must not be negative", timeoutMs);
  TRY(api_hold_running(handle, &comm));
  int64_t timeout_ns = timeoutMs < NEVER_NS / MILLISECOND_NS ? timeoutMs * MILLISECOND_NS : 0;
  executor_set_timeout(comm->executor, timeout_ns);
  handle_release(handle, HOLD_SHARED);
  return STATUS_OK;
}

EXPORT ncclResult_t tuttiCommSetTimeout(ncclComm_t comm, int64_t timeoutMs) {
  return RESULT(set_timeout(comm, timeoutMs));
}

static enum status set_check(ncclComm_t handle, int (*check)(void *), void *context) {
  struct comm *comm;
  TRY(api_hold(handle, HOLD_DRIVING, &comm));
  executor_set_interrupt_check(comm->executor, check, context);
  handle_release(handle, HOLD_DRIVING);
  return STATUS_OK;
}

EXPORT ncclResult_t tuttiCommSetInterruptCheck(ncclComm_t comm, int (*check)(void *context), void *context) {
  return RESULT(set_check(comm, check, context));
}
