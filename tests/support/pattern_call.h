// Turns a pattern, the description of a collective and its data in cli/bench/pattern.h, into the NCCL call.
#pragma once
#include "cli/bench/pattern.h"

// With `config` NULL, it uses the plain form of the collective.
ncclResult_t pattern_call(const struct pattern *pattern, const void *input, void *output, ncclRedOp_t op,
                          ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config);
