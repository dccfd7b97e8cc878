// This module calls the library that tutti bench measures: the command's own, or the one that --lib names. A rank owns
// its communicators from library_join to library_leave.
#pragma once
#include "cli/bench/pattern.h"
#include "tutti/loader.h"
#include "tutti/tutti.h"

struct library {
  tuttiLoader_t ccl;
  bool is_linked;
  ncclResult_t (*get_last_call)(ncclComm_t comm, tuttiCallInfo_t *info);  // NULL unless it is some Tutti
};

// One rank's place in the job.
struct rank_comms {
  ncclComm_t measured;
  ncclComm_t control;  // of the command's own library, for the harness's sums; `measured` if that is one
  int rank, ranks;
};

// These print an error, and return false, on failure. `path` may be NULL.
bool library_open(const char *path, struct library *out);
bool library_check(const struct library *library, tuttiCclResult_t result);
bool control_check(ncclResult_t result);
bool library_join(const struct library *library, struct rank_comms *out);

// Accepts what a failed join leaves.
void library_leave(const struct library *library, const struct rank_comms *comms, bool has_failed);

// A call with its operands, in whatever memory the library takes.
struct library_call {
  const struct pattern *pattern;
  const char *input;
  char *output;
  tuttiCclRedOp_t op;
  tuttiCclComm_t comm;
  void *stream;
};

// AlltoAll, Gather and Scatter become grouped transfers in a library without them, as in nccl-tests.
tuttiCclResult_t library_run(const struct library *library, const struct library_call *call);
