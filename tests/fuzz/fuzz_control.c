// Sends mutated control messages from a peer that knows the secret, as anyone does in a job without one. That may end
// the job, but only with an error: the library hangs up, and nothing crashes or leaks.
#include <glob.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "bootstrap/bootstrap.h"
#include "comm/comm.h"
#include "support/wire_peer.h"

enum { RANKS = 4, LONGEST_BODY = 2 * sizeof(struct error_report) };

// Small numbers are the ones that get past the first checks.
// Random bytes would hardly ever pass the first check.
static size_t make_probe(char *body, uint64_t *seed) {
  struct wait_probe probe;
  memcpy(&probe, body, sizeof probe);
  probe.collective = (uint32_t)random_below(seed, COLLECTIVES + 1);
  probe.path_length = (uint32_t)random_below(seed, PROBE_PATH_HOPS + 2);
  memcpy(body, &probe, sizeof probe);
  return sizeof probe;
}

static size_t make_body(enum message_kind kind, int rank, char body[LONGEST_BODY], uint64_t *seed) {
  for (size_t at = 0; at + sizeof(uint64_t) <= LONGEST_BODY; at += sizeof(uint64_t)) {
    uint64_t word = random_below(seed, 4) == 0 ? next_random(seed) : (uint64_t)random_below(seed, 10);
    memcpy(body + at, &word, sizeof word);
  }
  switch (kind) {
    case MESSAGE_GREETING: return 0;
    case MESSAGE_GOODBYE: return sizeof(struct goodbye);
    case MESSAGE_PEER_QUERY: return sizeof(uint64_t);
    case MESSAGE_REPORT: return sizeof(struct report);
    case MESSAGE_PROBE:
    case MESSAGE_PROBE_ANSWER: return make_probe(body, seed);
    case MESSAGE_CHECK_IN:
      memcpy(body, &(struct check_in){RANKS, rank, 1, .timeout_ns = 600 * (INT64_C(1) << 30)}, sizeof(struct check_in));
      return sizeof(struct check_in);
    default: return next_random(seed) % LONGEST_BODY;
  }
}

// Returns false if the message may have been a goodbye.
static bool send_message(int fd, enum message_kind kind, int rank, uint64_t *seed) {
  struct {
    struct message_header header;
    char body[LONGEST_BODY];
  } out;
  size_t bytes = make_body(kind, rank, out.body, seed);
  int way = random_below(seed, 12);
  if (way == 0) bytes = next_random(seed) % LONGEST_BODY;
  if (way == 1) memset(out.body + 4, 'x', bytes);  // no text ends
  if (way >= 2 && way <= 5 && bytes > 0) mutate(out.body, min_size(bytes, 24), seed);
  out.header = (struct message_header){kind, (uint32_t)bytes};
  if (way == 6) mutate(&out.header, sizeof out.header, seed);
  size_t total = sizeof out.header + bytes;
  peer_write(fd, &out, way == 7 ? next_random(seed) % total : total, seed);
  return kind != MESSAGE_GOODBYE && way != 6 && way != 7;
}

static enum message_kind any_kind(uint64_t *seed) { return (enum message_kind)random_below(seed, MESSAGE_KINDS + 1); }

static size_t open_descriptors(void) {
  glob_t found;
  assert_int_equal(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found), 0);
  size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

static void harass_a_root(uint64_t *seed) {
  ncclUniqueId unique, keeper;
  struct job_id id = make_id(&unique), kept = make_id(&keeper);  // the second keeps the port open if the first goes
  int fds[RANKS + 1], joiners = 1 + random_below(seed, RANKS + 1);
  for (int joiner = 0; joiner < joiners; joiner++) {
    struct hello hello = peer_hello(&id.root, PURPOSE_CHECK_IN, joiner % RANKS);
    if (random_below(seed, 16) == 0) mutate(&hello, offsetof(struct hello, token), seed);
    uint64_t code;
    fds[joiner] = peer_greet(&id.root, &id.secret, hello, &code);
    assert_true(code <= VERDICT_WRONG_VERSION);
    if (random_below(seed, 8) > 0) send_message(fds[joiner], MESSAGE_CHECK_IN, joiner % RANKS, seed);
  }
  for (int left = random_below(seed, 4); left > 0; left--)
    send_message(fds[random_below(seed, joiners)], any_kind(seed), 0, seed);
  for (int joiner = 0; joiner < joiners; joiner++) peer_finish(fds[joiner]);
  root_cancel(&id);
  root_cancel(&kept);
}

// Poses as the last rank, which has no connection of its own to rank 0.
static void harass_a_rank(uint64_t *seed) {
  ncclComm_t comms[RANKS];
  struct comm *comm = NULL;
  assert_int_equal(ncclCommInitAll(comms, RANKS, NULL), ncclSuccess);
  assert_int_equal(handle_hold(comms[0], HOLD_SHARED, &comm), STATUS_OK);
  struct contact contact = comm->bootstrap->peers[0].contact;
  struct secret secret = comm->bootstrap->endpoint.secret;
  handle_release(comms[0], HOLD_SHARED);

  struct hello hello = peer_hello(&contact, PURPOSE_CONTROL, RANKS - 1);
  bool is_a_death = random_below(seed, 8) > 0;
  if (!is_a_death) mutate(&hello, offsetof(struct hello, token), seed);
  uint64_t code;
  int fd = peer_greet(&contact, &secret, hello, &code);
  if (is_a_death) assert_int_equal(code, VERDICT_WELCOME);
  peer_write(fd, &(struct message_header){MESSAGE_GREETING, 0}, sizeof(struct message_header), NULL);
  for (int left = random_below(seed, 8); left > 0; left--) is_a_death &= send_message(fd, any_kind(seed), 0, seed);
  if (hello.purpose == PURPOSE_CONTROL) {
    peer_finish(fd);
  } else {
    close(fd);  // the other kinds are left to whoever needs them
  }
  ncclResult_t error = ncclSuccess;
  for (int tries = 0; is_a_death && error == ncclSuccess && tries < 60000; tries++) {
    assert_int_equal(ncclCommGetAsyncError(comms[0], &error), ncclSuccess);
    if (error == ncclSuccess) usleep(1000);
  }
  if (is_a_death) assert_true(error != ncclSuccess && error != ncclInProgress && error < ncclNumResults);
  for (int rank = 0; rank < RANKS; rank++) assert_int_equal(ncclCommAbort(comms[rank]), ncclSuccess);
}

static void repeat(void (*harass)(uint64_t *seed), long rounds) {
  uint64_t seed = fuzzing.seed;
  size_t before = open_descriptors();
  for (long round = 0; round < rounds; round++) harass(&seed);
  for (int tries = 0; open_descriptors() > before && tries < 60000; tries++) usleep(1000);
  assert_true(open_descriptors() <= before);
}

TEST(messages_to_a_root) { repeat(harass_a_root, fuzzing.rounds); }
TEST(messages_to_a_rank) { repeat(harass_a_rank, fuzzing.rounds / 4 + 1); }

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(messages_to_a_root), cmocka_unit_test(messages_to_a_rank)};
  return fuzzing_configure(argc, argv, 800) ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}
