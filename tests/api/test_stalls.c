// A late or stopped rank is no error. Those who wait sleep, warn once, and give up only under TUTTI_TIMEOUT.
#include <signal.h>
#include <time.h>

#include "support/rank.h"
#include "support/testing.h"

#define WARNS_SOON SETTINGS_OF("TUTTI_STALL_WARNING=0.05")

static bool have_all_warned(int ranks, int late) {
  for (int rank = 0; rank < ranks; rank++) {
    char text[64];
    snprintf(text, sizeof text, "rank %d has waited", rank);
    if (rank != late && !job_has_printed(text)) return false;
  }
  return true;
}

// Init has its own warning, which a slow machine may print too.
static void be_late(struct rank *self) {
  if (self->rank == 2) {
    AWAIT(have_all_warned(self->ranks, 2) &&
          job_has_printed(rank_text(2, ", which is not waiting on this communicator")));
    sleep_us(150000);  // time for a second warning, if there were one
  }
  CHECK_OK(sum_ranks(self->comm, 8));
}

TEST(a_late_rank_is_named_once_by_each_rank_that_waits) {
  FOR_EACH_LAYOUT(hosts) {
    const char *printed = run_job(FAULT_JOB(hosts, be_late, .settings = WARNS_SOON));
    assert_contains(printed, " in call 1, AllReduce(count 8, i32, Sum), for rank 2 (host ");
    assert_in_range(count_of(printed, " s in call 1"), 1, 3);
  }
}

static void be_stopped(struct rank *self) {
  if (self->rank == 1) raise(SIGSTOP);
  AWAIT(job_shared->has_stopped[1]);
  if (self->rank == 0) CHECK_OK(ncclRecv(&(int){0}, 1, ncclInt32, 1, self->comm, NULL));
  if (self->rank == 1) CHECK_OK(ncclSend(&(int){0}, 1, ncclInt32, 0, self->comm, NULL));
  if (self->rank == 2) {
    AWAIT(job_has_printed(rank_text(1, ", which does not answer: it is stopped")));
    kill(job_shared->pids[1], SIGCONT);
  }
  CHECK_OK(sum_ranks(self->comm, 8));
}

TEST(a_stopped_rank_is_named_and_may_go_on) {
  run_job(FAULT_JOB("aaa", be_stopped, .settings = WARNS_SOON));
  run_job(FAULT_JOB("aba", be_stopped, .settings = WARNS_SOON));
}

static void stop_with_data_on_the_way(struct rank *self) {
  if (self->rank == 1) raise(SIGSTOP);
  CHECK_OK(sum_ranks(self->comm, 4 << 20));
}

TEST(a_stopped_rank_is_not_cut_off) {
  run_job(
      FAULT_JOB("ab", stop_with_data_on_the_way, .pause_ms = 1500, .settings = SETTINGS_OF("TUTTI_HOST_TIMEOUT=1")));
}

// Every rank receives before it sends.
static void wait_in_a_cycle(struct rank *self) {
  ncclResult_t result = ncclRecv(&(int){0}, 1, ncclInt32, (self->rank + 1) % self->ranks, self->comm, NULL);
  CHECK(result == ncclInProgress);
  AWAIT(job_has_printed("wait for each other in a cycle"));
  job_barrier(0, self->ranks);
  CHECK_OK(ncclCommAbort(self->comm));
  self->comm = NULL;
}

