// Making communicators from unique ids.
#include <stdlib.h>

#include "api/api.h"
#include "api/config.h"
#include "api/ids.h"
#include "base/clock.h"
#include "base/interface.h"
#include "base/launcher.h"
#include "base/settings.h"
#include "bootstrap/join.h"
#include "comm/thread_group.h"
#include "cuda/driver.h"
#include "tutti/tutti.h"

static enum status get_unique_id(ncclUniqueId *uniqueId) {
  struct job_id id;
  TRY(NOT_NULL(uniqueId));
  TRY(job_id_create(&id));
  id_write(&id, uniqueId);
  return STATUS_OK;
}

NCCL_API(ncclGetUniqueId, ncclUniqueId *uniqueId) { return RESULT(get_unique_id(uniqueId)); }

static enum status check_place(int nranks, int rank) {
  if (nranks < 1 || nranks > MAX_RANKS)
    return FAIL(STATUS_ARGUMENT, "nranks is %d, and must be from 1 to %d", nranks, MAX_RANKS);
  if (rank < 0 || rank >= nranks)
    return FAIL(STATUS_ARGUMENT, "rank is %d, and must be from 0 to %d", rank, nranks - 1);
  return STATUS_OK;
}

enum status init_rank(ncclComm_t *comm, struct place place, int nId, const ncclUniqueId *commIds,
                      const ncclConfig_t *config) {
  TRY(NOT_NULL(comm));
  *comm = NULL;
  TRY(check_place(place.ranks, place.rank));
  TRY(NOT_NULL(commIds));
  if (nId < 1 || nId > place.ranks)
    return FAIL(STATUS_ARGUMENT, "nId is %d, and must be from 1 to nranks, %d", nId, place.ranks);
  struct comm_config own = {0};
  TRY(config_read(config, &own));
  own.is_non_blocking &= !place.must_block;
  struct init_job *job;
  TRY(init_job_create(INIT_JOB_FROM_ID, &own, comm, &job));
  job->rank = place.rank;
  job->ranks = place.ranks;
  if (place.device != NULL) job->child->device = *place.device;
  enum status status = ids_read(commIds, nId, job);
  if (status != STATUS_OK) {
    init_jobs_cancel(job);
    return status;
  }
  *comm = job->handle;  // at once, so that it can be polled or aborted
  return group_submit_init_job(job);
}

NCCL_API(ncclCommInitRank, ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  return GROUPED_RESULT(init_rank(comm, (struct place){.ranks = nranks, .rank = rank}, 1, &commId, NULL));
}

NCCL_API(ncclCommInitRankConfig, ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config) {
  return GROUPED_RESULT(init_rank(comm, (struct place){.ranks = nranks, .rank = rank}, 1, &commId, config));
}

NCCL_API(ncclCommInitRankScalable, ncclComm_t *newcomm, int nranks, int myrank, int nId, ncclUniqueId *commIds,
         ncclConfig_t *config) {
  return GROUPED_RESULT(init_rank(newcomm, (struct place){.ranks = nranks, .rank = myrank}, nId, commIds, config));
}

// For ranks that are all in this process.
static enum status make_private_id(struct job_id *id, ncclUniqueId *out) {
  union address loopback = interface_loopback();
  TRY(root_start(&loopback, id));
  id_write(id, out);
  return STATUS_OK;
}

