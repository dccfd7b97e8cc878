// An old release of somebody else's library, for tutti bench --lib: NCCL's required functions and no others, passed on
// to the Tutti that BEHIND names. With FLIP_BIT set, it flips a bit in the result of each AllReduce.
#include <dlfcn.h>
#include <stdlib.h>
#include <tutti/loader.h>

static void *behind(const char *name) { return dlsym(dlopen(getenv("BEHIND"), RTLD_NOW), name); }

#define FORWARD(name, parameters, ...) \
  tuttiCclResult_t nccl##name parameters { return ((tuttiCclResult_t(*) parameters)behind("nccl" #name))(__VA_ARGS__); }
#define BUFFERS sendbuff, recvbuff, count, datatype

FORWARD(GetVersion, (int *version), version)
FORWARD(GetUniqueId, (tuttiCclUniqueId_t * id), id)
FORWARD(CommInitRank, (tuttiCclComm_t * comm, int ranks, tuttiCclUniqueId_t id, int rank), comm, ranks, id, rank)
FORWARD(CommInitAll, (tuttiCclComm_t * comms, int count, const int *devices), comms, count, devices)
FORWARD(CommDestroy, (tuttiCclComm_t comm), comm)
FORWARD(CommAbort, (tuttiCclComm_t comm), comm)
FORWARD(CommCount, (tuttiCclComm_t comm, int *count), comm, count)
FORWARD(CommUserRank, (tuttiCclComm_t comm, int *rank), comm, rank)
FORWARD(CommCuDevice, (tuttiCclComm_t comm, int *device), comm, device)
FORWARD(CommGetAsyncError, (tuttiCclComm_t comm, tuttiCclResult_t *error), comm, error)
FORWARD(Reduce, (TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, int root, TUTTI_CCL_QUEUE_), BUFFERS, op, root, comm, stream)
FORWARD(ReduceScatter, (TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, TUTTI_CCL_QUEUE_), BUFFERS, op, comm, stream)
FORWARD(AllGather, (TUTTI_CCL_BUFFERS_, TUTTI_CCL_QUEUE_), BUFFERS, comm, stream)
FORWARD(Broadcast, (TUTTI_CCL_BUFFERS_, int root, TUTTI_CCL_QUEUE_), BUFFERS, root, comm, stream)
FORWARD(Send, (const void *buffer, size_t count, tuttiCclDataType_t datatype, int peer, TUTTI_CCL_QUEUE_), buffer,
        count, datatype, peer, comm, stream)
FORWARD(Recv, (void *buffer, size_t count, tuttiCclDataType_t datatype, int peer, TUTTI_CCL_QUEUE_), buffer, count,
        datatype, peer, comm, stream)
FORWARD(GroupStart, (void), )
FORWARD(GroupEnd, (void), )

const char *ncclGetErrorString(tuttiCclResult_t result) {
  return result == tuttiCclSuccess ? "" : "the forwarder's words";
}

tuttiCclResult_t ncclAllReduce(TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, TUTTI_CCL_QUEUE_) {
  tuttiCclResult_t result = ((__typeof__(ncclAllReduce) *)behind("ncclAllReduce"))(BUFFERS, op, comm, stream);
  if (getenv("FLIP_BIT") != NULL) *(char *)recvbuff ^= 1;
  return result;
}
