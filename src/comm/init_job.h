// The making of a communicator, as a piece of work. It starts from a unique id, or from a parent that is split, shrunk
// or grown, in which case the new communicator is its child. Threads: the caller that makes a job fills it in. It then
// runs on that thread or on one of its own.
#pragma once
#include "bootstrap/root.h"
#include "comm/comm.h"

enum init_job_kind { INIT_JOB_FROM_ID, INIT_JOB_SPLIT, INIT_JOB_SHRINK, INIT_JOB_GROW };

struct init_job {
  enum init_job_kind kind;
  struct comm *child;
  ncclComm_t handle;    // the child's
  struct comm *parent;  // NULL for INIT_JOB_FROM_ID; held with parent_hold until the end
  uint64_t parent_hold;
  uint64_t child_series, child_id;          // init jobs of one kind are counted, and the count names them
  unsigned parent_reasons;                  // the parent's stop reasons that end the job
  struct failed_child *failed_children[2];  // owned; for the gathering and the child, should they fail
  bool has_gathered;
  ncclComm_t *out;
  int rank, ranks;     // for init and grow
  struct job_id *ids;  // owned. For grow, zeroed if the caller has none
  int id_count;
  int color, key;  // for split
  int *survivors;  // owned; for shrink, `ranks` of them

  pthread_t thread;
  struct error result;
  struct init_job *next;
};

// Makes an init job with its child. The caller fills in the rest, and then runs or cancels it.
MUST_USE enum status init_job_create(enum init_job_kind kind, const struct comm_config *config, ncclComm_t *out,
                                     struct init_job **job);

// Holds the parent, which the caller holds already, until the init job ends. On failure, the init job must be
// cancelled.
MUST_USE enum status init_job_set_parent(struct init_job *job, struct comm *parent, uint64_t child_series);

// An init job with a parent blocks, or not, as the parent does.
bool init_job_is_non_blocking(const struct init_job *job);

// Runs a list side by side, since its ranks may be waiting for each other, and frees it. Returns the first failure, or
// STATUS_IN_PROGRESS if the init jobs go on in the background.
MUST_USE enum status init_jobs_run(struct init_job *list);

void init_jobs_cancel(struct init_job *list);