static enum status check_devices(int ndev, const int *devlist) {
  if (ndev < 1 || ndev > MAX_RANKS)
    return FAIL(STATUS_ARGUMENT, "ndev is %d, and must be from 1 to %d", ndev, MAX_RANKS);
  int may_repeat = setting_nccl_integer(SETTING_NCCL_MULTI_RANK_GPU_ENABLE);
  int devices = cuda_mode() == CUDA_MODE_USABLE && cuda_driver.count_devices ? cuda_driver.count_devices() : INT_MAX;
  for (int i = 0; i < ndev; i++) {
    int device = devlist != NULL ? devlist[i] : i;
    if (device >= devices) return FAIL(STATUS_ARGUMENT, "device %d is beyond the %d fake GPUs", device, devices);
    if (devlist == NULL) continue;
    if (devlist[i] < 0) return FAIL(STATUS_ARGUMENT, "devlist[%d] is %d, and must not be negative", i, devlist[i]);
    for (int earlier = 0; earlier < i && !may_repeat; earlier++) {
      if (devlist[earlier] == devlist[i])
        return FAIL(STATUS_USAGE, "devlist repeats device %d; NCCL_MULTI_RANK_GPU_ENABLE=1 allows that", devlist[i]);
    }
  }
  return STATUS_OK;
}

static enum status init_all(ncclComm_t *comms, int ndev, const int *devlist) {
  TRY(NOT_NULL(comms));
  TRY(check_devices(ndev, devlist));
  struct job_id id;
  ncclUniqueId unique;
  TRY(make_private_id(&id, &unique));
  for (int rank = 0; rank < ndev; rank++) comms[rank] = NULL;
  group_start();
  enum status status = STATUS_OK;
  for (int rank = 0; rank < ndev && status == STATUS_OK; rank++) {
    status = init_rank(&comms[rank], (struct place){ndev, rank, devlist != NULL ? &devlist[rank] : &rank, true}, 1,
                       &unique, NULL);
  }
  if (status != STATUS_OK) group_note_failure(status);
  enum status ended = group_end();
  if (status == STATUS_OK && ended == STATUS_OK) return STATUS_OK;
  struct error error;
  error_save(&error, status != STATUS_OK ? status : ended);
  root_cancel(&id);
  for (int rank = 0; rank < ndev && !group_is_open(); rank++) {
    if (comms[rank] != NULL && group_submit_closing(comms[rank], ABSENT_ABORTED) == STATUS_OK) comms[rank] = NULL;
  }
  return error_restore(&error);
}

NCCL_API(ncclCommInitAll, ncclComm_t *comms, int ndev, const int *devlist) {
  return GROUPED_RESULT(init_all(comms, ndev, devlist));
}

static enum status find_root(const struct launch *launch, struct job_id *id) {
  struct rendezvous rendezvous;
  int64_t limit_ns;
  TRY(launch_rendezvous(launch, &rendezvous));
  TRY(setting_duration(SETTING_TUTTI_INIT_TIMEOUT, &limit_ns));
  // Kubernetes publishes rank 0's name only once its container is up.
  bool may_wait = getenv("KUBERNETES_SERVICE_HOST") != NULL && address_is_well_formed(rendezvous.address);
  int64_t deadline_ns = clock_now_ns() + limit_ns;
  for (;; clock_sleep(SECOND_NS / 2)) {
    enum status status =
        job_id_fix(rendezvous.address, rendezvous.origin != NULL ? rendezvous.origin : "loopback", rendezvous.job, id);
    if (status != STATUS_ARGUMENT || !may_wait || clock_now_ns() > deadline_ns) return status;
  }
}

static enum status init_from_environment(ncclComm_t *comm) {
  struct launch launch;
  struct job_id id;
  ncclUniqueId unique;
  TRY(NOT_NULL(comm));
  *comm = NULL;
  TRY(launch_read(&launch));
  if (launch.launcher == NULL) {
    return FAIL(STATUS_USAGE, "no launcher started this process; use tutti run, torchrun, mpirun or srun, or set RANK, "
                              "WORLD_SIZE and MASTER_ADDR");
  }
  TRY(launch.ranks == 1 ? make_private_id(&id, &unique) : find_root(&launch, &id));
  id_write(&id, &unique);
  return init_rank(comm, (struct place){.ranks = launch.ranks, .rank = launch.rank, .must_block = true}, 1, &unique,
                   NULL);
}

EXPORT ncclResult_t tuttiCommInitFromEnv(ncclComm_t *comm) { return GROUPED_RESULT(init_from_environment(comm)); }
