// Making communicators from others: split, shrink and grow.
#include "api/api.h"
#include "api/config.h"
#include "api/ids.h"
#include "bootstrap/bootstrap.h"
#include "comm/thread_group.h"

// Splits and grows involve every rank, and share a count. Each set of survivors has its own.
enum { SERIES_OF_ALL_RANKS = 0 };

// On success, the init job holds the parent as well.
static enum status create_child_job(struct comm *parent, enum init_job_kind kind, uint64_t child_series,
                                    const ncclConfig_t *config, ncclComm_t *newcomm, struct init_job **out) {
  struct comm_config own = parent->config;
  TRY(config_read(config, &own));
  TRY(init_job_create(kind, &own, newcomm, out));
  enum status status = init_job_set_parent(*out, parent, child_series);
  if (status != STATUS_OK) init_jobs_cancel(*out);
  return status;
}

static enum status begin(const struct comm *parent, ncclComm_t *newcomm) {
  TRY(NOT_NULL(newcomm));
  *newcomm = NULL;
  return atomic_load_explicit(&parent->is_finalized, memory_order_relaxed)
             ? FAIL(STATUS_USAGE, "comm has been finalized")
             : STATUS_OK;
}

static enum status split(struct comm *parent, int color, int key, ncclComm_t *newcomm, const ncclConfig_t *config) {
  struct init_job *job;
  TRY(begin(parent, newcomm));
  TRY(comm_health(parent));
  TRY(create_child_job(parent, INIT_JOB_SPLIT, SERIES_OF_ALL_RANKS, config, newcomm, &job));
  job->color = color;
  job->key = key;
  return group_submit_init_job(job);
}

NCCL_API(ncclCommSplit, ncclComm_t handle, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config) {
  return GROUPED_RESULT(WITH_COMM(handle, HOLD_SHARED, split(comm, color, key, newcomm, config)));
}

// `survivors` has room for every rank, and is zeroed.
static enum status list_survivors(const struct comm *parent, const int *excludeRanksList, int excludeRanksCount,
                                  int *survivors, int *count) {
  TRY(NOT_NULL(excludeRanksList));
  if (excludeRanksCount < 1)
    return FAIL(STATUS_ARGUMENT, "excludeRanksCount is %d, and must be at least 1", excludeRanksCount);
  for (int i = 0; i < excludeRanksCount; i++) {
    int rank = excludeRanksList[i];
    if (rank < 0 || rank >= parent->ranks)
      return FAIL(STATUS_ARGUMENT, "excludeRanksList[%d] is %d, and must be from 0 to %d", i, rank, parent->ranks - 1);
    if (rank == parent->rank)
      return FAIL(STATUS_ARGUMENT, "excludeRanksList has rank %d itself; only the ranks that stay may call", rank);
    survivors[rank] = -1;
  }
  *count = 0;
  for (int rank = 0; rank < parent->ranks; rank++) {
    if (survivors[rank] != -1) survivors[(*count)++] = rank;
  }
  return STATUS_OK;
}

static enum status shrink(struct comm *parent, const int *excluded, int excluded_count, ncclComm_t *newcomm,
                          const ncclConfig_t *config, int flags) {
  TRY(begin(parent, newcomm));
  if (flags & ~NCCL_SHRINK_ABORT)
    return FAIL(STATUS_ARGUMENT, "shrinkFlags is %d, and must be NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT", flags);
  int count = 0, *survivors = calloc((size_t)parent->ranks, sizeof *survivors);
  if (survivors == NULL) return FAIL_NO_MEMORY("the table of ranks");
  struct init_job *job = NULL;
  enum status status = list_survivors(parent, excluded, excluded_count, survivors, &count);
  uint64_t child_series = hash_keyed(&(struct secret){{0}}, survivors, (size_t)count * sizeof *survivors);
  if (status == STATUS_OK) status = create_child_job(parent, INIT_JOB_SHRINK, child_series, config, newcomm, &job);
  if (status != STATUS_OK) {
    free(survivors);
    return status;
  }
  if (flags & NCCL_SHRINK_ABORT) comm_revoke(parent);
  job->survivors = survivors;
  job->ranks = count;
  return group_submit_init_job(job);
}

NCCL_API(ncclCommShrink, ncclComm_t handle, int *excludeRanksList, int excludeRanksCount, ncclComm_t *newcomm,
         ncclConfig_t *config, int shrinkFlags) {
  struct comm *comm;
  enum status status =
      shrinkFlags & NCCL_SHRINK_ABORT ? api_hold_running(handle, &comm) : api_hold(handle, HOLD_SHARED, &comm);
  if (status == STATUS_OK) {
    status = shrink(comm, excludeRanksList, excludeRanksCount, newcomm, config, shrinkFlags);
    handle_release(handle, HOLD_SHARED);
  }
  return GROUPED_RESULT(status);
}

static enum status get_growing_id(const struct comm *comm, ncclUniqueId *uniqueId) {
  struct job_id id;
  TRY(NOT_NULL(uniqueId));
  TRY(root_start_for(&comm->bootstrap->peers[comm->rank].contact.address, &comm->bootstrap->endpoint, &id));
  id_write(&id, uniqueId);
  return STATUS_OK;
}

NCCL_API(ncclCommGetUniqueId, ncclComm_t handle, ncclUniqueId *uniqueId) {
  return RESULT(WITH_COMM(handle, HOLD_SHARED, get_growing_id(comm, uniqueId)));
}

static enum status grow(struct comm *parent, int ranks, const ncclUniqueId *id, int rank, ncclComm_t *newcomm,
                        const ncclConfig_t *config) {
  TRY(begin(parent, newcomm));
  TRY(comm_health(parent));
  if (ranks <= parent->ranks || ranks > MAX_RANKS)
    return FAIL(STATUS_ARGUMENT, "nRanks is %d, and must be from %d to %d", ranks, parent->ranks + 1, MAX_RANKS);
  if (rank != -1) return FAIL(STATUS_ARGUMENT, "rank is %d, and must be -1 on a rank that passes its comm", rank);
  struct init_job *job;
  TRY(create_child_job(parent, INIT_JOB_GROW, SERIES_OF_ALL_RANKS, config, newcomm, &job));
  job->rank = parent->rank;
  job->ranks = ranks;
  enum status status = ids_read(id, 1, job);
  if (status == STATUS_OK) return group_submit_init_job(job);
  init_jobs_cancel(job);
  return status;
}

NCCL_API(ncclCommGrow, ncclComm_t handle, int nRanks, const ncclUniqueId *uniqueId, int rank, ncclComm_t *newcomm,
         ncclConfig_t *config) {
  if (handle != NULL)
    return GROUPED_RESULT(WITH_COMM(handle, HOLD_SHARED, grow(comm, nRanks, uniqueId, rank, newcomm, config)));
  if (uniqueId == NULL)
    return GROUPED_RESULT(FAIL(STATUS_ARGUMENT, "comm and uniqueId are both NULL; a new rank needs the id"));
  return GROUPED_RESULT(init_rank(newcomm, (struct place){.ranks = nRanks, .rank = rank}, 1, uniqueId, config));
}
