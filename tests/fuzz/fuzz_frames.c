// Passes frames from one TCP link to another through a relay that cuts the stream into pieces, mutates signatures and
// hangs up. The receiver must deliver exactly what was sent, or say why not.
#include <stdlib.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "sched/call_fields.h"
#include "support/linked_tables.h"
#include "support/wire_peer.h"

enum { FRAMES = 6, GUARD_BYTES = 64, GUARD = 0x5a };

struct stream {
  struct frame frames[FRAMES];
  char *payloads[FRAMES];
  size_t starts[FRAMES + 1];  // in the stream
  char *bytes;
};

// Rank 0's link to rank 1, whose socket the test works by hand.
static struct link *open_link(struct linked_tables *linked, int *other_end) {
  linked_tables_create(linked, &tcp_transport);
  *other_end = linked->ranks[1].sockets[0];
  return linked_link(linked, 0, MEDIUM_PAIR, 1);
}

static size_t any_size(uint64_t *seed) {
  size_t most = tcp_transport.frame_bytes(MEDIUM_PAIR, PROTOCOL_SIMPLE, 1), near = most >> random_below(seed, 20);
  return random_below(seed, 2) ? min_size(near + next_random(seed) % 3 - (near > 0), most)
                               : next_random(seed) % (near + 1);
}

// Records what a link sends while its reader takes a little at a time.
static void record(struct stream *stream, uint64_t *seed) {
  for (int i = 0; i < FRAMES; i++) {
    stream->frames[i] = (struct frame){{next_random(seed), next_random(seed)}, .bytes = any_size(seed)};
    stream->payloads[i] = malloc(stream->frames[i].bytes + 1);
    fill_randomly(stream->payloads[i], stream->frames[i].bytes, seed);
    stream->starts[i + 1] = stream->starts[i] + sizeof(struct signature) + stream->frames[i].bytes;
  }
  size_t total = stream->starts[FRAMES];
  stream->bytes = malloc(total);
  struct linked_tables linked;
  int reader, sent = 0;
  struct link *link = open_link(&linked, &reader);
  setsockopt(linked.ranks[0].sockets[1], SOL_SOCKET, SO_SNDBUF, &(int){4096 << random_below(seed, 6)}, sizeof(int));
  for (size_t at = 0, idle = 0; at < total; idle++) {
    assert_true(idle < 1000);
    for (; sent < FRAMES && random_below(seed, 2) && tcp_transport.poll_send(link, &stream->frames[sent]) == LINK_READY;
         sent++)
      tcp_transport.send(link, &stream->frames[sent], stream->payloads[sent]);
    assert_int_not_equal(tcp_transport.complete(link, &(bool){false}), LINK_PEER_CLOSED);
    ssize_t got = read(reader, stream->bytes + at, min_size(total - at, 1 + any_size(seed)));
    at += got > 0 ? (size_t)got : 0;
    idle = got > 0 ? 0 : idle;
  }
  assert_int_equal(read(reader, &(char){0}, 1), -1);
  linked_tables_destroy(&linked);
}

struct relay {
  int fd;
  const char *next, *end;
};

static enum readiness receive(struct link *link, const struct frame *frame, char *destination, struct relay *relay,
                              uint64_t *seed) {
  for (int polls_after_the_end = 0; polls_after_the_end < 1000; polls_after_the_end += relay->next == relay->end) {
    ssize_t sent =
        send(relay->fd, relay->next, min_size((size_t)(relay->end - relay->next), 1 + any_size(seed)), MSG_NOSIGNAL);
    relay->next += sent > 0 ? sent : 0;
    if (relay->next == relay->end) shutdown(relay->fd, SHUT_WR);
    enum readiness readiness = tcp_transport.poll_receive(link, frame, destination, &(bool){false});
    if (readiness != LINK_BLOCKED) return readiness;
  }
  return LINK_BLOCKED;
}

static void replay(struct stream *stream, uint64_t *seed) {
  int victim = random_below(seed, FRAMES), way = random_below(seed, 3);
  char *start = stream->bytes + stream->starts[victim];
  struct relay relay = {.next = stream->bytes, .end = stream->bytes + stream->starts[FRAMES]};
  if (way == 1) mutate(start, sizeof(struct signature), seed);
  if (way == 2) relay.end = start + next_random(seed) % (stream->starts[victim + 1] - stream->starts[victim]);
  struct linked_tables linked;
  struct link *link = open_link(&linked, &relay.fd);
  enum readiness readiness = LINK_READY;
  for (int i = 0; i < FRAMES && readiness == LINK_READY; i++) {
    const struct frame *frame = &stream->frames[i];
    char *memory = memset(malloc(frame->bytes + GUARD_BYTES), GUARD, frame->bytes + GUARD_BYTES);
    readiness = receive(link, frame, random_below(seed, 2) ? memory : NULL, &relay, seed);
    assert_int_equal(readiness, i != victim || way == 0 ? LINK_READY : way == 1 ? LINK_MISMATCH : LINK_PEER_CLOSED);
    for (size_t at = 0; at < GUARD_BYTES; at++) assert_int_equal(memory[frame->bytes + at], GUARD);
    if (readiness == LINK_READY) {
      assert_int_equal(memcmp(link->payload, stream->payloads[i], frame->bytes), 0);
      tcp_transport.release(link, frame);
    } else if (readiness == LINK_MISMATCH) {
      struct signature found = tcp_transport.next_signature(link);
      assert_memory_equal(&found, start, sizeof found);
      struct call_fields own = signature_read(frame->signature, 1);
      describe_disagreement(0, &own, 1, found);
      assert_contains(status_message(), "rank 1");
    }
    free(memory);
  }
  linked_tables_destroy(&linked);
}

TEST(streams_of_frames) {
  uint64_t seed = fuzzing.seed;
  for (long round = 0; round < fuzzing.rounds; round++) {
    struct stream stream = {0};
    record(&stream, &seed);
    replay(&stream, &seed);
    for (int i = 0; i < FRAMES; i++) free(stream.payloads[i]);
    free(stream.bytes);
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(streams_of_frames)};
  return fuzzing_configure(argc, argv, 1000) ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}
