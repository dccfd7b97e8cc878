// Abort, revoke, shrink and grow, on blocking and non-blocking communicators.
#include <pthread.h>
#include <signal.h>

#include "support/heap.h"
#include "support/rank.h"
#include "support/testing.h"

#define WARNS_SOON SETTINGS_OF("TUTTI_STALL_WARNING=0.01")

static void check_place(ncclComm_t comm, int rank, int ranks) {
  int value;
  CHECK_OK(ncclCommUserRank(comm, &value));
  CHECK(value == rank);
  CHECK_OK(ncclCommCount(comm, &value));
  CHECK(value == ranks);
  CHECK_OK(sum_ranks(comm, 5000));
}

struct interruption {
  ncclComm_t comm;
  const char *awaited_text;
  bool revokes;
};

// The stall warning shows that the other thread is inside its call.
static void *interrupt(void *argument) {
  const struct interruption *interruption = argument;
  AWAIT(job_has_printed(interruption->awaited_text));
  CHECK_OK(interruption->revokes ? ncclCommRevoke(interruption->comm, 0) : ncclCommAbort(interruption->comm));
  return NULL;
}

// The other ranks do nothing until rank 0 has ended, and rank 1 is even stopped.
static void abort_alone(struct rank *self) {
  if (self->rank == 1) raise(SIGSTOP);
  if (self->rank != 0) {
    AWAIT(job_shared->has_ended[0]);
    kill(job_shared->pids[1], SIGCONT);
    CHECK_FAILS(sum_ranks(self->comm, 1 << 18), ncclRemoteError, rank_text(0, " has "));
    job_barrier(0, self->ranks - 1);
    return;
  }
  AWAIT(job_shared->has_stopped[1]);
  pthread_t thread;
  struct interruption interruption = {self->comm, .awaited_text = " s in call 1"};
  CHECK(pthread_create(&thread, NULL, interrupt, &interruption) == 0);
  CHECK_FAILS(sum_ranks(self->comm, 1 << 18), ncclInvalidUsage, "the communicator was aborted");
  pthread_join(thread, NULL);
  CHECK_FAILS(sum_ranks(self->comm, 1), ncclInvalidArgument, "destroyed or aborted");
  self->comm = NULL;
}

TEST(abort_from_another_thread_needs_no_peer) {
  FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, abort_alone, .settings = WARNS_SOON));
}

static void *abort_now(void *comm) {
  ncclResult_t result = ncclCommAbort(comm);
  CHECK(result == ncclSuccess || result == ncclInvalidArgument);
  return NULL;
}

// Two threads of every rank abort while a third is in its calls.
static void abort_in_a_race(struct rank *self) {
  for (int round = 0; round < 15; round++) {
    ncclComm_t comm;
    CHECK_OK(ncclCommSplit(self->comm, 0, 0, &comm, NULL));
    CHECK_OK(sum_ranks(self->comm, 1));
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) CHECK(pthread_create(&threads[i], NULL, abort_now, comm) == 0);
    ncclResult_t result;
    while ((result = sum_ranks(comm, (size_t)1 << round)) == ncclSuccess) continue;
    CHECK(result == ncclInvalidUsage || result == ncclInvalidArgument || result == ncclRemoteError);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
  }
}

TEST(aborts_may_race_with_calls_and_each_other) { run_job(FAULT_JOB("aab", abort_in_a_race)); }

static void abort_init(struct rank *self) {
  if (self->rank == 2) AWAIT(job_shared->has_ended[1]);
  CHECK(init_without_blocking(self) == ncclInProgress && self->comm != NULL);
  if (self->rank == 1) {
    AWAIT(job_has_printed("rank 1 has waited"));
    CHECK_FAILS(ncclCommCount(self->comm, &(int){0}), ncclInvalidArgument, "still in progress");
  } else {
    CHECK_FAILS(await_result(self->comm, ncclInProgress), ncclRemoteError, rank_text(1, " died or left during init"));
    CHECK_FAILS(sum_ranks(self->comm, 1), ncclRemoteError, rank_text(1, ""));
  }
  CHECK_OK(ncclCommAbort(self->comm));
  self->comm = NULL;
}

