// Unique ids under `tutti run`, as the ranks see them. cli/launch/broker.c is the other side.
//
// There every id is unique, and yet each rank may pass an id of its own for one communicator, as NCCL_COMM_ID allows.
// The maker of an id cannot know which of the two its program does, so an id names no root. At init each rank shows
// its id to the launcher's broker, which sees all of them, and answers with a root that it has started.
// Threads: any.
#pragma once
#include "bootstrap/bootstrap.h"
#include "bootstrap/root.h"

// The local socket of a launcher, and the proof that it wants.
struct broker_address {
  uint64_t name;
  struct secret secret;
};

// From NCCL_COMM_ID and TUTTI_SECRET, so a program that changes either gets NCCL's meaning of them. False without them.
bool broker_locate(struct broker_address *out);

enum broker_subject { BROKER_FIND_ROOT, BROKER_NOTE_CUDA_RUNTIME };

// One for each connection. A rank that asks for a root stays connected until it has met the others or given up.
struct broker_request {
  struct secret secret;
  uint32_t version, subject;
  uint64_t id;
  int32_t ranks, rank;
  int32_t job_ranks, job_rank;  // as the process's launcher tells them; 0 without one
  int64_t warning_ns, timeout_ns;
  uint64_t is_maker;  // this process made the id
  uint64_t threads;   // a hash of the program's threads, or 0 if it has only the one that is in init
};

// With STATUS_IN_PROGRESS the text is a warning, and another reply follows.
struct broker_reply {
  uint32_t status;
  struct job_id root;
  char text[MESSAGE_BYTES / 2];
};

// Returns false, and leaves *out alone, unless `tutti run` set this process's NCCL_COMM_ID.
bool broker_make_id(struct job_id *out);

// Waits for the root behind such an id. The caller closes *connection, which may be -1, when it has met the others.
MUST_USE enum status broker_find_root(const struct bootstrap *bootstrap, int rank, int ranks, const struct job_id *id,
                                      struct job_id *root, int *connection);

// Tells the launcher, if there is one, that this process has loaded the CUDA runtime.
void broker_note_cuda_runtime(void);
