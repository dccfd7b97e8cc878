// The handshake against peers of another version, and against those that replay what they have seen.
#include <unistd.h>

#include "bootstrap/join.h"
#include "comm/comm.h"
#include "support/wire_peer.h"

TEST(the_proof_is_siphash) {
  // The example in the appendix of the paper that defines it.
  const struct secret key = {{UINT64_C(0x0706050403020100), UINT64_C(0x0f0e0d0c0b0a0908)}};
  const char message[15] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
  assert_int_equal(hash_keyed(&key, message, sizeof message), UINT64_C(0xa129ca6149be45e5));
}

TEST(a_rank_of_another_version_is_named_to_the_others) {
  struct joiner joiner = {.ranks = 3};
  struct job_id id = make_id(&joiner.id);
  joiner_start(&joiner);
  struct hello hello = peer_hello(&id.root, PURPOSE_CHECK_IN, 2);
  hello.version++;
  uint64_t code;
  peer_finish(peer_greet(&id.root, &id.secret, hello, &code));
  assert_int_equal(code, VERDICT_WRONG_VERSION);
  assert_int_equal(joiner_finish(&joiner), ncclInvalidUsage);
  assert_contains(joiner.message, "incompatible versions of Tutti: rank 2 speaks protocol");
  root_cancel(&id);
}

TEST(a_root_of_another_version_is_named) {
  struct joiner joiner = {.ranks = 2};
  int listener = pose_as_root(&joiner.id);
  joiner_start(&joiner);
  int fd = accept_joiner(listener, &joiner);
  peer_write(fd, &(struct challenge){WIRE_MAGIC, .version = WIRE_VERSION + 1}, sizeof(struct challenge), NULL);
  peer_write(fd, &(struct verdict){.code = VERDICT_WRONG_VERSION}, sizeof(struct verdict), NULL);
  peer_finish(fd);
  assert_int_equal(joiner_finish(&joiner), ncclInvalidUsage);
  assert_contains(joiner.message, "incompatible versions of Tutti: this process speaks protocol");
  close(listener);
}

TEST(a_hello_is_good_for_one_connection) {
  ncclUniqueId unique;
  struct job_id id = make_id(&unique);
  struct hello hello = peer_hello(&id.root, PURPOSE_CHECK_IN, 0);
  for (int use = 0; use < 2; use++) {
    struct challenge challenge;
    struct verdict verdict;
    int fd = peer_connect(&id.root, &challenge);
    if (use == 0) hello.proof = handshake_proof(&id.secret, PROVER_CLIENT, &challenge, &hello);
    peer_write(fd, &hello, sizeof hello, NULL);
    assert_int_equal(peer_read(fd, &verdict, sizeof verdict), sizeof verdict);
    assert_int_equal(verdict.code, use == 0 ? VERDICT_WELCOME : VERDICT_WRONG_SECRET);
    assert_true(use == 0 ? verdict.proof != hello.proof : verdict.proof == 0);
    peer_finish(fd);
  }
  root_cancel(&id);
}

TEST(the_root_hangs_up_on_an_oversized_message) {
  ncclUniqueId unique;
  struct job_id id = make_id(&unique);
  uint64_t code;
  int fd = peer_greet(&id.root, &id.secret, peer_hello(&id.root, PURPOSE_CHECK_IN, 0), &code);
  assert_int_equal(code, VERDICT_WELCOME);
  peer_write(fd, &(struct message_header){MESSAGE_CHECK_IN, 1 << 20}, sizeof(struct message_header), NULL);
  assert_int_equal(peer_read(fd, &code, sizeof code), 0);
  close(fd);
  root_cancel(&id);
}

// The dial of a rank that has given a shrink up may be answered late. Only its failed_child knows who is to blame.
TEST(an_abandoned_dial_is_no_sign_of_absence) {
  ncclComm_t handles[2];
  struct comm *parent;
  struct bootstrap *child;
  assert_int_equal(ncclCommInitAll(handles, 2, NULL), ncclSuccess);
  assert_int_equal(handle_hold(handles[1], HOLD_SHARED, &parent), STATUS_OK);
  assert_int_equal(bootstrap_create(parent->bootstrap->timeouts, &child), STATUS_OK);
  assert_int_equal(join_from_parent(child, parent->bootstrap, NULL, 2, 7), STATUS_OK);
  const struct contact *contact = &child->peers[1].contact;
  uint64_t code;
  peer_finish(peer_greet(contact, &child->endpoint.secret, peer_hello(contact, PURPOSE_CONTROL, 0), &code));
  assert_int_equal(code, VERDICT_WELCOME);
  service_lock();
  enum absence absence = child->peers[0].absence;
  service_unlock();
  assert_int_equal(absence, PRESENT);
  bootstrap_destroy(child, ABSENT_DESTROYED);
  handle_release(handles[1], HOLD_SHARED);
  for (int rank = 0; rank < 2; rank++) assert_int_equal(ncclCommDestroy(handles[rank]), ncclSuccess);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_proof_is_siphash),
      cmocka_unit_test(a_rank_of_another_version_is_named_to_the_others),
      cmocka_unit_test(a_root_of_another_version_is_named),
      cmocka_unit_test(a_hello_is_good_for_one_connection),
      cmocka_unit_test(the_root_hangs_up_on_an_oversized_message),
      cmocka_unit_test(an_abandoned_dial_is_no_sign_of_absence),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
