// Errors, versions and groups.
#include "api/api.h"

#include "base/arithmetic.h"
#include "base/settings.h"
#include "comm/thread_group.h"

enum { SIM_INFO_MAGIC = 0x74685283 };

void api_report(const char *function, enum status status, bool spoils_group) {
  if (spoils_group) group_note_failure(status);
  log_write(LOG_WARN, status_site(), "%s: %s", function + (function[0] == 'p'), status_message());
}

enum status api_refuse_unready(const struct comm *comm, uint64_t hold) {
  enum status status = error_slot_check(comm->first_error, STOP_ANY);
  handle_release(comm->handle, hold);
  return status != STATUS_OK
             ? status
             : FAIL(STATUS_ARGUMENT, "comm is still in progress; poll ncclCommGetAsyncError until it is done");
}

enum status api_read_struct(const char *name, const void *in, unsigned magic, void *out, size_t bytes) {
  struct {
    size_t size;
    unsigned magic, version;
  } header;
  memcpy(&header, in, sizeof header);
  if (header.magic != magic || header.size < sizeof header)
    return FAIL(STATUS_ARGUMENT, "%s was not set from its initializer macro", name);
  memcpy(out, in, min_size(header.size, bytes));
  return STATUS_OK;
}

enum status api_check_call_info(const tuttiCallInfo_t *info) {
  TRY(NOT_NULL(info));
  return info->size >= sizeof *info ? STATUS_OK
                                    : FAIL(STATUS_ARGUMENT, "info was not set from TUTTI_CALL_INFO_INITIALIZER");
}

static enum status get_version(int *version) {
  TRY(NOT_NULL(version));
  return setting_integer(SETTING_TUTTI_NCCL_VERSION, version);
}

NCCL_API(ncclGetVersion, int *version) { return RESULT(get_version(version)); }

EXPORT const char *tuttiGetVersion(void) { return TUTTI_VERSION; }

API(const char *, ncclGetErrorString, ncclResult_t result) {
  static const char *const texts[ncclNumResults] = {
      "no error",
      "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
      "unhandled system error (run with NCCL_DEBUG=INFO for details)",
      "internal error - please report this issue to the NCCL developers",
      "invalid argument (run with NCCL_DEBUG=WARN for details)",
      "invalid usage (run with NCCL_DEBUG=WARN for details)",
      "remote process exited or there was a network error",
      "NCCL operation in progress",
      "timeout",
  };
  return (unsigned)result < ncclNumResults ? texts[result] : "unknown result code";
}

API(const char *, ncclGetLastError, ncclComm_t comm) {
  (void)comm;
  return log_last_warning();
}

API(void, ncclResetDebugInit, void) { log_reset(); }

EXPORT void ncclResetDebugInitInternal(void);
EXPORT void ncclResetDebugInitInternal(void) { log_reset(); }

NCCL_API(ncclGroupStart, void) {
  group_start();
  return ncclSuccess;
}

NCCL_API(ncclGroupEnd, void) { return RESULT(group_end()); }

static enum status simulate(ncclSimInfo_t *simInfo) {
  ncclSimInfo_t own = NCCL_SIM_INFO_INITIALIZER;
  enum status status = NOT_NULL(simInfo);
  if (status == STATUS_OK) status = api_read_struct("simInfo", simInfo, SIM_INFO_MAGIC, &own, sizeof own);
  if (status != STATUS_OK) group_note_failure(status);  // the group ends either way
  TRY(group_simulate_end(&own.estimatedTime));
  if (status == STATUS_OK && own.size >= sizeof own) simInfo->estimatedTime = own.estimatedTime;
  return status;
}

NCCL_API(ncclGroupSimulateEnd, ncclSimInfo_t *simInfo) { return RESULT(simulate(simInfo)); }
