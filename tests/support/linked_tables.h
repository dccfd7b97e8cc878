// Link tables for several ranks in one thread, joined by a chosen transport.
#pragma once
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/interface.h"
#include "sched/program.h"
#include "support/testing.h"
#include "transport/link.h"

enum { LINKED_RANKS = 3 };
#define LINKED_PATIENCE_NS (60 * SECOND_NS)

struct linked_tables {
  struct linked_rank {
    struct link_table *table;
    int sockets[LINKED_RANKS];  // by peer; for the remote transport, and -1 once closed
    struct drainable_socket readers[LINKED_RANKS];
  } ranks[LINKED_RANKS];
};

static inline enum readiness linked_dial(void *context, int peer, int lane, struct drainable_socket **socket) {
  struct linked_rank *own = context;
  assert_int_equal(lane, 0);
  own->readers[peer] = (struct drainable_socket){own->sockets[peer], .mutex = PTHREAD_MUTEX_INITIALIZER};
  *socket = &own->readers[peer];
  return LINK_READY;
}

static inline void linked_tables_open_network(struct linked_tables *linked, enum network network) {
  struct fabric_contact contacts[LINKED_RANKS];
  struct fabric_setup setup = {interface_loopback(), .job = 7, .connect_timeout_ns = NEVER_NS};
  for (int rank = 0; rank < LINKED_RANKS; rank++) {
    if (link_table_open_network(linked->ranks[rank].table, network, &setup, &contacts[rank]) != STATUS_OK)
      fail_msg("%s", status_message());
  }
  for (int rank = 0; rank < LINKED_RANKS; rank++) {
    struct fabric_contact *copy = malloc(sizeof contacts);
    assert_non_null(copy);
    assert_int_equal(link_table_start_network(linked->ranks[rank].table, memcpy(copy, contacts, sizeof contacts)),
                     STATUS_OK);
  }
}

static inline void linked_tables_create(struct linked_tables *linked, const struct transport *transport) {
  static const int all[LINKED_RANKS] = {0, 1, 2};
  size_t bytes = shm_host_arena_bytes(LINKED_RANKS);
  struct arena *first = NULL;
  if (transport == &shm_transport) assert_int_equal(arena_create(bytes, &first), STATUS_OK);
  for (int rank = 0; rank < LINKED_RANKS; rank++) {
    struct linked_rank *own = &linked->ranks[rank];
    struct arena *arena = NULL;
    if (first != NULL)
      assert_int_equal(arena_adopt(DESCRIPTOR_OPEN(dup(arena_descriptor(first))), bytes, &arena), STATUS_OK);
    struct local_ranks local =
        first != NULL ? (struct local_ranks){LINKED_RANKS, all} : (struct local_ranks){1, &all[rank]};
    assert_int_equal(link_table_create(rank, LINKED_RANKS, local, arena, &own->table), STATUS_OK);
    own->table->dial = linked_dial;
    own->table->dial_context = own;
    own->sockets[rank] = -1;
    for (int peer = 0, fds[2]; peer < rank; peer++) {
      assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
      own->sockets[peer] = fds[0];
      linked->ranks[peer].sockets[rank] = fds[1];
    }
  }
  arena_release(first);
  for (enum network network = 0; network < NETWORKS; network++) {
    if (transport == networks[network] && transport->fabric != NULL) linked_tables_open_network(linked, network);
  }
}

// What the control network does when a rank leaves.
static inline void linked_tables_leave(struct linked_tables *linked, int rank) {
  struct link_table *table = linked->ranks[rank].table;
  for (int peer = 0; peer < LINKED_RANKS && !table->is_gone[rank]; peer++) {
    for (int64_t start_ns = clock_now_ns(); link_table_lanes_in_transit(table, peer) != 0; clock_sleep(MILLISECOND_NS))
      assert_true(clock_now_ns() - start_ns < LINKED_PATIENCE_NS);
  }
  link_table_stop(table, false);
  for (int peer = 0; peer < LINKED_RANKS; peer++) {
    link_table_mark_gone(linked->ranks[peer].table, rank);
    if (linked->ranks[rank].sockets[peer] >= 0) close(linked->ranks[rank].sockets[peer]);
    linked->ranks[rank].sockets[peer] = -1;
  }
}

static inline void linked_tables_destroy(struct linked_tables *linked) {
  for (int rank = 0; rank < LINKED_RANKS; rank++) linked_tables_leave(linked, rank);
  for (int rank = 0; rank < LINKED_RANKS; rank++) link_table_destroy(linked->ranks[rank].table);
}

static inline struct link *linked_link(struct linked_tables *linked, int rank, enum medium medium, int peer) {
  struct link *link = NULL;
  assert_int_equal(link_table_get(linked->ranks[rank].table, 0, medium, peer, &link), STATUS_OK);
  return link;
}
