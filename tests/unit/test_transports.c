// The contract of transport/transport.h, checked on every transport, and then what shared memory adds to it. One thread
// drives all ranks in a seeded random order.
#include "support/linked_tables.h"

enum { MOST_FRAME_BYTES = 512 << 10, ENOUGH_POLLS = 10000 };

static int transport;  // under test
static struct linked_tables linked;
static bool moved;
static uint64_t payload[MOST_FRAME_BYTES / 8 + 1], destination[MOST_FRAME_BYTES / 8];

static int connect_all(void **state) {
  (void)state;
  linked_tables_create(&linked, transport);
  return 0;
}

static int disconnect_all(void **state) {
  (void)state;
  linked_tables_destroy(&linked);
  return 0;
}

static struct link *pair_link(int rank, int peer) {
  struct link *link = linked_link(&linked, rank, MEDIUM_PAIR, peer);
  assert_ptr_equal(link->transport, transports[transport]);
  return link;
}

static size_t largest(enum protocol protocol) {
  return transports[transport]->frame_bytes(MEDIUM_PAIR, protocol, LINKED_RANKS);
}

// The frame with this number from this writer. Its payload is made of words that could pass for stamps.
static struct frame frame_for(int writer, uint64_t number) {
  uint64_t seed = number * LINKED_RANKS + (uint64_t)writer;
  struct frame frame = {{number, seed}, .protocol = (enum protocol)random_below(&seed, PROTOCOLS)};
  frame.bytes = (size_t)random_below(&seed, (int)largest(frame.protocol) + 1);
  frame.bytes >>= random_below(&seed, 10);
  for (size_t i = 0; i <= frame.bytes / 8; i++) payload[i] = number + (seed + i) % 20;
  return frame;
}

static bool try_send(struct link *link, int writer, uint64_t *sent) {
  struct frame frame = frame_for(writer, *sent);
  if (link->transport->poll_send(link, &frame) != LINK_READY) return false;
  link->transport->send(link, &frame, (const char *)payload);
  memset(payload, 0xee, frame.bytes);
  ++*sent;
  return true;
}

// Polls, and pushes the writer's outstanding sends on, until there is an answer or nothing moves.
static enum readiness receive(struct link *in, struct link *out, const struct frame *frame, char *to) {
  enum readiness readiness;
  do {
    moved = false;
    if (out != NULL) out->transport->complete(out, &moved);
    readiness = in->transport->poll_receive(in, frame, to, &moved);
  } while (readiness == LINK_BLOCKED && moved);
  return readiness;
}

static void try_receive(struct link *in, struct link *out, int writer, uint64_t *taken, uint64_t sent) {
  struct frame frame = frame_for(writer, *taken);
  assert_int_equal(receive(in, out, &frame, *taken % 3 == 0 ? (char *)destination : NULL),
                   *taken < sent ? LINK_READY : LINK_BLOCKED);
  if (*taken == sent) return;
  assert_true(memcmp(in->payload, payload, frame.bytes) == 0);
  in->transport->release(in, &frame);
  ++*taken;
}

TEST(a_pair_keeps_order_and_always_has_room_for_two) {
  uint64_t seed = 1, sent[2] = {0}, taken[2] = {0};
  for (int turn = 0; turn < 60000; turn++) {
    // In phases, so that traffic is sometimes one-way for long.
    int side = random_below(&seed, 8) < turn / 1000 % 9;
    if (random_below(&seed, 2) == 0) {
      assert_true(try_send(pair_link(side, !side), side, &sent[side]) || sent[side] - taken[side] >= LINK_FRAMES);
    } else {
      try_receive(pair_link(!side, side), pair_link(side, !side), side, &taken[side], sent[side]);
    }
  }
  assert_true(taken[0] > 5000 && taken[1] > 5000);
}

TEST(a_full_link_blocks_and_its_sends_complete_as_the_peer_reads) {
  struct link *out = pair_link(0, 1), *in = pair_link(1, 0);
  struct frame frame = {.bytes = largest(PROTOCOL_SIMPLE), .protocol = PROTOCOL_SIMPLE};
  bool is_outstanding = false;
  int sent = 0;
  for (; sent < ENOUGH_POLLS && out->transport->poll_send(out, &frame) == LINK_READY; sent++) {
    memset(payload, sent, frame.bytes);
    is_outstanding = out->transport->send(out, &frame, (const char *)payload);
  }
  assert_in_range(sent, LINK_FRAMES, ENOUGH_POLLS - 1);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_BLOCKED);
  assert_int_equal(out->transport->complete(out, &moved), is_outstanding ? LINK_BLOCKED : LINK_READY);
  for (int i = 0; i < sent; i++) {
    assert_int_equal(receive(in, out, &frame, NULL), LINK_READY);
    assert_true(in->payload[0] == (char)i && in->payload[frame.bytes - 1] == (char)i);
    in->transport->release(in, &frame);
  }
  assert_int_equal(out->transport->complete(out, &moved), LINK_READY);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_READY);
}

