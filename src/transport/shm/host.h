// One rank's view of what the ranks of its host share: the arena, where each link lies in it, and each rank's state.
// Threads: one at a time, except for the last four functions.
#pragma once
#include "transport/shm/arena.h"
#include "transport/shm/rank_state.h"
#include "transport/transport.h"

// The ranks that share an arena with this one, itself included.
struct local_ranks {
  int count;
  const int *list;  // ascending
};

struct shm_host {
  struct local_ranks ranks;
  int own_index;
  struct arena *arena;        // owned; NULL if the rank is alone on its host
  struct rank_state *states;  // in the arena; by index in `ranks`
  struct doorbell doorbell;
  uint64_t zcopy_sends;  // so far
};

size_t shm_host_arena_bytes(int ranks);

// Takes over `arena`. On failure, the host must still be closed.
MUST_USE enum status shm_host_open(struct shm_host *host, int rank, struct local_ranks ranks, struct arena *arena);
void shm_host_close(struct shm_host *host);

// -1 for a rank on another host.
int shm_host_index(const struct shm_host *host, int rank);

// The transport's `open`.
MUST_USE enum status shm_open_link(struct link *base, enum medium medium);

// Permanently cancels zero-copy sends. Call it before returning while peers may still read the caller's buffers; those
// reads then fail.
void shm_host_cancel_zcopy(struct shm_host *host);

// Asks the other ranks to ring the doorbell when they send or release a frame, or no longer to.
void shm_host_set_asleep(struct shm_host *host, bool asleep);

// For this rank itself, it also wakes the others.
void shm_host_mark_gone(struct shm_host *host, int rank);

// A rank marks itself when its communicator has failed, and once it has stopped moving frames, as gone too.
void shm_host_mark_failed(struct shm_host *host);
void shm_host_stop_if_failed(struct shm_host *host);

// Whether the rank is of this host, and has not marked itself.
bool shm_host_is_without_error(const struct shm_host *host, int rank);
