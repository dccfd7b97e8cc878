// All the links of one rank in one communicator, each made on first use.
// Threads: one at a time, except for fabric_wake, fabric_leave and fabric_mark_gone.
#pragma once
#include "link/arena.h"
#include "link/shm.h"
#include "link/tcp.h"

// The ranks that share an arena with this one, itself included.
struct neighbourhood {
  int count;
  const int *ranks;  // ascending
};

// Gives the socket for a peer and a lane. While it is being connected, *fd is -1; fabric_wake follows.
typedef enum readiness dial_fn(void *context, int peer, int lane, int *fd);

struct link {
  struct fabric *fabric;
  int peer, lane;
  bool is_tcp;
  struct link *next_unflushed;
  bool is_lending;  // these two are for the engine
  struct link *next_lending;
  union {
    struct shm_link shm;
    struct tcp_link tcp;
  };
};

struct fabric {
  int rank, ranks;
  struct link **links[LANES][MEDIA];  // owned; by rank. A board is listed under its writer
  struct link *unflushed;             // TCP links that hold data back
  uint64_t frames[FRAMINGS];          // sent and received so far
  uint64_t loans;                     // of those sent
  bool has_borrowers;                 // see fabric_has_borrowers

  struct doorbell doorbell;
  struct neighbourhood neighbours;
  int own_index;
  struct arena *arena;        // owned; NULL if there are no neighbours
  struct presence *presence;  // by index in `neighbours`
  atomic_bool *is_gone;       // owned; by rank
  dial_fn *dial;
  void *dial_context;
};

size_t fabric_arena_bytes(int neighbours);

// Takes over `arena`, even on failure.
MUST_USE enum status fabric_create(int rank, int ranks, struct neighbourhood neighbours, struct arena *arena,
                                   struct fabric **out);
// Accepts NULL.
void fabric_destroy(struct fabric *fabric);

// Whether links to the rank are in shared memory.
bool fabric_is_neighbour(const struct fabric *fabric, int rank);

MUST_USE enum status fabric_open_link(struct fabric *fabric, int lane, enum medium medium, int peer, struct link **out);

MUST_USE static inline enum status fabric_link(struct fabric *fabric, int lane, enum medium medium, int peer,
                                               struct link **out) {
  struct link **by_rank = fabric->links[lane][medium];
  *out = by_rank != NULL ? by_rank[peer] : NULL;
  return *out != NULL ? STATUS_OK : fabric_open_link(fabric, lane, medium, peer, out);
}

// Pushes on what TCP links hold back. Returns true if the kernel took any.
bool fabric_flush(struct fabric *fabric);

// Once every neighbour has its fabric, finds out whether this rank can read their heaps.
void fabric_try_borrowing(struct fabric *fabric);

// Whether all of them have found that they can.
bool fabric_has_borrowers(struct fabric *fabric);

// For good, before a call returns with loans unread. Their readers fail.
void fabric_recall_loans(struct fabric *fabric);

// Asks the neighbours to ring, or no longer to.
void fabric_set_asleep(struct fabric *fabric, bool asleep);
void fabric_wake(const struct fabric *fabric);

// Tells the neighbours that this rank will move no more frames.
void fabric_leave(struct fabric *fabric);
void fabric_mark_gone(struct fabric *fabric, int rank);
