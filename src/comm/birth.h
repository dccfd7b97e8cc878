// The making of a communicator, as a piece of work that can run on any thread.
#pragma once
#include "boot/root.h"
#include "comm/comm.h"

enum birth_kind { BIRTH_INIT, BIRTH_SPLIT, BIRTH_SHRINK, BIRTH_GROW };

struct birth {
  enum birth_kind kind;
  struct comm *child;
  ncclComm_t handle;    // the child's
  struct comm *parent;  // NULL for BIRTH_INIT; held with parent_hold until the end
  uint64_t parent_hold;
  uint64_t lineage_kind, lineage;   // births of one kind are counted, and the count names them
  const struct fault *guardian;     // the parent's fault that ends the birth
  struct tombstone *tombstones[2];  // owned; for the meeting and the child, should they fail
  bool has_met;
  ncclComm_t *out;
  int rank, ranks;     // for init and grow
  struct job_id *ids;  // owned. For grow, zeroed if the caller has none
  int id_count;
  int color, key;  // for split
  int *survivors;  // owned; for shrink, `ranks` of them

  pthread_t thread;
  struct failure result;
  struct birth *next;
};

// Makes a birth with its child. The caller fills in the rest, and then runs or cancels it.
MUST_USE enum status birth_create(enum birth_kind kind, const struct comm_config *config, ncclComm_t *out,
                                  struct birth **birth);

// Holds the parent, which the caller holds already, until the birth ends. On failure, the birth must be cancelled.
MUST_USE enum status birth_set_parent(struct birth *birth, struct comm *parent, uint64_t lineage_kind);

// A birth with a parent blocks, or not, as the parent does.
bool birth_is_non_blocking(const struct birth *birth);

// Runs a list side by side, since its ranks may be waiting for each other, and frees it. Returns the first failure, or
// STATUS_IN_PROGRESS if the births go on in the background.
MUST_USE enum status births_run(struct birth *list);

void births_cancel(struct birth *list);
