/* Collectives from whichever of NCCL, RCCL or Tutti is there at run time. Link libtutti-loader.a; no NCCL or CUDA
 * header is needed, and none conflicts with this one. docs/loader.md has the rules.
 *
 *   tuttiLoader_t ccl;
 *   tuttiLoaderStatus_t status;
 *   if (tuttiLoaderOpen(&ccl, NULL, 0, &status) != tuttiLoaderOk) tuttiLoaderOpenFallback(&ccl);
 *   ...
 *   tuttiCclResult_t result = ccl.AllReduce(input, output, count, tuttiCclFloat32, tuttiCclSum, comm, stream);
 *   if (tuttiLoaderCheck(&ccl, result, &status) != tuttiLoaderOk) puts(status.message);
 *
 * The loader has no state of its own, so any thread may call it. */
#ifndef TUTTI_LOADER_H_
#define TUTTI_LOADER_H_
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NCCL's types, with its numbers and layouts. */
typedef struct ncclComm *tuttiCclComm_t;

typedef struct {
  char internal[128];
} tuttiCclUniqueId_t;

typedef enum {
  tuttiCclSuccess = 0,
  tuttiCclUnhandledCudaError = 1,
  tuttiCclSystemError = 2,
  tuttiCclInternalError = 3,
  tuttiCclInvalidArgument = 4,
  tuttiCclInvalidUsage = 5,
  tuttiCclRemoteError = 6,
  tuttiCclInProgress = 7,
  tuttiCclTimeout = 8,
  tuttiCclMaxResult = 0x7fffffff
} tuttiCclResult_t;

typedef enum {
  tuttiCclInt8 = 0,
  tuttiCclUint8 = 1,
  tuttiCclInt32 = 2,
  tuttiCclUint32 = 3,
  tuttiCclInt64 = 4,
  tuttiCclUint64 = 5,
  tuttiCclFloat16 = 6,
  tuttiCclFloat32 = 7,
  tuttiCclFloat64 = 8,
  tuttiCclBfloat16 = 9,
  tuttiCclFloat8e4m3 = 10,
  tuttiCclFloat8e5m2 = 11
} tuttiCclDataType_t;

typedef enum {
  tuttiCclSum = 0,
  tuttiCclProd = 1,
  tuttiCclMax = 2,
  tuttiCclMin = 3,
  tuttiCclAvg = 4,
  tuttiCclMaxRedOp = 0x7fffffff
} tuttiCclRedOp_t;

typedef enum { tuttiCclScalarDevice = 0, tuttiCclScalarHostImmediate = 1 } tuttiCclScalarResidence_t;

/* The first form of ncclConfig_t, which every later release accepts. */
typedef struct {
  size_t size;
  unsigned int magic, version;
  int blocking;
} tuttiCclConfig_t;

#define TUTTI_CCL_CONFIG_INITIALIZER \
  { sizeof(tuttiCclConfig_t), 0xcafebeef, 21400, 1 }
#define TUTTI_CCL_SPLIT_NOCOLOR (-1)

/* A version as ncclGetVersion gives it, from 2.9 on, and the oldest that the loader accepts. */
#define TUTTI_CCL_VERSION(major, minor, patch) ((major)*10000 + (minor)*100 + (patch))
#define TUTTI_CCL_OLDEST_VERSION TUTTI_CCL_VERSION(2, 10, 0)

/* Every function, as (result, name without "nccl", parameters...). A library without a REQUIRED one is refused. An
 * OPTIONAL one that it lacks is NULL. */
