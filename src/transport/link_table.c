#include "transport/link_table.h"

#include <stdlib.h>

const struct transport *const transports[TRANSPORTS] = {&shm_transport, &tcp_transport};

const char *framings_protocol_name(unsigned framings) {
  if (framings == 0) return "NONE";
  return framings == 1U << FRAMING_REMOTE ? transports[TRANSPORT_REMOTE]->name
                                          : protocol_names[__builtin_ctz(framings)];
}

const char *framings_transport_name(unsigned framings) {
  if (framings >> FRAMING_REMOTE == 0) return framings == 0 ? "NONE" : transports[TRANSPORT_LOCAL]->name;
  return framings == 1U << FRAMING_REMOTE ? transports[TRANSPORT_REMOTE]->name : "SHM+TCP";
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
  shm_host_close(&table->shm);
  free(table);
}

unsigned link_table_framing(const struct link_table *table, int peer, enum protocol protocol) {
  return 1U << (shm_host_index(&table->shm, peer) >= 0 ? protocol : FRAMING_REMOTE);
}

enum status link_table_open(struct link_table *table, int lane, enum medium medium, int peer, struct link **out) {
  const struct transport *transport =
      transports[shm_host_index(&table->shm, peer) >= 0 ? TRANSPORT_LOCAL : TRANSPORT_REMOTE];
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

void link_table_mark_gone(struct link_table *table, int rank) {
  atomic_store_explicit(&table->is_gone[rank], true, memory_order_relaxed);
  shm_host_mark_gone(&table->shm, rank);
}
