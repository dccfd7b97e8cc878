// This file implements communicators of one rank, on host memory. A collective copies at once, even in a group, and a
// transfer copies once its other half has been posted.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "tutti/loader.h"

#define REFUSE_IF(condition, message)                             \
  do {                                                            \
    if (condition) return fail(tuttiCclInvalidArgument, message); \
  } while (0)

struct local_comm {
  int device;
};

struct transfer {
  struct transfer *next;
  tuttiCclComm_t comm;
  const void *source;
  void *target;
  size_t bytes;
  bool is_send;
};

static _Thread_local const char *last_error;
static _Thread_local struct {
  int depth;
  tuttiCclResult_t result;     // the first failure
  struct transfer *unmatched;  // owned; oldest first
} group;

static tuttiCclResult_t fail(tuttiCclResult_t result, const char *message) {
  last_error = message;
  if (group.depth > 0 && group.result == tuttiCclSuccess) group.result = result;
  return result;
}

static tuttiCclResult_t get_version(int *version) {
  REFUSE_IF(version == NULL, "version is NULL");
  *version = TUTTI_CCL_OLDEST_VERSION;
  return tuttiCclSuccess;
}

static const char *get_error_string(tuttiCclResult_t result) {
  static const char *const names[] = {"no error",       "device error",     "system error",
                                      "internal error", "invalid argument", "invalid usage",
                                      "remote error",   "in progress",      "timeout"};
  return (size_t)result < sizeof names / sizeof *names ? names[result] : "unknown result";
}

static const char *get_last_error(tuttiCclComm_t comm) {
  (void)comm;
  return last_error != NULL ? last_error : "";
}

static tuttiCclResult_t get_unique_id(tuttiCclUniqueId_t *id) {
  REFUSE_IF(id == NULL, "id is NULL");
  *id = (tuttiCclUniqueId_t){{0}};
  return tuttiCclSuccess;
}

static tuttiCclResult_t init_all(tuttiCclComm_t *comm, int ranks, const int *devices) {
  REFUSE_IF(comm == NULL, "comm is NULL");
  *comm = NULL;
  REFUSE_IF(ranks < 1, "a communicator needs at least one rank");
  if (ranks > 1)
    return fail(tuttiCclInvalidUsage, "the built-in fall-back has only one rank; more need NCCL, RCCL or Tutti");
  struct local_comm *local = malloc(sizeof *local);
  if (local == NULL) return fail(tuttiCclSystemError, "out of memory");
  local->device = devices != NULL ? devices[0] : 0;
  *comm = (tuttiCclComm_t)local;
  return tuttiCclSuccess;
}

static tuttiCclResult_t init_rank(tuttiCclComm_t *comm, int ranks, tuttiCclUniqueId_t id, int rank) {
  (void)id;
  REFUSE_IF(rank < 0 || rank >= ranks, "rank must be from 0 to nranks - 1");
  return init_all(comm, ranks, NULL);
}

static tuttiCclResult_t init_rank_config(tuttiCclComm_t *comm, int ranks, tuttiCclUniqueId_t id, int rank,
                                         tuttiCclConfig_t *config) {
  (void)config;
  return init_rank(comm, ranks, id, rank);
}

static tuttiCclResult_t finalize(tuttiCclComm_t comm) {
  (void)comm;
  return tuttiCclSuccess;
}

static tuttiCclResult_t destroy(tuttiCclComm_t comm) {
  free(comm);
  return tuttiCclSuccess;
}

static tuttiCclResult_t answer(tuttiCclComm_t comm, int *out, int value) {
  REFUSE_IF(comm == NULL || out == NULL, "comm, or the place for the answer, is NULL");
  *out = value;
  return tuttiCclSuccess;
}

static tuttiCclResult_t count_ranks(tuttiCclComm_t comm, int *count) { return answer(comm, count, 1); }
static tuttiCclResult_t user_rank(tuttiCclComm_t comm, int *rank) { return answer(comm, rank, 0); }
static int device_of(tuttiCclComm_t comm) { return comm != NULL ? ((struct local_comm *)comm)->device : 0; }
static tuttiCclResult_t get_device(tuttiCclComm_t comm, int *device) { return answer(comm, device, device_of(comm)); }

static tuttiCclResult_t get_async_error(tuttiCclComm_t comm, tuttiCclResult_t *error) {
  REFUSE_IF(comm == NULL || error == NULL, "comm, or the place for the answer, is NULL");
  *error = tuttiCclSuccess;
  return tuttiCclSuccess;
}

static tuttiCclResult_t split(tuttiCclComm_t comm, int color, int key, tuttiCclComm_t *child,
                              tuttiCclConfig_t *config) {
  (void)key;
  (void)config;
  REFUSE_IF(comm == NULL || child == NULL, "comm or newcomm is NULL");
  *child = NULL;
  return color == TUTTI_CCL_SPLIT_NOCOLOR ? tuttiCclSuccess : init_all(child, 1, &(int){device_of(comm)});
}

static tuttiCclResult_t measure(size_t count, tuttiCclDataType_t datatype, int rank, tuttiCclComm_t comm,
                                size_t *bytes) {
  static const size_t element_bytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  REFUSE_IF(comm == NULL, "comm is NULL");
  REFUSE_IF(rank != 0, "the root or peer must be 0, the only rank");
  REFUSE_IF((size_t)datatype >= sizeof element_bytes / sizeof *element_bytes, "datatype is unknown");
  REFUSE_IF(count > PTRDIFF_MAX / element_bytes[datatype], "count is too large");
  *bytes = count * element_bytes[datatype];
  return tuttiCclSuccess;
}

