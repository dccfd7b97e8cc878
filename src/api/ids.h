// Unique ids at the interface, and init from them.
// Threads: any.
#pragma once
#include <stdlib.h>

#include "comm/init_job.h"

struct place {
  int ranks, rank;
  const int *device;  // NULL for the current one
  bool must_block;    // whatever NCCL_COMM_BLOCKING says
};

MUST_USE enum status init_rank(ncclComm_t *comm, struct place place, int nId, const ncclUniqueId *commIds,
                               const ncclConfig_t *config);

static inline void id_write(const struct job_id *id, ncclUniqueId *out) {
  memset(out, 0, sizeof *out);
  memcpy(out, id, sizeof *id);
}

// With `ids` NULL, the init job gets one zeroed id.
MUST_USE static inline enum status ids_read(const ncclUniqueId *ids, int count, struct init_job *job) {
  job->ids = calloc((size_t)count, sizeof *job->ids);
  job->id_count = count;
  if (job->ids == NULL) return FAIL_NO_MEMORY("the unique ids");
  for (int i = 0; ids != NULL && i < count; i++) {
    memcpy(&job->ids[i], &ids[i], sizeof *job->ids);
    sa_family_t family = job->ids[i].root.address.any.sa_family;
    if (job->ids[i].magic != WIRE_MAGIC || (family != AF_INET && family != AF_INET6)) {
      return FAIL(STATUS_ARGUMENT,
                  "commId did not come from this library's ncclGetUniqueId, or was damaged on its way");
    }
  }
  return STATUS_OK;
}
