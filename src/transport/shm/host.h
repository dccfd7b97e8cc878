// One rank's view of what the ranks of its host share: the arena, where each link lies in it, and each rank's state.
// Threads: one at a time, except for shm_host_mark_gone.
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
  bool allows_zcopy;     // once that is known
};

size_t shm_host_arena_bytes(int ranks);

// Takes over `arena`. On failure, the host must still be closed.
MUST_USE enum status shm_host_open(struct shm_host *host, int rank, struct local_ranks ranks, struct arena *arena);
void shm_host_close(struct shm_host *host);

// -1 for a rank on another host.
int shm_host_index(const struct shm_host *host, int rank);

// The transport's `open`.
MUST_USE enum status shm_open_link(struct link *base, enum medium medium);

// Once every rank of the host is open, finds out whether this one can map their heaps.
void shm_host_probe_zcopy(struct shm_host *host);

// Whether all of them have found that they can.
bool shm_host_allows_zcopy(struct shm_host *host);

// Permanently revokes zero-copy sends. Call it before returning while peers may still read the caller's buffers; those
// reads then fail.
void shm_host_revoke_zcopy(struct shm_host *host);

// Asks the other ranks to ring the doorbell when they send or release a frame, or no longer to.
void shm_host_set_asleep(struct shm_host *host, bool asleep);

// For this rank itself, it also wakes the others.
void shm_host_mark_gone(struct shm_host *host, int rank);