TEST(a_cycle_of_transfers_is_spelled_out) {
  FOR_EACH_LAYOUT(hosts) {
    const char *printed = run_job(FAULT_JOB(hosts, wait_in_a_cycle, .is_non_blocking = true,
                                            .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0.25")));
    for (int rank = 0; rank < 4; rank++) {
      char text[64];
      snprintf(text, sizeof text, "Recv(count 1, i32, from rank %d), for rank %d (", rank, rank);
      assert_contains(printed, text);
    }
  }
}

enum { MORE_THAN_LINKS_HOLD = 32 << 20 };
enum { ALL_SEND, ONE_REDUCES, ONE_RECEIVES_FIRST };

static void send_in_a_cycle(struct rank *self) {
  char *data = calloc(MORE_THAN_LINKS_HOLD, 1);
  int next = (self->rank + 1) % self->ranks, variant = self->rank == 0 ? job_variant : ALL_SEND;
  CHECK_FAILS(variant == ONE_REDUCES          ? sum_ranks(self->comm, 8)
              : variant == ONE_RECEIVES_FIRST ? ncclRecv(data, 1, ncclChar, next, self->comm, NULL)
                                              : ncclSend(data, MORE_THAN_LINKS_HOLD, ncclChar, next, self->comm, NULL),
              ncclInvalidUsage, "deadlock in a cycle of ");
  CHECK(strstr(ncclGetLastError(NULL), "between ncclGroupStart and ncclGroupEnd") != NULL);
  free(data);
}

TEST(a_cycle_of_blocked_sends_fails_every_rank) {
  run_job(FAULT_JOB("ab", send_in_a_cycle));
  run_job(FAULT_JOB("aaaaaabbbbbb", send_in_a_cycle));
  run_job(FAULT_JOB("aa", send_in_a_cycle, .variant = ONE_REDUCES));
  run_job(FAULT_JOB("aaa", send_in_a_cycle, .variant = ONE_RECEIVES_FIRST));
}

static void receive_late(struct rank *self) {
  char *data = malloc(MORE_THAN_LINKS_HOLD);
  sleep_us(1600000);
  CHECK_OK(ncclRecv(data, MORE_THAN_LINKS_HOLD, ncclChar, !self->rank, self->comm, NULL));
  free(data);
}

// The sends face each other for longer than a proof takes, but the program is free to receive meanwhile.
static void send_in_the_background(struct rank *self) {
  char *data = calloc(MORE_THAN_LINKS_HOLD, 1);
  cudaStream_t stream;
  CHECK_OK(tuttiStreamCreate(&stream));
  CHECK_OK(ncclSend(data, MORE_THAN_LINKS_HOLD, ncclChar, !self->rank, self->comm, stream));
  receive_late(self);
  CHECK_OK(tuttiStreamSynchronize(stream));
  CHECK_OK(tuttiStreamDestroy(stream));
  free(data);
}

static void send_along_a_chain(struct rank *self) {
  char *data = calloc(MORE_THAN_LINKS_HOLD, 1);
  if (self->rank == 2) sleep_us(1600000);
  if (self->rank < 2) CHECK_OK(ncclSend(data, MORE_THAN_LINKS_HOLD, ncclChar, self->rank + 1, self->comm, NULL));
  if (self->rank > 0) CHECK_OK(ncclRecv(data, MORE_THAN_LINKS_HOLD, ncclChar, self->rank - 1, self->comm, NULL));
  free(data);
}

// Rank 1 seems only to receive, but its send is merely waiting for rank 3's data.
static void pass_on_within_a_group(struct rank *self) {
  char *data = calloc(MORE_THAN_LINKS_HOLD, 1);
  ncclComm_t comm = self->comm;
  if (self->rank == 3) sleep_us(1600000);
  if (self->rank == 0) CHECK_OK(ncclSend(data, MORE_THAN_LINKS_HOLD, ncclChar, 2, comm, NULL));
  if (self->rank == 0 || self->rank == 3) CHECK_OK(ncclSend(data, 1, ncclChar, 1, comm, NULL));
  if (self->rank == 1) {
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclRecv(data, 1, ncclChar, 3, comm, NULL));
    CHECK_OK(ncclSend(data, 2, ncclChar, 2, comm, NULL));
    CHECK_OK(ncclRecv(data + 2, 1, ncclChar, 0, comm, NULL));
    CHECK_OK(ncclGroupEnd());
  }
  if (self->rank == 2) CHECK_OK(ncclRecv(data, 2, ncclChar, 1, comm, NULL));
  if (self->rank == 2) CHECK_OK(ncclRecv(data, MORE_THAN_LINKS_HOLD, ncclChar, 0, comm, NULL));
  free(data);
}

TEST(sends_that_can_still_end_are_no_deadlock) {
  assert_string_equal(run_job(FAULT_JOB("aa", send_in_the_background)), "");
  assert_string_equal(run_job(FAULT_JOB("aab", send_along_a_chain)), "");
  run_job(FAULT_JOB("aaaa", pass_on_within_a_group));
}

static int has_seen_a_cycle(void *unused) {
  (void)unused;
  return job_has_printed("wait for each other in a cycle");
}

// Each rank shares a communicator with each neighbour alone, and begins with the one on its right.
static void reduce_around_a_ring(struct rank *self) {
  ncclComm_t right = NULL, left = NULL, made;
  for (int edge = 0; edge < self->ranks; edge++) {
    bool is_right = self->rank == edge, is_left = self->rank == (edge + 1) % self->ranks;
    CHECK_OK(ncclCommSplit(self->comm, is_right || is_left ? 0 : NCCL_SPLIT_NOCOLOR, 0, &made, NULL));
    if (is_right) right = made;
    if (is_left) left = made;
  }
  CHECK_OK(tuttiCommSetInterruptCheck(right, has_seen_a_cycle, NULL));
  CHECK(sum_ranks(right, 8) == ncclRemoteError);
  job_barrier(0, self->ranks);
  CHECK_OK(ncclCommAbort(left));
  CHECK_OK(ncclCommAbort(right));
}

TEST(the_warning_follows_a_cycle_through_communicators) {
  static const char *const layouts[] = {"aa", "aab", "aaaaaaaaaaab"};
  for (int i = 0; i < 3; i++) {
    const char *printed =
        run_job(FAULT_JOB(layouts[i], reduce_around_a_ring, .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0.5")));
    assert_contains(printed, "of another communicator in call 1, AllReduce(count 8, i32, Sum), for rank ");
    assert_contains(printed, "in a cycle; use the communicators in the same order on every rank");
    assert_int_equal(count_of(printed, ", and so on") > 0, i == 2);
  }
}

static void forget_the_group(struct rank *self) {
  ncclComm_t comms[3];
  (void)self;
  CHECK_OK(ncclCommInitAll(comms, 3, NULL));
  CHECK_FAILS(sum_ranks(comms[1], 8), ncclTimeout,
              "belongs to the waiting thread; a thread that has several ranks must");
  for (int i = 0; i < 3; i++) CHECK_OK(ncclCommAbort(comms[i]));
}

TEST(a_thread_that_waits_for_its_own_rank_is_told_to_use_a_group) {
  run_job(FAULT_JOB("a", forget_the_group, .settings = SETTINGS_OF("TUTTI_TIMEOUT=0.1")));
}

static void time_out(struct rank *self) {
  if (self->rank == 2) AWAIT(job_shared->counters[0] == self->ranks - 1);
  CHECK_FAILS(self->rank == 2 ? await_error(self->comm) : sum_ranks(self->comm, 8), ncclTimeout,
              "timed out (TUTTI_TIMEOUT): rank ");
  CHECK(strstr(ncclGetLastError(NULL), "in call 1, AllReduce(count 8, i32, Sum), for rank ") != NULL);
  job_barrier(0, self->ranks);
}

TEST(a_timeout_fails_every_rank) {
  FOR_EACH_LAYOUT(hosts)
  run_job(FAULT_JOB(hosts, time_out, .settings = SETTINGS_OF("TUTTI_TIMEOUT=0.1")));
}

static void be_late_for_init(struct rank *self) {
  if (self->rank == 1) AWAIT(job_has_printed("rank 0 has waited 0.05 s in making a communicator for the root"));
  CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
}

static void be_late_for_a_shrink(struct rank *self) {
  ncclComm_t child;
  if (self->rank == 2) return;
  if (self->rank == 1) AWAIT(job_has_printed("in making a communicator for rank 1 (host"));
  CHECK_OK(ncclCommShrink(self->comm, (int[]){2}, 1, &child, NULL, NCCL_SHRINK_DEFAULT));
  CHECK_OK(ncclCommDestroy(child));
}

TEST(making_a_communicator_warns_too) {
  run_job(FAULT_JOB("aa", be_late_for_init, .joins_itself = true, .settings = WARNS_SOON));
  run_job(FAULT_JOB("aab", be_late_for_a_shrink, .settings = WARNS_SOON));
}

static double seconds_on(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// A busy machine can only lower the share of a processor that the rank gets.
static void wait_asleep(struct rank *self) {
  CHECK_OK(sum_ranks(self->comm, 8));
  if (self->rank == 0) sleep_us(400000);
  double used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  CHECK_OK(sum_ranks(self->comm, 8));
  CHECK(seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used < 0.08);
}

TEST(a_waiting_rank_sleeps) {
  assert_string_equal(run_job(FAULT_JOB("aa", wait_asleep)), "");
  assert_string_equal(run_job(FAULT_JOB("aba", wait_asleep)), "");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_late_rank_is_named_once_by_each_rank_that_waits),
      cmocka_unit_test(a_stopped_rank_is_named_and_may_go_on),
      cmocka_unit_test(a_stopped_rank_is_not_cut_off),
      cmocka_unit_test(a_cycle_of_transfers_is_spelled_out),
      cmocka_unit_test(a_cycle_of_blocked_sends_fails_every_rank),
      cmocka_unit_test(sends_that_can_still_end_are_no_deadlock),
      cmocka_unit_test(the_warning_follows_a_cycle_through_communicators),
      cmocka_unit_test(a_thread_that_waits_for_its_own_rank_is_told_to_use_a_group),
      cmocka_unit_test(a_timeout_fails_every_rank),
      cmocka_unit_test(making_a_communicator_warns_too),
      cmocka_unit_test(a_waiting_rank_sleeps),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