TEST(abort_stops_init) {
  run_job(FAULT_JOB("aaa", abort_init, .joins_itself = true, .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0.3")));
}

static void abort_a_split(struct rank *self) {
  ncclComm_t child = NULL;
  if (self->rank == 1) AWAIT(job_shared->has_ended[0]);
  ncclResult_t result = ncclCommSplit(self->comm, 0, 0, &child, NULL);
  if (self->rank == 1) CHECK_FAILS(await_result(self->comm, result), ncclRemoteError, rank_text(0, ""));
  CHECK_OK(ncclCommAbort(self->comm));
  CHECK(child == NULL);
  self->comm = NULL;
}

TEST(aborting_the_parent_stops_a_split) { run_job(FAULT_JOB("aa", abort_a_split, .is_non_blocking = true)); }

static void revoke_and_split(struct rank *self) {
  if (self->rank == 0) {
    pthread_t thread;
    struct interruption interruption = {self->comm, " s in call 1", true};
    CHECK(pthread_create(&thread, NULL, interrupt, &interruption) == 0);
    CHECK_FAILS(sum_ranks(self->comm, 1 << 18), ncclInvalidUsage, "the communicator was revoked");
    pthread_join(thread, NULL);
  }
  job_barrier(0, self->ranks);
  if (self->rank != 0) CHECK_FAILS(ncclCommRevoke(self->comm, 1), ncclInvalidArgument, "revokeFlags");
  if (self->rank != 0) CHECK_OK(ncclCommRevoke(self->comm, NCCL_REVOKE_DEFAULT));
  CHECK_OK(await_result(self->comm, ncclInProgress));
  CHECK_FAILS(sum_ranks(self->comm, 1), ncclInvalidUsage, "revoked");
  CHECK_FAILS(ncclCommRevoke(self->comm, 0), ncclInvalidArgument, "revoked already");
  CHECK_FAILS(ncclCommFinalize(self->comm), ncclInvalidArgument, "revoked already");
  ncclComm_t half, rest;
  CHECK_OK(ncclCommSplit(self->comm, self->rank % 2, 0, &half, NULL));
  check_place(half, self->rank / 2, 2);
  CHECK_OK(ncclCommDestroy(half));
  if (self->rank == 3) return;
  CHECK_OK(ncclCommShrink(self->comm, (int[]){3}, 1, &rest, NULL, NCCL_SHRINK_DEFAULT));
  check_place(rest, self->rank, 3);
  CHECK_OK(ncclCommDestroy(rest));
}

TEST(a_revoked_communicator_refuses_calls_but_has_descendants) {
  FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, revoke_and_split, .settings = WARNS_SOON));
}

// The variant has a bit for each rank that dies. As many spare ranks then join.
static void shrink_and_grow(struct rank *self) {
  int dead[JOB_MOST_RANKS], losses = 0, new_rank = self->rank;
  for (int rank = self->ranks - 1; rank >= 0; rank--) {
    if (job_variant >> rank & 1) dead[losses++] = rank, new_rank -= rank < self->rank;
  }
  ncclComm_t shrunk = NULL, grown = NULL;
  if (self->rank >= self->ranks) {
    AWAIT(job_shared->counters[0] > 0);
    CHECK_OK(ncclCommGrow(NULL, self->ranks, &job_shared->spare_id, new_rank, &self->comm, NULL));
    check_place(self->comm, new_rank, self->ranks);
    return;
  }
  if (job_variant >> self->rank & 1) job_kill_self(self->rank);
  CHECK_FAILS(sum_ranks(self->comm, 100000), ncclRemoteError, "rank ");
  CHECK_OK(await_result(self->comm, ncclCommShrink(self->comm, dead, losses, &shrunk, NULL, NCCL_SHRINK_ABORT)));
  CHECK_OK(ncclCommDestroy(self->comm));
  check_place(shrunk, new_rank, self->ranks - losses);

  if (new_rank == 0) CHECK_OK(ncclCommGetUniqueId(shrunk, &job_shared->spare_id));
  job_shared->counters[0] += new_rank == 0;
  CHECK_OK(await_result(
      shrunk, ncclCommGrow(shrunk, self->ranks, new_rank == 0 ? &job_shared->spare_id : NULL, -1, &grown, NULL)));
  check_place(shrunk, new_rank, self->ranks - losses);
  CHECK_OK(ncclCommDestroy(shrunk));
  check_place(self->comm = grown, new_rank, self->ranks);
}

