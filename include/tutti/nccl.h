/* NCCL's programming interface as Tutti implements it. The names, numbers and layouts are those of NCCL 2.32.3, and
 * no CUDA header is needed. A program may use NVIDIA's header instead; whichever comes first wins.
 *
 * Work on ordinary memory is complete when the call, or the outermost ncclGroupEnd, returns ncclSuccess. docs/api.md
 * has the rules, and docs/streams.md those for work that is queued. */
#ifndef NCCL_H_
#define NCCL_H_
#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 3
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23203
#define NCCL_VERSION(X, Y, Z) (((X) <= 2 && (Y) <= 8 ? (X)*1000 : (X)*10000) + (Y)*100 + (Z))

#ifdef __cplusplus
extern "C" {
#endif

/* The same types as CUDA's, so both headers can be included. */
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow_vidmem *ncclWindow_t;
typedef struct ncclParamHandle *ncclParamHandle_t;

#define NCCL_COMM_NULL NULL
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 1
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_GIN_ONLY 4
#define NCCL_WIN_CFT_COUNTED 8
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
  ncclTimeout = 8,
  ncclNumResults = 9
} ncclResult_t;

typedef enum {
  ncclInt8 = 0,
  ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclHalf = 6,
  ncclFloat32 = 7,
  ncclFloat = 7,
  ncclFloat64 = 8,
  ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFloat8e5m2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

/* Values from ncclNumOps up come from ncclRedOpCreatePreMulSum. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum { ncclScalarDevice = 0, ncclScalarHostImmediate = 1 } ncclScalarResidence_t;

typedef enum {
  ncclStatGpuMemSuspend = 0,
  ncclStatGpuMemSuspended = 1,
  ncclStatGpuMemPersist = 2,
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

typedef enum {
  ncclHostCftDefault = INT_MIN,
  ncclHostCftEnable = 1,
  ncclHostCftDisable = 2,
  ncclHostCftFallback = 3
} ncclHostCftMode_t;

typedef enum {
  ncclNvlsHostModeDefault = INT_MIN,
  ncclNvlsHostModeEnable = 0,
  ncclNvlsHostModeDisableTransport = 1,
  ncclNvlsHostModeDisableSymmetricMultimem = 2,
  ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

typedef enum { NCCL_ENCRYPTION_MODE_NONE = 0, NCCL_ENCRYPTION_MODE_PSK = 1 } ncclEncryptionMode_t;

/* Start each of these structs from its initializer. Tutti acts on blocking, minCTAs, maxCTAs (as channels) and
 * commName, and only checks the fields that concern GPUs. */
typedef struct ncclConfig_v23100 {
  size_t size;
  unsigned int magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare, trafficClass;
  const char *commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched, graphUsageMode;
  int numRmaCtx, maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig, rmaEagerInit, hostCftMode;
  int nvlsHostMode;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                                  \
  {                                                                                                              \
    sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN,  \
        INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, \
        INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN                                                              \
  }

typedef struct ncclConfigExt {
  struct ncclConfigExt *next;
  struct {
    int vendorId, optionId;
  } key;
  union {
    int i;
    const char *s;
    void *raw;
  } val;
} ncclConfigExt_t;

/* Every rank must pass the same. algSelection lists algorithms as NCCL_ALGO does, each with an optional protocol, as
 * in "ring_ll,tree". */
typedef struct ncclCollConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  ncclConfigExt_t *ext;
  int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
  const char *algSelection;
  int forceAlgSelection, CTAPolicy;
  uint64_t userProfilerTag;
  cudaEvent_t launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER                                                                                 \
  {                                                                                                                 \
    sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, 1, \
        INT_MIN, 0, NULL                                                                                            \
  }

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic, version;
  float estimatedTime; /* microseconds */
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER \
  { sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT }

typedef struct ncclEncryptionConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  ncclEncryptionMode_t mode;
  const char *psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER \
  { sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, NULL }

typedef struct {
  int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

/* Each function has a twin whose name starts with p, for tools that wrap the first. */
#define NCCL_TWINS_(type, name, ...) \
  type name(__VA_ARGS__);            \
  type p##name(__VA_ARGS__)
#define NCCL_CALL_(name, ...) NCCL_TWINS_(ncclResult_t, name, __VA_ARGS__)

NCCL_CALL_(ncclGetVersion, int *version);
NCCL_TWINS_(const char *, ncclGetErrorString, ncclResult_t result);
/* The latest error of this thread, or of the process if this thread has had none. `comm` is ignored. */
NCCL_TWINS_(const char *, ncclGetLastError, ncclComm_t comm);
NCCL_TWINS_(void, ncclResetDebugInit, void);

/* Making communicators. One process gets an id and passes it to all ranks. */
NCCL_CALL_(ncclGetUniqueId, ncclUniqueId *uniqueId);
NCCL_CALL_(ncclCommInitRank, ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank);
NCCL_CALL_(ncclCommInitRankConfig, ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config);
NCCL_CALL_(ncclCommInitRankScalable, ncclComm_t *newcomm, int nranks, int myrank, int nId, ncclUniqueId *commIds,
           ncclConfig_t *config);
NCCL_CALL_(ncclCommInitAll, ncclComm_t *comms, int ndev, const int *devlist);
NCCL_CALL_(ncclCommSplit, ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config);
NCCL_CALL_(ncclCommShrink, ncclComm_t comm, int *excludeRanksList, int excludeRanksCount, ncclComm_t *newcomm,
           ncclConfig_t *config, int shrinkFlags);
NCCL_CALL_(ncclCommGetUniqueId, ncclComm_t comm, ncclUniqueId *uniqueId);
NCCL_CALL_(ncclCommGrow, ncclComm_t comm, int nRanks, const ncclUniqueId *uniqueId, int rank, ncclComm_t *newcomm,
           ncclConfig_t *config);

/* Ending them. None waits for a peer. */
NCCL_CALL_(ncclCommFinalize, ncclComm_t comm);
NCCL_CALL_(ncclCommDestroy, ncclComm_t comm);
NCCL_CALL_(ncclCommAbort, ncclComm_t comm);
NCCL_CALL_(ncclCommRevoke, ncclComm_t comm, int revokeFlags);

NCCL_CALL_(ncclCommCount, ncclComm_t comm, int *count);
NCCL_CALL_(ncclCommUserRank, ncclComm_t comm, int *rank);
NCCL_CALL_(ncclCommCuDevice, ncclComm_t comm, int *device);
NCCL_CALL_(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *asyncError);

NCCL_CALL_(ncclMemAlloc, void **ptr, size_t size);
NCCL_CALL_(ncclMemFree, void *ptr);
NCCL_CALL_(ncclCommRegister, ncclComm_t comm, void *buff, size_t size, void **handle);
NCCL_CALL_(ncclCommDeregister, ncclComm_t comm, void *handle);

/* A sum in which each rank first multiplies its input by its own scalar. */
NCCL_CALL_(ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
           ncclScalarResidence_t residence, ncclComm_t comm);
NCCL_CALL_(ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm);

/* Each collective also has a form that ends in Config and takes an ncclCollConfig_t, which may be NULL. */
#define NCCL_COLLECTIVE_(name, ...)                                                                                 \
  NCCL_CALL_(name, const void *sendbuff, void *recvbuff, __VA_ARGS__, ncclComm_t comm, cudaStream_t stream);        \
  NCCL_CALL_(name##Config, const void *sendbuff, void *recvbuff, __VA_ARGS__, ncclComm_t comm, cudaStream_t stream, \
             const ncclCollConfig_t *config)

/* name(sendbuff, recvbuff, ..., comm, stream) */
NCCL_COLLECTIVE_(ncclAllReduce, size_t count, ncclDataType_t datatype, ncclRedOp_t op);
NCCL_COLLECTIVE_(ncclReduce, size_t count, ncclDataType_t datatype, ncclRedOp_t op, int root);
NCCL_COLLECTIVE_(ncclReduceScatter, size_t recvcount, ncclDataType_t datatype, ncclRedOp_t op);
NCCL_COLLECTIVE_(ncclAllGather, size_t sendcount, ncclDataType_t datatype);
NCCL_COLLECTIVE_(ncclBroadcast, size_t count, ncclDataType_t datatype, int root);
NCCL_COLLECTIVE_(ncclAlltoAll, size_t count, ncclDataType_t datatype);
NCCL_COLLECTIVE_(ncclGather, size_t count, ncclDataType_t datatype, int root);
NCCL_COLLECTIVE_(ncclScatter, size_t count, ncclDataType_t datatype, int root);
NCCL_CALL_(ncclBcast, void *buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
           cudaStream_t stream);

/* A transfer may wait for its other half, so put those that depend on each other in a group. */
NCCL_CALL_(ncclSend, const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
           cudaStream_t stream);
NCCL_CALL_(ncclRecv, void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
           cudaStream_t stream);

NCCL_CALL_(ncclGroupStart, void);
NCCL_CALL_(ncclGroupEnd, void);
NCCL_CALL_(ncclGroupSimulateEnd, ncclSimInfo_t *simInfo);

/* Settings, by their variables' names. */
NCCL_CALL_(ncclParamBind, ncclParamHandle_t *out, const char *key);
NCCL_CALL_(ncclParamGetI8, ncclParamHandle_t h, int8_t *out);
NCCL_CALL_(ncclParamGetI16, ncclParamHandle_t h, int16_t *out);
NCCL_CALL_(ncclParamGetI32, ncclParamHandle_t h, int32_t *out);
NCCL_CALL_(ncclParamGetI64, ncclParamHandle_t h, int64_t *out);
NCCL_CALL_(ncclParamGetU8, ncclParamHandle_t h, uint8_t *out);
NCCL_CALL_(ncclParamGetU16, ncclParamHandle_t h, uint16_t *out);
NCCL_CALL_(ncclParamGetU32, ncclParamHandle_t h, uint32_t *out);
NCCL_CALL_(ncclParamGetU64, ncclParamHandle_t h, uint64_t *out);
NCCL_CALL_(ncclParamGetStr, ncclParamHandle_t h, const char **out);
NCCL_CALL_(ncclParamGet, ncclParamHandle_t h, void *out, int maxLen, int *len);
NCCL_CALL_(ncclParamGetParameter, const char *key, const char **value, int *valueLen);
NCCL_CALL_(ncclParamGetAllParameterKeys, const char ***table, int *tableLen);
NCCL_TWINS_(void, ncclParamDumpAll, void);

/* These need a GPU or encryption. They decline, in the ways that docs/api.md lists. */
NCCL_CALL_(ncclSetEncryption, const ncclEncryptionConfig_t *config);
NCCL_CALL_(ncclCommWindowRegister, ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win, int winFlags);
NCCL_CALL_(ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t win);
NCCL_CALL_(ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t win, void **outUserPtr);
NCCL_CALL_(ncclPutSignal, const void *localbuff, size_t count, ncclDataType_t datatype, int peer, ncclWindow_t peerWin,
           size_t peerWinOffset, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm, cudaStream_t stream);
NCCL_CALL_(ncclSignal, int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm, cudaStream_t stream);
NCCL_CALL_(ncclWaitSignal, int nDesc, ncclWaitSignalDesc_t *signalDescs, ncclComm_t comm, cudaStream_t stream);
NCCL_CALL_(ncclCommSuspend, ncclComm_t comm, int flags);
NCCL_CALL_(ncclCommResume, ncclComm_t comm);
NCCL_CALL_(ncclCommMemStats, ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value);

#undef NCCL_COLLECTIVE_
#undef NCCL_CALL_
#undef NCCL_TWINS_

#ifdef __cplusplus
}
#endif
#endif
