#include "transport/link_table.h"

#include <stdlib.h>

const struct transport *const transports[TRANSPORTS] = {&shm_transport, &tcp_transport};
const struct transport *const networks[NETWORKS] = {&tcp_transport, &ofi_transport};

size_t remote_frame_bytes(enum medium medium, enum protocol protocol, int host_ranks) {
  (void)medium, (void)protocol, (void)host_ranks;
  return REMOTE_FRAME_BYTES;
}

const char *framings_protocol_name(unsigned framings) {
  if (framings == 0) return "NONE";
  int first = __builtin_ctz(framings);
  return first >= FRAMING_REMOTE ? networks[first - FRAMING_REMOTE]->name : protocol_names[first];
}

const char *framings_transport_name(unsigned framings) {
  static const char *const mixed[NETWORKS] = {"SHM+TCP", "SHM+OFI"};
  if (framings >> FRAMING_REMOTE == 0) return framings == 0 ? "NONE" : transports[TRANSPORT_LOCAL]->name;
  int network = __builtin_ctz(framings >> FRAMING_REMOTE);
  return __builtin_ctz(framings) >= FRAMING_REMOTE ? networks[network]->name : mixed[network];
}

enum status link_table_create(int rank, int ranks, struct local_ranks local, struct arena *arena,
                              struct link_table **out) {
  struct link_table *table = calloc(1, sizeof *table + (size_t)ranks * sizeof *table->is_gone);
  if (table == NULL) {
    arena_release(arena);
    return FAIL_NO_MEMORY("the table of links");
  }
  *table = (struct link_table){rank, ranks, .is_gone = (atomic_bool *)(table + 1)};
  enum status status = shm_host_open(&table->shm, rank, local, arena);
  if (status == STATUS_OK) {
    *out = table;
  } else {
    link_table_destroy(table);
  }
  return status;
}

static void close_link(struct link *link) {
  if (link != NULL) link->transport->close(link);
  free(link);
}

void link_table_destroy(struct link_table *table) {
  if (table == NULL) return;
  for (int lane = 0; lane < LANES; lane++) {
    for (int medium = 0; medium < MEDIA; medium++) {
      struct link **by_rank = table->links[lane][medium];
      for (int rank = 0; by_rank != NULL && rank < table->ranks; rank++) close_link(by_rank[rank]);
      free(by_rank);
    }
  }
  if (table->fabric != NULL) networks[table->network]->fabric->close(table);
  shm_host_close(&table->shm);
  free(table);
}

unsigned link_table_framing(const struct link_table *table, int peer, enum protocol protocol) {
  return 1U << (shm_host_index(&table->shm, peer) >= 0 ? protocol : FRAMING_REMOTE + table->network);
}

enum status link_table_open(struct link_table *table, int lane, enum medium medium, int peer, struct link **out) {
  const struct transport *transport =
      shm_host_index(&table->shm, peer) >= 0 ? &shm_transport : networks[table->network];
  struct link ***by_rank = &table->links[lane][medium];
  if (*by_rank == NULL) *by_rank = calloc((size_t)table->ranks, sizeof(struct link *));
  struct link *link = *by_rank != NULL ? calloc(1, transport->link_bytes) : NULL;
  if (link == NULL) return FAIL_NO_MEMORY("a link");
  *link = (struct link){transport, table, peer, .lane = lane};
  enum status status = transport->open(link, medium);
  if (status == STATUS_OK) {
    *out = (*by_rank)[peer] = link;
  } else {
    close_link(link);
  }
  return status;
}

enum status link_table_open_network(struct link_table *table, enum network network, const struct fabric_setup *setup,
                                    struct fabric_contact *out) {
  table->network = network;
  return networks[network]->fabric->open(table, setup, out);
}

enum status link_table_start_network(struct link_table *table, struct fabric_contact *contacts) {
  return networks[table->network]->fabric->start(table, contacts);
}

uint64_t link_table_lanes_in_transit(struct link_table *table, int peer) {
  return table != NULL && table->fabric != NULL ? networks[table->network]->fabric->lanes_in_transit(table, peer) : 0;
}

void link_table_stop(struct link_table *table, bool is_process_ending) {
  if (table->fabric != NULL) networks[table->network]->fabric->stop(table, is_process_ending);
  link_table_mark_gone(table, table->rank);
}

void link_table_mark_gone(struct link_table *table, int rank) {
  atomic_store_explicit(&table->is_gone[rank], true, memory_order_relaxed);
  shm_host_mark_gone(&table->shm, rank);
}