TEST(survivors_shrink_past_the_dead_and_grow_again) {
  static const char *const layouts[] = {"aaaaa", "abcde", "ababa"};
  for (int i = 0; i < 3 * 4; i++) {
    run_job(
        FAULT_JOB(layouts[i % 3], shrink_and_grow, .variant = 1 << i / 3, .spare_ranks = 1, .is_non_blocking = i % 2));
  }
  run_job(FAULT_JOB("aaaabbbbabc", shrink_and_grow, .variant = 1 << 0 | 1 << 4 | 1 << 5, .spare_ranks = 3));
  run_job(FAULT_JOB("aaa", shrink_and_grow, .variant = 1 << 0, .spare_ranks = 1));
}

static void shrink_with_work_in_flight(struct rank *self) {
  ncclComm_t child = NULL;
  int value = 0;
  if (self->rank == 3) {
    AWAIT(job_shared->counters[1] == 3);
    return;
  }
  CHECK(ncclRecv(&value, 1, ncclInt32, 3, self->comm, NULL) == ncclInProgress);
  CHECK_FAILS(ncclCommShrink(self->comm, (int[]){3}, 1, &child, NULL, NCCL_SHRINK_DEFAULT), ncclInvalidArgument,
              "in progress");
  CHECK_OK(await_result(self->comm, ncclCommShrink(self->comm, (int[]){3}, 1, &child, NULL, NCCL_SHRINK_ABORT)));
  check_place(child, self->rank, 3);
  CHECK_OK(ncclCommDestroy(child));
  job_shared->counters[1]++;
}

TEST(shrink_abort_stops_the_work_of_the_parent) {
  FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, shrink_with_work_in_flight, .is_non_blocking = true));
}

// Ranks 3 and 4 are dead, but the first list has only one. Rank 1 comes when the others have given that shrink up.
static void shrink_twice(struct rank *self) {
  ncclComm_t child = NULL;
  if (self->rank >= 3) job_kill_self(self->rank);
  AWAIT(job_shared->has_ended[3] && job_shared->has_ended[4] && (self->rank != 1 || job_shared->counters[0] > 0));
  CHECK_FAILS(await_result(self->comm, ncclCommShrink(self->comm, (int[]){4}, 1, &child, NULL, NCCL_SHRINK_ABORT)),
              ncclRemoteError, rank_text(3, ""));
  CHECK(child == NULL);
  job_shared->counters[0] += self->rank == 0;
  CHECK_OK(await_result(self->comm, ncclCommShrink(self->comm, (int[]){4, 3}, 2, &child, NULL, NCCL_SHRINK_ABORT)));
  check_place(child, self->rank, 3);
  CHECK_OK(ncclCommDestroy(child));
}

TEST(a_shrink_that_meets_another_death_fails_everywhere_and_can_be_repeated) {
  run_job(FAULT_JOB("aaaaa", shrink_twice));
  run_job(FAULT_JOB("ababa", shrink_twice, .is_non_blocking = true));
}

// Rank 2, the victim's only neighbour, never joins in.
static void die_before_a_split(struct rank *self) {
  ncclComm_t child = NULL;
  if (self->rank == 3) {
    AWAIT(job_has_printed("in making a communicator for rank 2"));
    job_kill_self(3);
  }
  if (self->rank != 2)
    CHECK_FAILS(ncclCommSplit(self->comm, 0, 0, &child, NULL), ncclRemoteError, rank_text(3, " died"));
  job_barrier(0, 3);
}

