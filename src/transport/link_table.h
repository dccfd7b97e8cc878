// All the links of one rank in one communicator, each made on first use.
// Threads: one at a time, except for link_table_wake, link_table_leave and link_table_mark_gone.
#pragma once
#include "transport/shm/arena.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"

// The ranks that share an arena with this one, itself included.
struct neighbourhood {
  int count;
  const int *ranks;  // ascending
};

// Gives the socket for a peer and a lane. While it is being connected, *fd is -1; link_table_wake follows.
typedef enum readiness dial_fn(void *context, int peer, int lane, int *fd);

struct link {
  struct link_table *link_table;
  int peer, lane;
  bool is_tcp;
  struct link *next_unflushed;
  bool has_zcopy_sends;  // these two are for the engine
  struct link *next_with_zcopy;
  union {
    struct shm_link shm;
    struct tcp_link tcp;
  };
};

struct link_table {
  int rank, ranks;
  struct link **links[LANES][MEDIA];  // owned; by rank. A broadcast FIFO is listed under its writer
  struct link *unflushed;             // TCP links that hold data back
  uint64_t frames[FRAMINGS];          // sent and received so far
  uint64_t zcopy_sources;             // of those sent
  bool allows_zcopy;                  // see link_table_allows_zcopy

  struct doorbell doorbell;
  struct neighbourhood neighbours;
  int own_index;
  struct arena *arena;            // owned; NULL if there are no neighbours
  struct rank_state *rank_state;  // by index in `neighbours`
  atomic_bool *is_gone;           // owned; by rank
  dial_fn *dial;
  void *dial_context;
};

size_t link_table_arena_bytes(int neighbours);

// Takes over `arena`, even on failure.
MUST_USE enum status link_table_create(int rank, int ranks, struct neighbourhood neighbours, struct arena *arena,
                                       struct link_table **out);
// Accepts NULL.
void link_table_destroy(struct link_table *link_table);

// Whether links to the rank are in shared memory.
bool link_table_is_neighbour(const struct link_table *link_table, int rank);

MUST_USE enum status link_table_open(struct link_table *link_table, int lane, enum medium medium, int peer,
                                     struct link **out);

MUST_USE static inline enum status link_table_get(struct link_table *link_table, int lane, enum medium medium, int peer,
                                                  struct link **out) {
  struct link **by_rank = link_table->links[lane][medium];
  *out = by_rank != NULL ? by_rank[peer] : NULL;
  return *out != NULL ? STATUS_OK : link_table_open(link_table, lane, medium, peer, out);
}

// Pushes on what TCP links hold back. Returns true if the kernel took any.
bool link_table_flush(struct link_table *link_table);

// Once every neighbour has its link table, finds out whether this rank can read their heaps.
void link_table_probe_zcopy(struct link_table *link_table);

// Whether all of them have found that they can.
bool link_table_allows_zcopy(struct link_table *link_table);

// For good, before a call returns with zero-copy sends unread. Their readers fail.
void link_table_revoke_zcopy(struct link_table *link_table);

// Asks the neighbours to ring, or no longer to.
void link_table_set_asleep(struct link_table *link_table, bool asleep);
void link_table_wake(const struct link_table *link_table);

// Tells the neighbours that this rank will move no more frames.
void link_table_leave(struct link_table *link_table);
void link_table_mark_gone(struct link_table *link_table, int rank);
