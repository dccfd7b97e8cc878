// The contract of transport/transport.h, checked on every transport, and then what shared memory adds to it. One thread
// drives all ranks in a seeded random order. A network that needs a library is tested, alone, when TUTTI_NET names it.
#include <sched.h>

#include "bootstrap/network.h"
#include "support/linked_tables.h"

enum { MOST_FRAME_BYTES = 512 << 10, ENOUGH_POLLS = 10000 };

static const struct transport *transport;  // under test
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
  assert_ptr_equal(link->transport, transport);
  return link;
}

static size_t largest(enum protocol protocol) { return transport->frame_bytes(MEDIUM_PAIR, protocol, LINKED_RANKS); }

// The frame with this number from this writer. Its payload is made of words that could pass for stamps.
static struct frame frame_for(int writer, uint64_t number) {
  uint64_t seed = number * LINKED_RANKS + (uint64_t)writer;
  struct frame frame = {{number, seed}, .protocol = (enum protocol)random_below(&seed, PROTOCOLS)};
  frame.bytes = (size_t)random_below(&seed, (int)largest(frame.protocol) + 1);
  frame.bytes >>= random_below(&seed, 10);
  for (size_t i = 0; i <= frame.bytes / 8; i++) payload[i] = number + (seed + i) % 20;
  return frame;
}

// What is due takes time to cross a fabric. On the other transports here, it must be there at once.
static bool may_still_come(int64_t start_ns) {
  sched_yield();
  return transport->fabric != NULL && clock_now_ns() - start_ns < LINKED_PATIENCE_NS;
}

#define AWAIT_READY(readiness) \
  for (int64_t start_ns = clock_now_ns(); (readiness) != LINK_READY;) assert_true(may_still_come(start_ns))

// `unreleased` frames are in the link.
static void try_send(struct link *link, int writer, uint64_t *sent, uint64_t unreleased) {
  struct frame frame = frame_for(writer, *sent);
  if (unreleased < LINK_FRAMES) AWAIT_READY(link->transport->poll_send(link, &frame));
  if (link->transport->poll_send(link, &frame) != LINK_READY) return;
  char *slot = *sent % 2 == 0 && transport->slot != NULL ? transport->slot(link, &frame) : NULL;
  link->transport->send(link, &frame, slot != NULL ? memcpy(slot, payload, frame.bytes) : (const char *)payload);
  memset(payload, 0xee, frame.bytes);
  ++*sent;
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

// The same for a frame that has been sent.
static enum readiness receive_due(struct link *in, struct link *out, const struct frame *frame, char *to) {
  enum readiness readiness;
  for (int64_t start_ns = clock_now_ns(); (readiness = receive(in, out, frame, to)) == LINK_BLOCKED;)
    assert_true(may_still_come(start_ns));
  return readiness;
}

static void try_receive(struct link *in, struct link *out, int writer, uint64_t *taken, uint64_t sent) {
  struct frame frame = frame_for(writer, *taken);
  char *to = *taken % 3 == 0 ? (char *)destination : NULL;
  if (*taken == sent) {
    assert_int_equal(receive(in, out, &frame, to), LINK_BLOCKED);
    return;
  }
  assert_int_equal(receive_due(in, out, &frame, to), LINK_READY);
  assert_true(memcmp(in->payload, payload, frame.bytes) == 0);
  in->transport->release(in, &frame);
  ++*taken;
}

TEST(a_pair_keeps_order_and_always_has_room_for_two) {
  uint64_t seed = 1, sent[2] = {0}, taken[2] = {0};
  int turns = transport->fabric != NULL ? 9000 : 60000;  // a fabric takes far longer for each
  for (int turn = 0; turn < turns; turn++) {
    // In phases, so that traffic is sometimes one-way for long.
    int side = random_below(&seed, 8) < turn / 1000 % 9;
    if (random_below(&seed, 2) == 0) {
      try_send(pair_link(side, !side), side, &sent[side], sent[side] - taken[side]);
    } else {
      try_receive(pair_link(!side, side), pair_link(side, !side), side, &taken[side], sent[side]);
    }
  }
  assert_true(taken[0] > (uint64_t)turns / 12 && taken[1] > (uint64_t)turns / 12);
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
  if (transport->fabric == NULL)  // whose sends complete without the reader
    assert_int_equal(out->transport->complete(out, &moved), is_outstanding ? LINK_BLOCKED : LINK_READY);
  for (int i = 0; i < sent; i++) {
    assert_int_equal(receive_due(in, out, &frame, NULL), LINK_READY);
    assert_true(in->payload[0] == (char)i && in->payload[frame.bytes - 1] == (char)i);
    in->transport->release(in, &frame);
  }
  AWAIT_READY(out->transport->complete(out, &moved));
  AWAIT_READY(out->transport->poll_send(out, &frame));
}

// Between them, the links to rank 0 take more than any pool holds, in each size.
TEST(unread_frames_do_not_hold_up_another_link) {
  for (size_t bytes = largest(PROTOCOL_SIMPLE); bytes >= 64; bytes /= 16) {
    struct frame frame = {.bytes = bytes, .protocol = PROTOCOL_SIMPLE};
    int sent[LINKED_RANKS] = {0};
    for (int writer = 1; writer < LINKED_RANKS; writer++) {
      struct link *out = pair_link(writer, 0);
      AWAIT_READY(out->transport->poll_send(out, &frame));
      for (; sent[writer] < 100 && out->transport->poll_send(out, &frame) == LINK_READY; sent[writer]++)
        out->transport->send(out, &frame, memset(payload, writer * 100 + sent[writer], bytes));
      if (transport->fabric != NULL)
        AWAIT_READY(link_table_lanes_in_transit(out->table, 0) == 0 ? LINK_READY : LINK_BLOCKED);
    }
    for (int writer = LINKED_RANKS - 1; writer > 0; writer--) {
      struct link *in = pair_link(0, writer);
      for (int i = 0; i < sent[writer]; i++) {
        assert_int_equal(receive_due(in, pair_link(writer, 0), &frame, NULL), LINK_READY);
        assert_true(memcmp(in->payload, memset(payload, writer * 100 + i, bytes), bytes) == 0);
        in->transport->release(in, &frame);
      }
    }
  }
}

TEST(a_wrong_signature_delivers_nothing) {
  struct frame frame = {{1, 2}, 100, PROTOCOL_LL}, other = {{1, 3}, 100, PROTOCOL_LL};
  char data[100] = "data", to[100] = "";
  struct link *out = pair_link(0, 1), *in = pair_link(1, 0);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_READY);
  out->transport->send(out, &frame, data);
  assert_int_equal(receive_due(in, out, &other, to), LINK_MISMATCH);
  assert_string_equal(to, "");
  assert_true(signature_equal(in->transport->next_signature(in), frame.signature));
}