TEST(a_death_ends_a_split) {
  run_job(FAULT_JOB("abab", die_before_a_split, .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0.2")));
}

static void make_mistakes(struct rank *self) {
  ncclComm_t child;
  ncclUniqueId damaged = {{0}};
  if (self->rank == 0) {
    CHECK_FAILS(ncclCommShrink(self->comm, NULL, 1, &child, NULL, 0), ncclInvalidArgument, "excludeRanksList is NULL");
    CHECK_FAILS(ncclCommShrink(self->comm, (int[]){1}, 0, &child, NULL, 0), ncclInvalidArgument, "at least 1");
    CHECK_FAILS(ncclCommShrink(self->comm, (int[]){0}, 1, &child, NULL, 0), ncclInvalidArgument, "rank 0 itself");
    CHECK_FAILS(ncclCommShrink(self->comm, (int[]){2}, 1, &child, NULL, 0), ncclInvalidArgument, "from 0 to 1");
    CHECK_FAILS(ncclCommShrink(self->comm, (int[]){1}, 1, &child, NULL, 2), ncclInvalidArgument, "shrinkFlags");
    CHECK_FAILS(ncclCommGrow(self->comm, 2, NULL, -1, &child, NULL), ncclInvalidArgument, "nRanks is 2");
    CHECK_FAILS(ncclCommGrow(self->comm, 3, NULL, 0, &child, NULL), ncclInvalidArgument, "must be -1");
    CHECK_FAILS(ncclCommGrow(self->comm, 3, &damaged, -1, &child, NULL), ncclInvalidArgument, "commId");
    CHECK_FAILS(ncclCommGrow(NULL, 3, NULL, 2, &child, NULL), ncclInvalidArgument, "needs the id");
  }
  CHECK_FAILS(ncclCommGrow(self->comm, 3, NULL, -1, &child, NULL), ncclInvalidArgument, "NULL on every old rank");
  CHECK_OK(ncclCommSplit(self->comm, 0, 0, &child, NULL));
  check_place(child, self->rank, 2);
  CHECK_OK(ncclCommDestroy(child));
}

TEST(a_refused_call_leaves_the_ranks_in_step) { run_job(FAULT_JOB("aa", make_mistakes)); }

static void poll_for_results(struct rank *self) {
  int value = self->rank + 1, from_left = -1;
  if (self->rank == 0) {
    CHECK(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, self->comm, NULL) == ncclInProgress);
    ncclResult_t state;
    CHECK_OK(ncclCommGetAsyncError(self->comm, &state));
    CHECK(state == ncclInProgress);
    CHECK_FAILS(ncclSend(&value, 1, ncclInt32, 1, self->comm, NULL), ncclInvalidArgument, "still in progress");
  }
  job_barrier(0, self->ranks);
  CHECK_OK(await_result(self->comm, self->rank == 0
                                        ? ncclInProgress
                                        : ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, self->comm, NULL)));
  CHECK(value == 10);

  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclSend(&self->rank, 1, ncclInt32, (self->rank + 1) % 4, self->comm, NULL));
  CHECK_OK(ncclRecv(&from_left, 1, ncclInt32, (self->rank + 3) % 4, self->comm, NULL));
  CHECK_OK(await_result(self->comm, ncclGroupEnd()));
  CHECK(from_left == (self->rank + 3) % 4);

  ncclComm_t child = NULL;
  CHECK_OK(await_result(self->comm, ncclCommSplit(self->comm, 0, -self->rank, &child, NULL)));
  check_place(child, 3 - self->rank, 4);
  CHECK_OK(await_result(child, ncclCommFinalize(child)));
  CHECK_OK(ncclCommDestroy(child));

  // Destroying waits for the work.
  if (self->rank != 0) sleep_us(5000);
  ncclResult_t result = ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, self->comm, NULL);
  CHECK(result == ncclSuccess || result == ncclInProgress);
  CHECK_OK(ncclCommDestroy(self->comm));
  self->comm = NULL;
  CHECK(value == 40);
}

TEST(non_blocking_calls_finish_in_the_background) {
  FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, poll_for_results, .is_non_blocking = true));
}

// Names are derived from small numbers, the count of splits and the colour, and these must not cancel out.
static void split_for_the_first_time(struct rank *self) {
  for (int round = 0; round < 60; round++) {
    ncclComm_t parent = self->comm;
    CHECK_OK(ncclCommSplit(parent, 1, -self->rank, &self->comm, NULL));
    CHECK_OK(ncclCommDestroy(parent));
  }
  check_place(self->comm, self->ranks - 1 - self->rank, self->ranks);
}

TEST(descendants_are_never_mistaken_for_each_other) { run_job(FAULT_JOB("abcd", split_for_the_first_time)); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(abort_from_another_thread_needs_no_peer),
      cmocka_unit_test(aborts_may_race_with_calls_and_each_other),
      cmocka_unit_test(abort_stops_init),
      cmocka_unit_test(aborting_the_parent_stops_a_split),
      cmocka_unit_test(a_revoked_communicator_refuses_calls_but_has_descendants),
      cmocka_unit_test(survivors_shrink_past_the_dead_and_grow_again),
      cmocka_unit_test(shrink_abort_stops_the_work_of_the_parent),
      cmocka_unit_test(a_shrink_that_meets_another_death_fails_everywhere_and_can_be_repeated),
      cmocka_unit_test(a_death_ends_a_split),
      cmocka_unit_test(descendants_are_never_mistaken_for_each_other),
      cmocka_unit_test(a_refused_call_leaves_the_ranks_in_step),
      cmocka_unit_test(non_blocking_calls_finish_in_the_background),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
