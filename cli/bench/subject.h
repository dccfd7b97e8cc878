// The library that tutti bench measures: the command's own, or the one that --lib names.
#pragma once
#include "cli/bench/pattern.h"
#include "tutti/loader.h"
#include "tutti/tutti.h"

struct subject {
  tuttiLoader_t ccl;
  bool is_linked;
  ncclResult_t (*get_last_call)(ncclComm_t comm, tuttiCallInfo_t *info);  // NULL unless it is some Tutti
};

// One rank's place in the job.
struct membership {
  ncclComm_t measured;
  ncclComm_t control;  // of the command's own library, for the harness's sums; `measured` if that is one
  int rank, ranks;
};

// These complain, and return false, on failure. `path` may be NULL.
bool subject_open(const char *path, struct subject *out);
bool subject_check(const struct subject *subject, tuttiCclResult_t result);
bool control_check(ncclResult_t result);
bool subject_join(const struct subject *subject, struct membership *out);

// Accepts what a failed join leaves.
void subject_leave(const struct subject *subject, const struct membership *membership, bool has_failed);

// A call with its operands, in whatever memory the library takes.
struct subject_call {
  const struct pattern *pattern;
  const char *input;
  char *output;
  tuttiCclRedOp_t op;
  tuttiCclComm_t comm;
  void *stream;
};

// AlltoAll, Gather and Scatter become grouped transfers in a library without them, as in nccl-tests.
tuttiCclResult_t subject_run(const struct subject *subject, const struct subject_call *call);
