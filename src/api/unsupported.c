// What needs a GPU or encryption. Programs fail as a whole if a symbol is missing, so each exists and says no.
#include "api/api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static enum status decline(void) {
  return FAIL(STATUS_USAGE, "this needs GPU memory or GPU kernels, and Tutti does not implement it");
}

#define UNSUPPORTED(name, ...) \
  NCCL_API(name, __VA_ARGS__) { return RESULT(decline()); }
#define UNSUPPORTED_IN_GROUP(name, ...) \
  NCCL_API(name, __VA_ARGS__) { return GROUPED_RESULT(decline()); }

// Those with no result code log the refusal, and return what describes nothing.
#define UNSUPPORTED_WITH(type, nothing, name, ...) \
  API(type, name, __VA_ARGS__) {                   \
    api_report(__func__, decline(), false);        \
    return nothing;                                \
  }

static enum status check_encryption(const ncclEncryptionConfig_t *config) {
  ncclEncryptionConfig_t own = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  TRY(NOT_NULL(config));
  TRY(api_read_struct("config", config, NCCL_API_MAGIC, &own, sizeof own));
  return own.mode == NCCL_ENCRYPTION_MODE_NONE
             ? STATUS_OK
             : FAIL(STATUS_USAGE, "Tutti does not implement encryption; its traffic would be in the clear");
}

NCCL_API(ncclSetEncryption, const ncclEncryptionConfig_t *config) { return RESULT(check_encryption(config)); }

// Windows decline as NCCL's do without symmetric memory: they succeed, and are NULL.

static enum status give_null(void *out, const char *name) {
  if (out == NULL) return FAIL(STATUS_ARGUMENT, "%s is NULL", name);
  memset(out, 0, sizeof(void *));
  return STATUS_OK;
}

NCCL_API(ncclCommWindowRegister, ncclComm_t handle, void *buff, size_t size, ncclWindow_t *win, int winFlags) {
  return GROUPED_RESULT(WITH_COMM(handle, HOLD_SHARED, give_null(win, "win")));
}

NCCL_API(ncclWinGetUserPtr, ncclComm_t handle, ncclWindow_t win, void **outUserPtr) {
  return RESULT(WITH_COMM(handle, HOLD_SHARED, give_null(outUserPtr, "outUserPtr")));
}

NCCL_API(ncclCommWindowDeregister, ncclComm_t handle, ncclWindow_t win) {
  return RESULT(WITH_COMM(handle, HOLD_SHARED,
                          win == NULL ? STATUS_OK : FAIL(STATUS_ARGUMENT, "win is no window of this communicator")));
}

static enum status report_no_memory(ncclCommMemStat_t stat, uint64_t *value) {
  TRY(NOT_NULL(value));
  if ((unsigned)stat > ncclStatGpuMemTotal)
    return FAIL(STATUS_ARGUMENT, "stat is %d, and must be from 0 to %d", (int)stat, ncclStatGpuMemTotal);
  *value = 0;
  return STATUS_OK;
}

NCCL_API(ncclCommMemStats, ncclComm_t handle, ncclCommMemStat_t stat, uint64_t *value) {
  return RESULT(WITH_COMM(handle, HOLD_SHARED, report_no_memory(stat, value)));
}

// The start of ncclCommProperties_t. All that follows describes GPU features, and zero means none.
struct properties {
  size_t size;
  unsigned magic, version;
  int rank, ranks, device, nvml_device;
};
enum { KNOWN_PROPERTIES_BYTES = 152, COMM_HASH_OFFSET = 56 };

static enum status query_properties(const struct comm *comm, void *props) {
  struct properties own = {0};
  TRY(NOT_NULL(props));
  TRY(api_read_struct("props", props, NCCL_API_MAGIC, &own, sizeof own));
  own = (struct properties){own.size, own.magic, own.version, comm->rank, comm->ranks, comm->device, -1};
  char all[KNOWN_PROPERTIES_BYTES] = {0};
  memcpy(all, &own, sizeof own);
  memcpy(all + COMM_HASH_OFFSET, &comm->id, sizeof comm->id);
  memcpy(props, all, min_size(own.size, sizeof all));
  return STATUS_OK;
}