/* clang-format off */
#define TUTTI_CCL_BUFFERS_ const void *sendbuff, void *recvbuff, size_t count, tuttiCclDataType_t datatype
#define TUTTI_CCL_QUEUE_ tuttiCclComm_t comm, void *stream
#define TUTTI_CCL_FUNCTIONS(REQUIRED, OPTIONAL)                                                                       \
  REQUIRED(tuttiCclResult_t, GetVersion, int *version)                                                                \
  REQUIRED(const char *, GetErrorString, tuttiCclResult_t result)                                                     \
  OPTIONAL(const char *, GetLastError, tuttiCclComm_t comm)                                                           \
  REQUIRED(tuttiCclResult_t, GetUniqueId, tuttiCclUniqueId_t *id)                                                     \
  REQUIRED(tuttiCclResult_t, CommInitRank, tuttiCclComm_t *comm, int nranks, tuttiCclUniqueId_t id, int rank)         \
  OPTIONAL(tuttiCclResult_t, CommInitRankConfig, tuttiCclComm_t *comm, int nranks, tuttiCclUniqueId_t id, int rank,   \
           tuttiCclConfig_t *config)                                                                                  \
  REQUIRED(tuttiCclResult_t, CommInitAll, tuttiCclComm_t *comms, int ndev, const int *devlist)                        \
  OPTIONAL(tuttiCclResult_t, CommSplit, tuttiCclComm_t comm, int color, int key, tuttiCclComm_t *newcomm,             \
           tuttiCclConfig_t *config)                                                                                  \
  OPTIONAL(tuttiCclResult_t, CommShrink, tuttiCclComm_t comm, int *excluded, int count, tuttiCclComm_t *newcomm,      \
           tuttiCclConfig_t *config, int flags)                                                                       \
  OPTIONAL(tuttiCclResult_t, CommFinalize, tuttiCclComm_t comm)                                                       \
  REQUIRED(tuttiCclResult_t, CommDestroy, tuttiCclComm_t comm)                                                        \
  REQUIRED(tuttiCclResult_t, CommAbort, tuttiCclComm_t comm)                                                          \
  REQUIRED(tuttiCclResult_t, CommCount, tuttiCclComm_t comm, int *count)                                              \
  REQUIRED(tuttiCclResult_t, CommUserRank, tuttiCclComm_t comm, int *rank)                                            \
  REQUIRED(tuttiCclResult_t, CommCuDevice, tuttiCclComm_t comm, int *device)                                          \
  REQUIRED(tuttiCclResult_t, CommGetAsyncError, tuttiCclComm_t comm, tuttiCclResult_t *error)                         \
  OPTIONAL(tuttiCclResult_t, MemAlloc, void **pointer, size_t bytes)                                                  \
  OPTIONAL(tuttiCclResult_t, MemFree, void *pointer)                                                                  \
  OPTIONAL(tuttiCclResult_t, CommRegister, tuttiCclComm_t comm, void *buff, size_t bytes, void **handle)              \
  OPTIONAL(tuttiCclResult_t, CommDeregister, tuttiCclComm_t comm, void *handle)                                       \
  OPTIONAL(tuttiCclResult_t, RedOpCreatePreMulSum, tuttiCclRedOp_t *op, void *scalar, tuttiCclDataType_t datatype,    \
           tuttiCclScalarResidence_t residence, tuttiCclComm_t comm)                                                  \
  OPTIONAL(tuttiCclResult_t, RedOpDestroy, tuttiCclRedOp_t op, tuttiCclComm_t comm)                                   \
  REQUIRED(tuttiCclResult_t, AllReduce, TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, TUTTI_CCL_QUEUE_)                     \
  REQUIRED(tuttiCclResult_t, Reduce, TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, int root, TUTTI_CCL_QUEUE_)              \
  REQUIRED(tuttiCclResult_t, ReduceScatter, TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, TUTTI_CCL_QUEUE_)                 \
  REQUIRED(tuttiCclResult_t, AllGather, TUTTI_CCL_BUFFERS_, TUTTI_CCL_QUEUE_)                                         \
  REQUIRED(tuttiCclResult_t, Broadcast, TUTTI_CCL_BUFFERS_, int root, TUTTI_CCL_QUEUE_)                               \
  OPTIONAL(tuttiCclResult_t, AlltoAll, TUTTI_CCL_BUFFERS_, TUTTI_CCL_QUEUE_)                                          \
  OPTIONAL(tuttiCclResult_t, Gather, TUTTI_CCL_BUFFERS_, int root, TUTTI_CCL_QUEUE_)                                  \
  OPTIONAL(tuttiCclResult_t, Scatter, TUTTI_CCL_BUFFERS_, int root, TUTTI_CCL_QUEUE_)                                 \
  REQUIRED(tuttiCclResult_t, Send, const void *sendbuff, size_t count, tuttiCclDataType_t datatype, int peer,         \
           TUTTI_CCL_QUEUE_)                                                                                          \
  REQUIRED(tuttiCclResult_t, Recv, void *recvbuff, size_t count, tuttiCclDataType_t datatype, int peer,               \
           TUTTI_CCL_QUEUE_)                                                                                          \
  REQUIRED(tuttiCclResult_t, GroupStart, void)                                                                        \
  REQUIRED(tuttiCclResult_t, GroupEnd, void)
/* clang-format on */

/* One library. It is never unloaded, since its threads may outlive any call, so this can be copied and needs no
 * closing. */
typedef struct {
#define TUTTI_CCL_FIELD_(result, name, ...) result (*name)(__VA_ARGS__);
  TUTTI_CCL_FUNCTIONS(TUTTI_CCL_FIELD_, TUTTI_CCL_FIELD_)
#undef TUTTI_CCL_FIELD_
  int version;     /* compare it with TUTTI_CCL_VERSION */
  void *handle;    /* from dlopen; NULL for the fall-back */
  char path[1024]; /* the library's file, for messages */
} tuttiLoader_t;

typedef enum {
  tuttiLoaderOk = 0,
  tuttiLoaderNotAvailable = 1, /* there is no usable library */
  tuttiLoaderInProgress = 2,   /* a non-blocking communicator is still at work */
  tuttiLoaderInvalidArgument = 3,
  tuttiLoaderInvalidUsage = 4,
  tuttiLoaderDeviceError = 5,
  tuttiLoaderSystemError = 6,
  tuttiLoaderRemoteError = 7,
  tuttiLoaderTimeout = 8,
  tuttiLoaderInternalError = 9 /* also any result that is newer than this header */
} tuttiLoaderCode_t;

typedef struct {
  tuttiLoaderCode_t code;
  char message[2048];
} tuttiLoaderStatus_t;

/* Opens `library`, a path or a file name, and no other. If that is NULL or empty, it takes the one that the process
 * already has, or else the first usable of NCCL, RCCL and Tutti on the library path. `minVersion` may be 0.
 *
 * Returns tuttiLoaderOk, with a message that names the library, or tuttiLoaderNotAvailable, with one that lists each
 * attempt and a zeroed *loader. `status` may be NULL. */
tuttiLoaderCode_t tuttiLoaderOpen(tuttiLoader_t *loader, const char *library, int minVersion,
                                  tuttiLoaderStatus_t *status);

/* Fills the table with built-in functions for communicators of one rank, on host memory. A collective is a copy. */
void tuttiLoaderOpenFallback(tuttiLoader_t *loader);

/* Maps a function's result to a code, and adds the library's own words to `status`, which may be NULL. */
tuttiLoaderCode_t tuttiLoaderCheck(const tuttiLoader_t *loader, tuttiCclResult_t result, tuttiLoaderStatus_t *status);

/* A function outside the table, by its full name, or NULL. Cast it to its real type. */
typedef void (*tuttiLoaderFunction_t)(void);
tuttiLoaderFunction_t tuttiLoaderFind(const tuttiLoader_t *loader, const char *name);

#ifdef __cplusplus
}
#endif
#endif
