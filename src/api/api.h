// What every exported function shares: how it is defined, how it holds a communicator, and how it reports a failure.
// Threads: any.
#pragma once
#include "base/log.h"
#include "base/status.h"
#include "comm/comm.h"
#include "tutti/tutti.h"

#define EXPORT __attribute__((visibility("default")))

// Defines pncclX, and ncclX as a weak alias of it, as NCCL does.
#define API(type, name, ...)                                             \
  EXPORT type p##name(__VA_ARGS__);                                      \
  EXPORT type name(__VA_ARGS__) __attribute__((weak, alias("p" #name))); \
  EXPORT type p##name(__VA_ARGS__)
#define NCCL_API(name, ...) API(ncclResult_t, name, __VA_ARGS__)

// Logs a failure and keeps its text for ncclGetLastError. With `spoils_group`, the open group fails too.
__attribute__((cold)) void api_report(const char *function, enum status status, bool spoils_group);

static inline ncclResult_t api_finish(const char *function, enum status status, bool spoils_group) {
  if (status != STATUS_OK && status != STATUS_IN_PROGRESS) api_report(function, status, spoils_group);
  return (ncclResult_t)status;
}

// For calls that act at once, and for those that a group holds back.
#define RESULT(status) api_finish(__func__, status, false)
#define GROUPED_RESULT(status) api_finish(__func__, status, true)

#define NOT_NULL(argument) ((argument) != NULL ? STATUS_OK : FAIL(STATUS_ARGUMENT, "%s is NULL", #argument))

// Ends the hold, and fails with the reason.
MUST_USE enum status api_refuse_unready(const struct comm *comm, uint64_t hold);

// Holds a communicator that is idle and whose init has succeeded.
MUST_USE static inline enum status api_hold(ncclComm_t handle, uint64_t hold, struct comm **out) {
  if (handle_hold(handle, hold, out) != STATUS_OK) return STATUS_ARGUMENT;
  return atomic_load_explicit(&(*out)->is_ready, memory_order_acquire) ? STATUS_OK : api_refuse_unready(*out, hold);
}

// The same with HOLD_SHARED, but work may be going on in the background.
MUST_USE static inline enum status api_hold_running(ncclComm_t handle, struct comm **out) {
  TRY(handle_peek(handle, out));
  return atomic_load_explicit(&(*out)->is_ready, memory_order_acquire) ? STATUS_OK
                                                                       : api_refuse_unready(*out, HOLD_SHARED);
}

// Evaluates `action`, an enum status that uses `comm`, while the handle is held.
#define WITH_COMM(handle, hold, action)                \
  __extension__({                                      \
    struct comm *comm;                                 \
    enum status held_ = api_hold(handle, hold, &comm); \
    if (held_ == STATUS_OK) {                          \
      held_ = (action);                                \
      handle_release(handle, hold);                    \
    }                                                  \
    held_;                                             \
  })

// What ncclCommDestroy and ncclCommAbort do. Their names may lead to another library in the process.
MUST_USE enum status api_end(ncclComm_t handle, enum absence why);

// What every call demands of a buffer of `count` elements.
MUST_USE enum status api_check_elements(const char *name, const void *buffer, size_t count, ncclDataType_t datatype);

MUST_USE enum status api_check_call_info(const tuttiCallInfo_t *info);

// Copies the part of a versioned struct that both sides know over `out`, which holds the defaults.
MUST_USE enum status api_read_struct(const char *name, const void *in, unsigned magic, void *out, size_t bytes);