static tuttiCclResult_t reduce(TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, int root, TUTTI_CCL_QUEUE_) {
  (void)stream;
  size_t bytes = 0;
  tuttiCclResult_t result = measure(count, datatype, root, comm, &bytes);
  if (result != tuttiCclSuccess) return result;
  REFUSE_IF((unsigned)op > tuttiCclAvg, "op is unknown");
  REFUSE_IF(bytes > 0 && (sendbuff == NULL || recvbuff == NULL), "a buffer is NULL");
  if (bytes > 0 && sendbuff != recvbuff) memmove(recvbuff, sendbuff, bytes);
  return tuttiCclSuccess;
}

static tuttiCclResult_t reduce_for_all(TUTTI_CCL_BUFFERS_, tuttiCclRedOp_t op, TUTTI_CCL_QUEUE_) {
  return reduce(sendbuff, recvbuff, count, datatype, op, 0, comm, stream);
}

static tuttiCclResult_t copy_with_root(TUTTI_CCL_BUFFERS_, int root, TUTTI_CCL_QUEUE_) {
  return reduce(sendbuff, recvbuff, count, datatype, tuttiCclSum, root, comm, stream);
}

static tuttiCclResult_t copy(TUTTI_CCL_BUFFERS_, TUTTI_CCL_QUEUE_) {
  return copy_with_root(sendbuff, recvbuff, count, datatype, 0, comm, stream);
}

static tuttiCclResult_t post(struct transfer own, size_t count, tuttiCclDataType_t datatype, int peer) {
  tuttiCclResult_t result = measure(count, datatype, peer, own.comm, &own.bytes);
  if (result != tuttiCclSuccess) return result;
  REFUSE_IF(own.bytes > 0 && own.source == NULL && own.target == NULL, "a buffer is NULL");
  if (group.depth == 0) return fail(tuttiCclInvalidUsage, "a rank can send to itself only within a group");
  struct transfer **link = &group.unmatched;
  while (*link != NULL && ((*link)->comm != own.comm || (*link)->is_send == own.is_send)) link = &(*link)->next;
  if (*link == NULL) {
    if ((*link = malloc(sizeof own)) == NULL) return fail(tuttiCclSystemError, "out of memory");
    **link = own;
    return tuttiCclSuccess;
  }
  struct transfer other = **link;
  free(*link);
  *link = other.next;
  if (other.bytes != own.bytes) return fail(tuttiCclInvalidUsage, "a send and its receive differ in size");
  const void *source = own.is_send ? own.source : other.source;
  void *target = own.is_send ? other.target : own.target;
  if (source != NULL && target != NULL) memmove(target, source, own.bytes);
  return tuttiCclSuccess;
}

static tuttiCclResult_t post_send(const void *sendbuff, size_t count, tuttiCclDataType_t datatype, int peer,
                                  TUTTI_CCL_QUEUE_) {
  (void)stream;
  return post((struct transfer){.comm = comm, .source = sendbuff, .is_send = true}, count, datatype, peer);
}

static tuttiCclResult_t post_receive(void *recvbuff, size_t count, tuttiCclDataType_t datatype, int peer,
                                     TUTTI_CCL_QUEUE_) {
  (void)stream;
  return post((struct transfer){.comm = comm, .target = recvbuff}, count, datatype, peer);
}

static tuttiCclResult_t group_start(void) {
  if (group.depth++ == 0) group.result = tuttiCclSuccess;
  return tuttiCclSuccess;
}

static tuttiCclResult_t group_end(void) {
  if (group.depth == 0) return fail(tuttiCclInvalidUsage, "no group is open");
  if (--group.depth > 0) return tuttiCclSuccess;
  if (group.unmatched != NULL && group.result == tuttiCclSuccess)
    group.result = fail(tuttiCclInvalidUsage, "a send or receive has no other half in its group");
  for (struct transfer *next; group.unmatched != NULL; group.unmatched = next) {
    next = group.unmatched->next;
    free(group.unmatched);
  }
  return group.result;
}

void tuttiLoaderOpenFallback(tuttiLoader_t *loader) {
  *loader = (tuttiLoader_t){
      .GetVersion = get_version,
      .GetErrorString = get_error_string,
      .GetLastError = get_last_error,
      .GetUniqueId = get_unique_id,
      .CommInitRank = init_rank,
      .CommInitRankConfig = init_rank_config,
      .CommInitAll = init_all,
      .CommSplit = split,
      .CommFinalize = finalize,
      .CommDestroy = destroy,
      .CommAbort = destroy,
      .CommCount = count_ranks,
      .CommUserRank = user_rank,
      .CommCuDevice = get_device,
      .CommGetAsyncError = get_async_error,
      .AllReduce = reduce_for_all,
      .Reduce = reduce,
      .ReduceScatter = reduce_for_all,
      .AllGather = copy,
      .Broadcast = copy_with_root,
      .AlltoAll = copy,
      .Gather = copy_with_root,
      .Scatter = copy_with_root,
      .Send = post_send,
      .Recv = post_receive,
      .GroupStart = group_start,
      .GroupEnd = group_end,
      .version = TUTTI_CCL_OLDEST_VERSION,
      .path = "the built-in one-rank fall-back",
  };
}