TEST(a_completed_send_outlives_its_sender_whose_leaving_is_then_noticed) {
  struct frame frame = {{1, 2}, 100, PROTOCOL_LL};
  char data[100] = "data";
  struct link *out = pair_link(0, 1), *in = pair_link(1, 0);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_READY);
  out->transport->send(out, &frame, data);
  AWAIT_READY(out->transport->complete(out, &moved));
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
  // As in exec/wait.c.
  struct pollfd targets[] = {
      {in->table->shm.doorbell.fd, .events = POLLIN},
      transport->poll_target != NULL ? transport->poll_target(in, false) : (struct pollfd){.fd = -1}};
  assert_int_equal(poll(targets, 2, 0), 0);
  assert_int_equal(out->transport->poll_send(out, &frame), LINK_READY);
  out->transport->send(out, &frame, "payload");
  assert_true(poll(targets, 2, 10000) > 0);
}

TEST(a_bcast_fifo_waits_for_its_slowest_reader) {
  uint64_t seed = 2, sent = 0, taken[LINKED_RANKS] = {0};
  for (int turn = 0; turn < 30000; turn++) {
    int rank = random_below(&seed, LINKED_RANKS);
    struct link *link = linked_link(&linked, rank, MEDIUM_BCAST, 1);
    if (rank == 1) {
      try_send(link, 1, &sent, sent - min_size(taken[0], taken[2]));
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
                                        LINK_TEST(unread_frames_do_not_hold_up_another_link),
                                        LINK_TEST(a_wrong_signature_delivers_nothing),
                                        LINK_TEST(a_completed_send_outlives_its_sender_whose_leaving_is_then_noticed),
                                        LINK_TEST(a_frame_wakes_a_sleeping_receiver)};
  const struct CMUnitTest shared_memory[] = {LINK_TEST(a_bcast_fifo_waits_for_its_slowest_reader),
                                             LINK_TEST(the_protocols_lay_out_data_differently)};
  enum network network;
  if (network_read_setting(&network) != STATUS_OK) return 2;
  transport = networks[network];
  int failed = cmocka_run_group_tests_name(transport->name, contract, NULL, NULL);
  if (network != NETWORK_TCP) return failed;
  transport = &shm_transport;
  failed += cmocka_run_group_tests_name(transport->name, contract, NULL, NULL);
  return failed + cmocka_run_group_tests(shared_memory, NULL, NULL);
}
