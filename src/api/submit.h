// Checks the arguments of a collective, send or receive, builds its task, and runs that or adds it to the thread's
// group. Threads: any.
#pragma once
#include "api/api.h"
#include "base/types.h"

// A call as the program made it.
struct arguments {
  enum collective collective;
  const void *sendbuff;
  void *recvbuff;
  size_t count;
  ncclDataType_t datatype;
  ncclRedOp_t op;
  int root;
  ncclComm_t comm;
  cudaStream_t stream;
  const ncclCollConfig_t *config;
};

MUST_USE enum status submit(const struct arguments *in);

// For the functions on operators, which make the same checks.
MUST_USE enum status check_datatype(ncclDataType_t datatype);
MUST_USE enum status refuse_operator(ncclRedOp_t op);
