// Shared-memory links, driven from one thread in a seeded random order.
#include <unistd.h>

#include "base/descriptor.h"
#include "sched/program.h"
#include "support/testing.h"
#include "transport/link.h"

enum { RANKS = 3 };
static struct link_table *fabrics[RANKS];

static int connect_all(void **state) {
  (void)state;
  static const int ranks[RANKS] = {0, 1, 2};
  struct arena *first, *arena;
  size_t bytes = link_table_arena_bytes(RANKS);
  assert_int_equal(arena_create(bytes, &first), STATUS_OK);
  for (int rank = 0; rank < RANKS; rank++) {
    assert_int_equal(arena_adopt(DESCRIPTOR_OPEN(dup(arena_descriptor(first))), bytes, &arena), STATUS_OK);
    assert_int_equal(link_table_create(rank, RANKS, (struct neighbourhood){RANKS, ranks}, arena, &fabrics[rank]),
                     STATUS_OK);
  }
  arena_release(first);
  return 0;
}

static int disconnect_all(void **state) {
  (void)state;
  for (int rank = 0; rank < RANKS; rank++) link_table_destroy(fabrics[rank]);
  return 0;
}

static struct link *link_of(int rank, enum medium medium, int peer) {
  struct link *link = NULL;
  assert_int_equal(link_table_get(fabrics[rank], 0, medium, peer, &link), STATUS_OK);
  return link;
}

// The frame with this number from this writer. Its payload is made of words that could pass for stamps.
static struct frame frame_for(int writer, uint64_t number, uint64_t *payload) {
  uint64_t seed = number * RANKS + (uint64_t)writer;
  struct frame frame = {{number, seed}, .protocol = (enum protocol)random_below(&seed, PROTOCOLS)};
  frame.bytes = (size_t)random_below(&seed, (int)shared_frame_bytes(MEDIUM_PAIR, frame.protocol, RANKS) + 1);
  frame.bytes >>= random_below(&seed, 10);
  for (size_t i = 0; i <= frame.bytes / 8; i++) payload[i] = number + (seed + i) % 20;
  return frame;
}

static uint64_t payload[MOST_PAIR_FRAME_BYTES / 8 + 1];

static bool try_send(struct link *link, int writer, uint64_t *sent) {
  struct frame frame = frame_for(writer, *sent, payload);
  if (link_poll_send(link, &frame) != LINK_READY) return false;
  link_send(link, &frame, (const char *)payload);
  ++*sent;
  return true;
}

static void try_receive(struct link *link, int writer, uint64_t *taken, uint64_t sent) {
  struct frame frame = frame_for(writer, *taken, payload);
  assert_int_equal(link_poll_receive(link, &frame, NULL, &(bool){false}), *taken < sent ? LINK_READY : LINK_BLOCKED);
  if (*taken == sent) return;
  assert_true(memcmp(link_payload(link), payload, frame.bytes) == 0);
  link_release(link, &frame);
  ++*taken;
}

TEST(a_pair_keeps_order_and_always_has_room_for_two) {
  uint64_t seed = 1, sent[2] = {0}, taken[2] = {0};
  for (int stream_entry = 0; stream_entry < 60000; stream_entry++) {
    // In phases, so that traffic is sometimes one-way for long.
    int side = random_below(&seed, 8) < stream_entry / 1000 % 9;
    if (random_below(&seed, 2) == 0) {
      assert_true(try_send(link_of(side, MEDIUM_PAIR, !side), side, &sent[side]) ||
                  sent[side] - taken[side] >= LINK_FRAMES);
    } else {
      try_receive(link_of(!side, MEDIUM_PAIR, side), side, &taken[side], sent[side]);
    }
  }
  assert_true(taken[0] > 5000 && taken[1] > 5000);
}

TEST(a_bcast_fifo_waits_for_its_slowest_reader) {
  uint64_t seed = 2, sent = 0, taken[RANKS] = {0};
  for (int stream_entry = 0; stream_entry < 30000; stream_entry++) {
    int rank = random_below(&seed, RANKS);
    if (rank == 1) {
      assert_true(try_send(link_of(1, MEDIUM_BCAST, 1), 1, &sent) ||
                  sent - min_size(taken[0], taken[2]) >= LINK_FRAMES);
    } else {
      try_receive(link_of(rank, MEDIUM_BCAST, 1), 1, &taken[rank], sent);
    }
  }
  assert_true(taken[0] > 5000 && taken[2] > 5000);
}

TEST(the_protocols_lay_out_data_differently) {
  struct link *out = link_of(0, MEDIUM_PAIR, 1);
  char data[400];
  for (size_t i = 0; i < sizeof data; i++) data[i] = (char)(i + 1);
  for (enum protocol protocol = 0; protocol < PROTOCOLS; protocol++) {
    struct frame frame = {.bytes = sizeof data, .protocol = protocol};
    assert_int_equal(link_poll_send(out, &frame), LINK_READY);
    const char *slot = link_slot(out, &frame, false);
    link_send(out, &frame, data);
    assert_int_equal(slot != NULL, protocol == PROTOCOL_SIMPLE);
    if (slot != NULL) assert_memory_equal(slot, data, sizeof data);
    assert_int_equal(fabrics[0]->frames[protocol], 1);
  }
  const struct ring *ring = out->shm.out;
  assert_memory_equal(ring->headers[0].payload, data, 40);
  assert_memory_equal(ring->ll[0], data + 40, 56);
  assert_memory_equal(ring->ll[0] + 56, &(uint64_t){1}, 8);
  assert_memory_equal(ring->ll[0] + 64, data + 96, 56);
  assert_memory_equal(ring->ll128[1], data, 120);
  assert_memory_equal(ring->ll128[1] + 120, &(uint64_t){2}, 8);
}

TEST(a_wrong_signature_delivers_nothing_and_a_gone_peer_is_noticed) {
  struct frame frame = {{1, 2}, 100, PROTOCOL_LL}, other = {{1, 3}, 100, PROTOCOL_LL};
  char data[100] = "data", destination[100] = "";
  struct link *out = link_of(0, MEDIUM_PAIR, 1), *in = link_of(1, MEDIUM_PAIR, 0);
  assert_int_equal(link_poll_send(out, &frame), LINK_READY);
  link_send(out, &frame, data);
  link_table_leave(fabrics[0]);
  assert_int_equal(link_poll_receive(in, &other, destination, &(bool){false}), LINK_MISMATCH);
  assert_string_equal(destination, "");
  assert_int_equal(link_poll_receive(in, &frame, destination, &(bool){false}), LINK_READY);
  assert_string_equal(destination, "data");
  link_release(in, &frame);
  assert_int_equal(link_poll_receive(in, &frame, destination, &(bool){false}), LINK_PEER_CLOSED);
  assert_int_equal(link_poll_send(in, &frame), LINK_PEER_CLOSED);
}

#define LINK_TEST(name) cmocka_unit_test_setup_teardown(name, connect_all, disconnect_all)

int main(void) {
  const struct CMUnitTest tests[] = {LINK_TEST(a_pair_keeps_order_and_always_has_room_for_two),
                                     LINK_TEST(a_bcast_fifo_waits_for_its_slowest_reader),
                                     LINK_TEST(the_protocols_lay_out_data_differently),
                                     LINK_TEST(a_wrong_signature_delivers_nothing_and_a_gone_peer_is_noticed)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
