// Tagged messages.
#include <stdlib.h>
#include <unistd.h>

#include "support/rank.h"
#include "support/testing.h"

enum { LARGE = 3000000 };  // ints: more than any link holds

static tuttiMailbox_t open_mailbox(struct rank *self, int timeout_ms) {
  tuttiMailbox_t box;
  CHECK_OK(tuttiCommSetTimeout(self->comm, timeout_ms));
  CHECK_OK(tuttiMailboxCreate(self->comm, &box));
  self->comm = NULL;
  return box;
}

static tuttiMessage_t post(tuttiMailbox_t box, const int *values, size_t count, int peer, int tag) {
  tuttiMessage_t message;
  CHECK_OK(tuttiMailboxSend(values, count, ncclInt, peer, tag, box, &message));
  return message;
}

static tuttiMessage_t receive(tuttiMailbox_t box, int *values, size_t count, int peer, int tag) {
  tuttiMessage_t message;
  CHECK_OK(tuttiMailboxRecv(values, count, ncclInt, peer, tag, box, &message));
  return message;
}

// Returns the rank at the other end.
static int finish(tuttiMessage_t message) {
  int peer;
  CHECK_OK(tuttiMessageWait(message, -1));
  CHECK_OK(tuttiMessageGetInfo(message, &peer, NULL));
  CHECK_OK(tuttiMessageDestroy(message));
  return peer;
}

static void run_everywhere(void (*body)(struct rank *self)) { FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, body)); }

static void reverses(struct rank *self) {
  tuttiMailbox_t box = open_mailbox(self, 0);
  int *large = calloc(2 * (size_t)LARGE, sizeof *large), small[] = {1, 2, 0, 0};
  large[LARGE - 1] = self->rank + 1;
  for (int hop = 0; hop < 2; hop++) {
    int to = (self->rank + hop) % self->ranks, from = (self->rank + self->ranks - hop) % self->ranks;
    tuttiMessage_t sends[] = {post(box, large, LARGE, to, -7), post(box, &small[0], 1, to, 5),
                              post(box, &small[1], 1, to, 5), post(box, NULL, 0, to, 9)};
    finish(receive(box, NULL, 0, from, 9));
    finish(receive(box, &small[2], 1, from, 5));
    finish(receive(box, &small[3], 1, from, 5));
    finish(receive(box, large + LARGE, LARGE, from, -7));
    CHECK(small[2] == 1 && small[3] == 2 && large[2 * LARGE - 1] == from + 1);
    for (int i = 0; i < 4; i++) finish(sends[i]);
    small[2] = small[3] = 0;
  }
  CHECK_OK(tuttiMailboxDestroy(box, 0));
  free(large);
}

TEST(tags_match_in_any_order_and_from_the_rank_itself) { run_everywhere(reverses); }

// The senders leave one by one, the first before anything is asked of it.
static void serves(struct rank *self) {
  tuttiMailbox_t box = open_mailbox(self, 0);
  int value = self->rank;
  if (self->rank > 0) {
    if (self->rank > 1) finish(receive(box, NULL, 0, 0, 1));
    finish(post(box, &value, 1, 0, 0));
    CHECK_OK(tuttiMailboxDestroy(box, 0));
    return;
  }
  for (int rank = 1; rank < self->ranks; rank++) {
    tuttiMessage_t message = rank > 1 ? receive(box, &value, 1, TUTTI_ANY_SOURCE, 0) : NULL;
    if (rank > 1) CHECK(tuttiMessageWait(message, 150) == ncclInProgress);
    if (rank > 1) finish(post(box, NULL, 0, rank, 1));
    if (rank == 1) usleep(200000);
    CHECK(finish(rank > 1 ? message : receive(box, &value, 1, TUTTI_ANY_SOURCE, 0)) == rank && value == rank);
  }
  tuttiMessage_t hopeless = receive(box, &value, 1, 1, 0);
  CHECK_FAILS(tuttiMessageWait(hopeless, -1), ncclRemoteError, "rank 1");
  CHECK_OK(tuttiMailboxDestroy(box, 0));
  CHECK_OK(tuttiMessageDestroy(hopeless));
}

TEST(a_receive_from_any_source_outlasts_ranks_that_leave) { run_everywhere(serves); }

static void idles(struct rank *self) {
  tuttiMailbox_t box = open_mailbox(self, self->rank == 0 ? 300 : 0);
  int *large = calloc(LARGE, sizeof *large);
  if (self->rank == 0) {
    tuttiMessage_t message = receive(box, large, LARGE, 1, 0);
    CHECK(tuttiMessageWait(message, 0) == ncclInProgress);
    usleep(700000);
    job_barrier(0, 2);
    job_barrier(1, 2);  // the send ends though nobody waits here
    finish(message);
    message = receive(box, large, 1, TUTTI_ANY_SOURCE, 0);
    CHECK_FAILS(tuttiMessageWait(message, -1), ncclTimeout, "for rank 1");
    CHECK_OK(tuttiMessageDestroy(message));
  } else {
    job_barrier(0, 2);
    finish(post(box, large, LARGE, 0, 0));
    job_barrier(1, 2);
  }
  job_barrier(2, 2);
  CHECK_OK(tuttiMailboxDestroy(box, 0));
  free(large);
}

TEST(the_timeout_counts_from_the_wait) { run_job(FAULT_JOB("aa", idles)); }

static void misuses(struct rank *self) {
  tuttiMailbox_t box = open_mailbox(self, 0);
  tuttiMessage_t message;
  int values[2] = {0};
  CHECK_FAILS(tuttiMailboxSend(values, 1, ncclInt, TUTTI_ANY_SOURCE, 0, box, &message), ncclInvalidArgument,
              "peer is -1");
  CHECK_FAILS(tuttiMailboxRecv(NULL, 1, ncclInt, 0, 0, box, &message), ncclInvalidArgument, "recvbuff is NULL");
  CHECK_FAILS(tuttiMailboxRecv(values, 1, ncclNumTypes, 0, 0, box, &message), ncclInvalidArgument, "datatype is");
  finish(post(box, values, 2, 0, 3));
  message = receive(box, values, 1, 0, 3);
  CHECK_FAILS(tuttiMessageWait(message, 0), ncclInvalidUsage, "rank 0 sent 2 of i32 with tag 3");
  CHECK_OK(tuttiMessageDestroy(message));
  message = receive(box, values, 1, 0, 4);
  CHECK_OK(tuttiMailboxDestroy(box, 0));
  CHECK_FAILS(tuttiMessageWait(message, -1), ncclInvalidUsage, "mailbox was destroyed");
  CHECK_OK(tuttiMessageDestroy(message));
}

TEST(misuse_is_refused) { run_job(FAULT_JOB("a", misuses)); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tags_match_in_any_order_and_from_the_rank_itself),
      cmocka_unit_test(a_receive_from_any_source_outlasts_ranks_that_leave),
      cmocka_unit_test(the_timeout_counts_from_the_wait),
      cmocka_unit_test(misuse_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