TEST(a_wrong_signature_delivers_nothing) {
  struct frame frame = {{1, 2}, 100, PROTOCOL_LL}, other = {{1, 3}, 100, PROTOCOL_LL};
  char data[100] = "data", to[100] = "";
  struct link *out = pair_link(0, 1), *in = pair_link(1, 0);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_READY);
  out->transport->send(out, &frame, data);
  assert_int_equal(receive(in, out, &other, to), LINK_MISMATCH);
  assert_string_equal(to, "");
  assert_true(signature_equal(in->transport->next_signature(in), frame.signature));
}

TEST(a_completed_send_outlives_its_sender_whose_leaving_is_then_noticed) {
  struct frame frame = {{1, 2}, 100, PROTOCOL_LL};
  char data[100] = "data";
  struct link *out = pair_link(0, 1), *in = pair_link(1, 0);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_READY);
  out->transport->send(out, &frame, data);
  assert_int_equal(out->transport->complete(out, &moved), LINK_READY);
  linked_tables_leave(&linked, 0);
  assert_int_equal(receive(in, NULL, &frame, NULL), LINK_READY);
  assert_string_equal(in->payload, "data");
  in->transport->release(in, &frame);
  assert_int_equal(receive(in, NULL, &frame, NULL), LINK_PEER_CLOSED);
  assert_int_equal(in->transport->poll_send(in, &frame), LINK_PEER_CLOSED);
}

TEST(a_frame_wakes_a_sleeping_receiver) {
  struct frame frame = {.bytes = 8};
  struct link *out = pair_link(0, 1), *in = pair_link(1, 0);
  shm_host_set_asleep(&in->table->shm, true);
  assert_int_equal(receive(in, out, &frame, NULL), LINK_BLOCKED);
  struct pollfd target = in->transport->poll_target != NULL
                             ? in->transport->poll_target(in, false)
                             : (struct pollfd){in->table->shm.doorbell.fd, .events = POLLIN};
  assert_int_equal(poll(&target, 1, 0), 0);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_READY);
  out->transport->send(out, &frame, "payload");
  assert_int_equal(poll(&target, 1, 10000), 1);
}

TEST(a_bcast_fifo_waits_for_its_slowest_reader) {
  uint64_t seed = 2, sent = 0, taken[LINKED_RANKS] = {0};
  for (int turn = 0; turn < 30000; turn++) {
    int rank = random_below(&seed, LINKED_RANKS);
    struct link *link = linked_link(&linked, rank, MEDIUM_BCAST, 1);
    if (rank == 1) {
      assert_true(try_send(link, 1, &sent) || sent - min_size(taken[0], taken[2]) >= LINK_FRAMES);
    } else {
      try_receive(link, NULL, 1, &taken[rank], sent);
    }
  }
  assert_true(taken[0] > 5000 && taken[2] > 5000);
}

TEST(the_protocols_lay_out_data_differently) {
  struct link *out = pair_link(0, 1);
  char data[400];
  for (size_t i = 0; i < sizeof data; i++) data[i] = (char)(i + 1);
  for (enum protocol protocol = 0; protocol < PROTOCOLS; protocol++) {
    struct frame frame = {.bytes = sizeof data, .protocol = protocol};
    assert_int_equal(shm_poll_send(out, &frame), LINK_READY);
    const char *slot = link_slot(out, &frame, false);
    shm_send(out, &frame, data);
    assert_int_equal(slot != NULL, protocol == PROTOCOL_SIMPLE);
    if (slot != NULL) assert_memory_equal(slot, data, sizeof data);
  }
  const struct ring *ring = shm_of(out)->out;
  assert_memory_equal(ring->reply_buffer.header.payload, data, 40);
  assert_memory_equal(ring->reply_buffer.ll, data + 40, 56);
  assert_memory_equal(ring->reply_buffer.ll + 56, &(uint64_t){1 << 8 | TAG_OF_LOW_SIDE}, 8);
  assert_memory_equal(ring->reply_buffer.ll + 64, data + 96, 56);
  assert_memory_equal(ring->ll128[1], data, 120);
  assert_memory_equal(ring->ll128[1] + 120, &(uint64_t){2 << 8 | TAG_OF_LOW_SIDE}, 8);
}

#define LINK_TEST(name) cmocka_unit_test_setup_teardown(name, connect_all, disconnect_all)

int main(void) {
  const struct CMUnitTest contract[] = {LINK_TEST(a_pair_keeps_order_and_always_has_room_for_two),
                                        LINK_TEST(a_full_link_blocks_and_its_sends_complete_as_the_peer_reads),
                                        LINK_TEST(a_wrong_signature_delivers_nothing),
                                        LINK_TEST(a_completed_send_outlives_its_sender_whose_leaving_is_then_noticed),
                                        LINK_TEST(a_frame_wakes_a_sleeping_receiver)};
  const struct CMUnitTest shared_memory[] = {LINK_TEST(a_bcast_fifo_waits_for_its_slowest_reader),
                                             LINK_TEST(the_protocols_lay_out_data_differently)};
  int failed = 0;
  for (transport = 0; transport < TRANSPORTS; transport++)
    failed += cmocka_run_group_tests_name(transports[transport]->name, contract, NULL, NULL);
  transport = TRANSPORT_LOCAL;
  return failed + cmocka_run_group_tests(shared_memory, NULL, NULL);
}