NCCL_API(ncclCommQueryProperties, ncclComm_t handle, void *props) {
  return RESULT(WITH_COMM(handle, HOLD_SHARED, query_properties(comm, props)));
}

UNSUPPORTED_IN_GROUP(ncclPutSignal, const void *buffer, size_t count, ncclDataType_t datatype, int peer,
                     ncclWindow_t window, size_t offset, int signal, int context, unsigned flags, ncclComm_t comm,
                     cudaStream_t stream)
UNSUPPORTED_IN_GROUP(ncclSignal, int peer, int signal, int context, unsigned flags, ncclComm_t comm,
                     cudaStream_t stream)
UNSUPPORTED_IN_GROUP(ncclWaitSignal, int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, cudaStream_t stream)
UNSUPPORTED(ncclCommSuspend, ncclComm_t comm, int flags)
UNSUPPORTED(ncclCommResume, ncclComm_t comm)

// The device interface.

struct team {
  int ranks, rank, stride;
};
#define NO_TEAM ((struct team){0})

UNSUPPORTED(ncclDevCommCreate, ncclComm_t comm, const void *requirements, void *out)
UNSUPPORTED(ncclDevCommDestroy, ncclComm_t comm, const void *device_comm)
UNSUPPORTED(ncclGetLsaDevicePointer, ncclWindow_t window, size_t offset, int rank, void **out)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer, ncclWindow_t window, size_t offset, void **out)
UNSUPPORTED(ncclGetMultimemDevicePointer, ncclWindow_t window, size_t offset, void *multimem, void **out)
UNSUPPORTED(ncclGetPeerDevicePointer, ncclWindow_t window, size_t offset, int peer, void **out)
UNSUPPORTED(ncclGetCftDeviceLeInfo, ncclWindow_t window, size_t offset, int peer, struct team team, void *id,
            size_t *out)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo, ncclWindow_t window, size_t offset, void *id, size_t *out)
UNSUPPORTED(ncclGetPeerDeviceLeInfo, ncclWindow_t window, size_t offset, int peer, void *id, size_t *out)
UNSUPPORTED(ncclLsaBarrierCreateRequirement, struct team team, int barriers, void *handle, void *out)
UNSUPPORTED(ncclGinBarrierCreateRequirement, ncclComm_t comm, struct team team, int barriers, void *handle, void *out)
UNSUPPORTED(ncclGinInboxA2ACreateRequirement, struct team team, int blocks, int size_log2, void *handle, void *out)
UNSUPPORTED(ncclGinOutboxCreateRequirement, int blocks, int size_log2, void *handle, void *out)
UNSUPPORTED(ncclLLA2ACreateRequirement, int blocks, int slots, void *handle, void *out)
UNSUPPORTED_WITH(int, 0, ncclLLA2ACalcSlots, int elements, int element_bytes)
UNSUPPORTED_WITH(int, -1, ncclTeamRankToLsa, ncclComm_t comm, struct team team, int rank)
UNSUPPORTED_WITH(int, -1, ncclTeamRankToWorld, ncclComm_t comm, struct team team, int rank)
UNSUPPORTED_WITH(struct team, NO_TEAM, ncclTeamWorld, ncclComm_t comm)
UNSUPPORTED_WITH(struct team, NO_TEAM, ncclTeamLsa, ncclComm_t comm)
UNSUPPORTED_WITH(struct team, NO_TEAM, ncclTeamRail, ncclComm_t comm)
UNSUPPORTED_WITH(struct team, NO_TEAM, ncclTeamCft, ncclComm_t comm, int mode)
UNSUPPORTED_WITH(struct team, NO_TEAM, ncclTeamCftMultimem, ncclComm_t comm)
