#include "support/pattern_call.h"

static ncclResult_t pass_to_next(const struct pattern *pattern, const void *input, void *output, ncclComm_t comm,
                                 cudaStream_t stream) {
  ncclGroupStart();  // its end reports any failure within
  ncclSend(input, pattern->count, pattern->type, (pattern->rank + 1) % pattern->ranks, comm, stream);
  ncclRecv(output, pattern->count, pattern->type, (pattern->rank + pattern->ranks - 1) % pattern->ranks, comm, stream);
  return ncclGroupEnd();
}

#define EITHER(name, ...)                                                                          \
  (config != NULL ? name##Config(input, output, pattern->count, __VA_ARGS__, comm, stream, config) \
                  : name(input, output, pattern->count, __VA_ARGS__, comm, stream))

ncclResult_t pattern_call(const struct pattern *pattern, const void *input, void *output, ncclRedOp_t op,
                          ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config) {
  switch (pattern->kind) {
    case BROADCAST: return EITHER(ncclBroadcast, pattern->type, pattern->root);
    case REDUCE: return EITHER(ncclReduce, pattern->type, op, pattern->root);
    case ALL_GATHER: return EITHER(ncclAllGather, pattern->type);
    case REDUCE_SCATTER: return EITHER(ncclReduceScatter, pattern->type, op);
    case ALL_REDUCE: return EITHER(ncclAllReduce, pattern->type, op);
    case ALL_TO_ALL: return EITHER(ncclAlltoAll, pattern->type);
    case GATHER: return EITHER(ncclGather, pattern->type, pattern->root);
    case SCATTER: return EITHER(ncclScatter, pattern->type, pattern->root);
    default: return pass_to_next(pattern, input, output, comm, stream);
  }
}
