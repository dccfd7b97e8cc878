// All the links of one rank in one communicator. Each is opened on first use, with the transport that reaches its peer.
// A lane is a set of links, one for each peer, whose frames are independent of those of other lanes.
// Threads: one at a time, except for link_table_wake and the functions after it.
#pragma once
#include "base/socket.h"
#include "transport/shm/host.h"

// Gives the socket for a peer and a lane. While it is being connected, *socket stays NULL; link_table_wake follows.
typedef enum readiness dial_fn(void *context, int peer, int lane, struct drainable_socket **socket);

struct link_table {
  int rank, ranks;
  struct link **links[LANES][MEDIA];  // owned; by rank. A broadcast FIFO is listed under its writer
  uint64_t frames[FRAMINGS];          // sent and received so far
  struct shm_host shm;
  atomic_bool *is_gone;  // by rank
  dial_fn *dial;
  void *dial_context;
  enum network network;
  struct fabric *fabric;  // owned; NULL unless the network has fabric_ops
};

// Takes over `arena`, even on failure. It is NULL for a rank that is alone on its host.
MUST_USE enum status link_table_create(int rank, int ranks, struct local_ranks local, struct arena *arena,
                                       struct link_table **out);
// Accepts NULL.
void link_table_destroy(struct link_table *table);

// In place of TCP, for a network that has fabric_ops: its `open`, and once the ranks have exchanged contacts its
// `start`.
MUST_USE enum status link_table_open_network(struct link_table *table, enum network network,
                                             const struct fabric_setup *setup, struct fabric_contact *out);
MUST_USE enum status link_table_start_network(struct link_table *table, struct fabric_contact *contacts);

// The framing that frames of the protocol get between this rank and the peer, as a bit.
unsigned link_table_framing(const struct link_table *table, int peer, enum protocol protocol);

MUST_USE enum status link_table_open(struct link_table *table, int lane, enum medium medium, int peer,
                                     struct link **out);

MUST_USE static inline enum status link_table_get(struct link_table *table, int lane, enum medium medium, int peer,
                                                  struct link **out) {
  struct link **by_rank = table->links[lane][medium];
  *out = by_rank != NULL ? by_rank[peer] : NULL;
  return *out != NULL ? STATUS_OK : link_table_open(table, lane, medium, peer, out);
}

// Rings this rank's own doorbell, which ends a sleep in exec/wait.h.
static inline void link_table_wake(const struct link_table *table) {
  doorbell_ring(&table->shm.doorbell, table->shm.doorbell.token);
}

// As in fabric_ops. Frames that the control network's sockets carry do not count. Accepts NULL.
uint64_t link_table_lanes_in_transit(struct link_table *table, int peer);

// This rank will move no more frames. The host's other ranks are told.
void link_table_stop(struct link_table *table, bool is_process_ending);

// The rank will move no more frames.
void link_table_mark_gone(struct link_table *table, int rank);
