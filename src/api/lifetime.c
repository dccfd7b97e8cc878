// Asking about communicators, and ending them.
#include "api/api.h"
#include "bootstrap/bootstrap.h"
#include "comm/thread_group.h"
#include "exec/executor.h"

static enum status store(int *out, const char *name, int value) {
  if (out == NULL) return FAIL(STATUS_ARGUMENT, "%s is NULL", name);
  *out = value;
  return STATUS_OK;
}

#define QUERY(name, argument, field)                      \
  NCCL_API(name, ncclComm_t handle, int *argument) {      \
    struct comm *comm;                                    \
    enum status status = api_hold_running(handle, &comm); \
    if (status != STATUS_OK) return RESULT(status);       \
    status = store(argument, #argument, comm->field);     \
    handle_release(handle, HOLD_SHARED);                  \
    return RESULT(status);                                \
  }

QUERY(ncclCommCount, count, ranks)
QUERY(ncclCommUserRank, rank, rank)
QUERY(ncclCommCuDevice, device, device)

static enum status get_async_error(ncclComm_t handle, ncclResult_t *asyncError) {
  struct comm *comm;
  TRY(NOT_NULL(asyncError));
  TRY(handle_peek(handle, &comm));
  bool is_busy = handle_is_busy(handle);
  // While work goes on, its buffers are in use, so even a failure is not reported yet.
  enum status status = is_busy ? STATUS_IN_PROGRESS : comm_async_error(comm);
  if (status != STATUS_OK && !is_busy) {
    log_remember(status_message());
    if (!atomic_exchange_explicit(&comm->has_logged_error, true, memory_order_relaxed))
      log_write(LOG_WARN, status_site(), "%s", status_message());
  }
  handle_release(handle, HOLD_SHARED);
  *asyncError = (ncclResult_t)status;
  return STATUS_OK;
}

NCCL_API(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *asyncError) {
  return RESULT(get_async_error(comm, asyncError));
}

static enum status get_last_call(const struct comm *comm, tuttiCallInfo_t *info) {
  tuttiCallInfo_t own;
  TRY(api_check_call_info(info));
  TRY(executor_describe_last(comm->executor, &own));
  own.size = info->size;
  *info = own;
  return STATUS_OK;
}

static enum status hold_for_last_call(ncclComm_t handle, tuttiCallInfo_t *info) {
  return WITH_COMM(handle, HOLD_DRIVING, get_last_call(comm, info));
}

EXPORT ncclResult_t tuttiCommGetLastCall(ncclComm_t comm, tuttiCallInfo_t *info) {
  return RESULT(hold_for_last_call(comm, info));
}

static enum status check_is_live(const struct comm *comm) {
  if (comm_is_revoked(comm)) return FAIL(STATUS_ARGUMENT, "comm has been revoked already");
  if (atomic_load_explicit(&comm->is_finalized, memory_order_relaxed))
    return FAIL(STATUS_ARGUMENT, "comm has been finalized already");
  return STATUS_OK;
}

static enum status finalize(struct comm *comm) {
  TRY(check_is_live(comm));
  executor_await(comm->executor);
  TRY(comm_health(comm));
  atomic_store_explicit(&comm->is_finalized, true, memory_order_relaxed);
  return STATUS_OK;
}

NCCL_API(ncclCommFinalize, ncclComm_t handle) {
  return handle == NULL ? ncclSuccess : GROUPED_RESULT(WITH_COMM(handle, HOLD_SHARED, finalize(comm)));
}

static enum status revoke_work(ncclComm_t handle, int flags) {
  struct comm *comm;
  if (flags != NCCL_REVOKE_DEFAULT)
    return FAIL(STATUS_ARGUMENT, "revokeFlags is %d, and must be NCCL_REVOKE_DEFAULT", flags);
  TRY(api_hold_running(handle, &comm));
  enum status status = check_is_live(comm);
  if (status == STATUS_OK) comm_revoke(comm);
  handle_release(handle, HOLD_SHARED);
  return status;
}

NCCL_API(ncclCommRevoke, ncclComm_t comm, int revokeFlags) {
  return comm == NULL ? ncclSuccess : RESULT(revoke_work(comm, revokeFlags));
}

static enum status end(ncclComm_t handle, enum absence why) {
  struct comm *comm;
  if (handle == NULL) return STATUS_OK;
  TRY(handle_peek(handle, &comm));
  if (why == ABSENT_ABORTED) bootstrap_abort(comm->bootstrap);
  handle_release(handle, HOLD_SHARED);
  return group_submit_closing(handle, why);
}

NCCL_API(ncclCommDestroy, ncclComm_t comm) { return GROUPED_RESULT(end(comm, ABSENT_DESTROYED)); }

NCCL_API(ncclCommAbort, ncclComm_t comm) { return RESULT(end(comm, ABSENT_ABORTED)); }
