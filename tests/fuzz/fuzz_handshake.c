// Mutates handshakes in both directions. Nobody gets in, and the job that is starting meanwhile is none the worse.
#include <unistd.h>

#include "support/wire_peer.h"

static void spoil_a_hello(const struct job_id *id, uint64_t *seed) {
  struct challenge challenge;
  int fd = peer_connect(&id->root, &challenge);
  struct {
    struct hello hello;
    char excess[4096];
  } out = {.hello = peer_hello(&id->root, PURPOSE_CHECK_IN, 1)};
  struct secret secret = id->secret;
  int way = random_below(seed, 6);
  if (way == 0) mutate(&secret, sizeof secret, seed);
  if (way == 1) mutate(&challenge, sizeof challenge, seed);
  out.hello.proof = handshake_proof(&secret, way == 2 ? PROVER_SERVER : PROVER_CLIENT, &challenge, &out.hello);
  if (way == 3) mutate(&out.hello, sizeof out.hello, seed);
  if (way == 4) fill_randomly(&out, sizeof out, seed);
  size_t excess = random_below(seed, 4) == 0 ? next_random(seed) % sizeof out.excess : 0;
  peer_write(fd, &out, way == 5 ? next_random(seed) % sizeof out.hello : sizeof out.hello + excess, seed);
  shutdown(fd, SHUT_WR);
  struct verdict answer[2];
  size_t bytes = peer_read(fd, answer, sizeof answer);
  assert_true(bytes == 0 || (bytes == sizeof *answer && answer->code != VERDICT_WELCOME && answer->proof == 0));
  close(fd);
}

TEST(spoilt_hellos) {
  struct joiner first = {.ranks = 2}, second = {.rank = 1, .ranks = 2};
  struct job_id id = make_id(&first.id);
  second.id = first.id;
  joiner_start(&first);
  uint64_t seed = fuzzing.seed;
  for (long round = 0; round < fuzzing.rounds; round++) spoil_a_hello(&id, &seed);
  joiner_start(&second);
  assert_int_equal(joiner_finish(&first), ncclSuccess);
  assert_int_equal(joiner_finish(&second), ncclSuccess);
}

static void spoil_a_verdict(int fd, const struct secret *secret, uint64_t *seed) {
  struct challenge challenge = {WIRE_MAGIC, WIRE_VERSION, {next_random(seed), next_random(seed)}}, sent = challenge;
  int way = random_below(seed, 6);
  if (way == 0) mutate(&sent, sizeof sent, seed);
  peer_write(fd, &sent, way == 1 ? next_random(seed) % sizeof sent : sizeof sent, seed);
  struct hello hello;
  if (way != 1 && peer_read(fd, &hello, sizeof hello) == sizeof hello) {
    struct verdict verdict = {VERDICT_WELCOME, handshake_proof(secret, PROVER_SERVER, &challenge, &hello)};
    if (way == 2) verdict.proof = hello.proof;
    if (way == 3) mutate(&verdict, sizeof verdict, seed);
    if (way == 4) fill_randomly(&verdict, sizeof verdict, seed);
    peer_write(fd, &verdict, way == 5 ? next_random(seed) % sizeof verdict : sizeof verdict, seed);
  }
  shutdown(fd, SHUT_WR);
  assert_int_equal(peer_read(fd, &hello, 1), 0);  // a rank that believed the root would check in
  close(fd);
}

TEST(spoilt_challenges_and_verdicts) {
  ncclUniqueId unique;
  int listener = pose_as_root(&unique);
  struct job_id id;
  memcpy(&id, &unique, sizeof id);
  uint64_t seed = fuzzing.seed;
  for (long round = 0; round <= fuzzing.rounds / 10; round++) {
    struct joiner joiner = {unique, .ranks = 2};
    joiner_start(&joiner);
    for (int fd; (fd = accept_joiner(listener, &joiner)) >= 0;) spoil_a_verdict(fd, &id.secret, &seed);
    ncclResult_t result = joiner_finish(&joiner);
    assert_true(result == ncclRemoteError || result == ncclInvalidUsage);
    assert_contains(joiner.message, address_format(&id.root.address).text);
  }
  close(listener);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(spoilt_hellos), cmocka_unit_test(spoilt_challenges_and_verdicts)};
  return fuzzing_configure(argc, argv, 2000) ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}
