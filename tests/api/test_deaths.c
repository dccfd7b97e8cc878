// Ranks that die or leave are named to everyone who needs them, and to nobody else.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/rank.h"
#include "support/testing.h"
#include "support/trial.h"

enum { LARGE = 1 << 20 };

// The variant is the rank that dies.
static void die_during_calls(struct rank *self) {
  int victim = job_variant;
  CHECK_OK(sum_ranks(self->comm, 1));
  job_barrier(0, self->ranks);
  if (self->rank == victim) {
    sleep_us(5000);
    job_kill_self(victim);
  }
  CHECK_FAILS(sum_ranks(self->comm, victim % 2 == 0 ? 1 : LARGE), ncclRemoteError, rank_text(victim, ""));
  CHECK(strstr(ncclGetLastError(NULL), "AllReduce") != NULL);
  CHECK_FAILS(ncclSend(NULL, 0, ncclInt8, victim, self->comm, NULL), ncclRemoteError, rank_text(victim, ""));
  CHECK(strstr(ncclGetLastError(NULL), "Send") != NULL);
  job_barrier(1, self->ranks - 1);
}

TEST(a_death_fails_calls_in_flight_and_later_ones) {
  FOR_EACH_LAYOUT(hosts) {
    for (int victim = 0; victim < 4; victim++)
      run_job(FAULT_JOB(hosts, die_during_calls, .variant = victim, .is_non_blocking = victim == 2));
  }
  run_job(FAULT_JOB("aaaabbbbcccc", die_during_calls, .variant = 8));
}

static void die_between_calls(struct rank *self) {
  if (self->rank == job_variant) job_kill_self(self->rank);
  CHECK_FAILS(await_error(self->comm), ncclRemoteError, rank_text(job_variant, " died"));
}

TEST(a_death_is_reported_with_no_call_in_flight) {
  FOR_EACH_LAYOUT(hosts) {
    for (int victim = 0; victim < 4; victim++) {
      const char *log =
          run_job(FAULT_JOB(hosts, die_between_calls, .variant = victim, .settings = SETTINGS_OF("NCCL_DEBUG=WARN")));
      assert_int_equal(count_of(log, ") died"), 3);
    }
  }
}

static void die_and_leave_a_child(struct rank *self) {
  CHECK_OK(sum_ranks(self->comm, LARGE));
  job_barrier(0, self->ranks);
  if (self->rank == job_variant && fork() == 0) {
    alarm(200);
    CHECK_FAILS(sum_ranks(self->comm, 1), ncclInvalidArgument, "before a fork");
    AWAIT(job_shared->counters[1] == self->ranks - 1);
    _exit(0);
  }
  if (self->rank == job_variant) job_kill_self(self->rank);
  CHECK_FAILS(sum_ranks(self->comm, 1), ncclRemoteError, rank_text(job_variant, ""));
  job_barrier(1, self->ranks - 1);
}

TEST(a_living_child_does_not_hide_a_death) {
  FOR_EACH_LAYOUT(hosts) {
    run_job(FAULT_JOB(hosts, die_and_leave_a_child, .variant = 0));
    run_job(FAULT_JOB(hosts, die_and_leave_a_child, .variant = 3));
  }
}

static void outlive_a_child(struct rank *self) {
  CHECK_OK(sum_ranks(self->comm, LARGE));
  pid_t child = fork();
  if (child == 0) job_variant == 0 ? _exit(0) : exit(0);
  CHECK(waitpid(child, NULL, 0) == child);
  CHECK_OK(sum_ranks(self->comm, LARGE));
}

TEST(the_end_of_a_child_is_no_death) {
  run_job(FAULT_JOB("aab", outlive_a_child, .variant = 0));
#ifndef __SANITIZE_ADDRESS__  // which would report the parent's communicator as the child's leak
  run_job(FAULT_JOB("aab", outlive_a_child, .variant = 1));
#endif
}

// The last rank comes only after the death. The root takes check-ins in the order of their coming, so once the victim
// has warned of its wait, it has long been seated.
static void die_in_init(struct rank *self) {
  int victim = job_variant;
  if (self->rank == victim) {
    setenv("TUTTI_STALL_WARNING", "0.3", 1);
    CHECK(init_without_blocking(self) == ncclInProgress);
    AWAIT(job_has_printed("in making a communicator"));
    job_kill_self(victim);
  }
  if (self->rank == self->ranks - 1) AWAIT(job_shared->has_ended[victim]);
  CHECK_FAILS(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank), ncclRemoteError,
              victim == 0 ? "rank 0" : rank_text(victim, " died or left during init"));
  CHECK(self->comm == NULL);
}

TEST(a_death_in_init_is_reported) {
  run_job(FAULT_JOB("aaaa", die_in_init, .variant = 0, .joins_itself = true));
  run_job(FAULT_JOB("abab", die_in_init, .variant = 2, .joins_itself = true));
}

// Rank 3 has no neighbour in the control tree but rank 2, which cannot pass the news on.
static void die_behind_a_stopped_rank(struct rank *self) {
  if (self->rank == 2) raise(SIGSTOP);
  AWAIT(job_shared->has_stopped[2]);
  if (self->rank == 3) job_kill_self(3);
  if (self->rank != 1) return;
  CHECK_FAILS(ncclRecv(&(int){0}, 1, ncclInt32, 3, self->comm, NULL), ncclRemoteError, rank_text(3, ""));
  kill(job_shared->pids[2], SIGCONT);
}

TEST(a_stopped_rank_does_not_hide_a_death) {
  FOR_EACH_LAYOUT(hosts) {
    run_job(FAULT_JOB(hosts, die_behind_a_stopped_rank, .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0")));
  }
}

static void die_after_others_have_left(struct rank *self) {
  if (self->rank == 0 || self->rank == 2) return;
  AWAIT(job_shared->has_ended[0] && job_shared->has_ended[2]);
  if (self->rank == 3) job_kill_self(3);
  CHECK_FAILS(ncclRecv(&(int){0}, 1, ncclInt32, 3, self->comm, NULL), ncclRemoteError, rank_text(3, ""));
}

TEST(a_death_is_seen_across_gaps_in_the_tree) {
  FOR_EACH_LAYOUT(hosts) {
    run_job(FAULT_JOB(hosts, die_after_others_have_left, .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0")));
  }
}

enum way { EXITS, DESTROYS, ABORTS, REVOKES, WAYS };

static void give_and_leave(struct rank *self) {
  enum { LEAVER = 1 };
  int value = self->rank == LEAVER ? 41 : 0;
  if (self->rank != LEAVER) AWAIT(job_variant == EXITS ? job_shared->has_ended[LEAVER] : job_shared->counters[0] > 0);
  CHECK_OK(ncclBcast(&value, 1, ncclInt32, LEAVER, self->comm, NULL));
  CHECK(value == 41);
  if (self->rank == LEAVER) {
    for (int peer = 0; peer < self->ranks; peer++) {
      if (peer != LEAVER) CHECK_OK(ncclSend(&peer, 1, ncclInt32, peer, self->comm, NULL));
    }
    if (job_variant == EXITS) exit(0);
    CHECK_OK(job_variant == DESTROYS ? ncclCommDestroy(self->comm)
             : job_variant == ABORTS ? ncclCommAbort(self->comm)
                                     : ncclCommRevoke(self->comm, 0));
    if (job_variant != REVOKES) self->comm = NULL;
    job_shared->counters[0]++;
    AWAIT(job_shared->counters[2] == self->ranks - 1);
    return;
  }
  CHECK_OK(ncclRecv(&value, 1, ncclInt32, LEAVER, self->comm, NULL));
  CHECK(value == self->rank);
  CHECK_OK(await_result(self->comm, ncclInProgress));
  job_barrier(1, self->ranks - 1);
  CHECK_FAILS(sum_ranks(self->comm, 100), ncclRemoteError, rank_text(LEAVER, " has "));
  static const char *const words[WAYS] = {"exited", "destroyed", "aborted", "revoked"};
  const char *message = ncclGetLastError(NULL);
  CHECK(strstr(message, words[job_variant]) != NULL || strstr(message, "has left") != NULL);
  CHECK(strstr(message, "AllReduce") != NULL);
  job_barrier(2, self->ranks - 1);
}

TEST(a_rank_that_leaves_fails_only_the_calls_that_need_it) {
  FOR_EACH_LAYOUT(hosts) {
    for (enum way way = 0; way < WAYS; way++) run_job(FAULT_JOB(hosts, give_and_leave, .variant = (int)way));
  }
}

static ssize_t await_the_others(void *ranks, const char *data, size_t bytes) {
  (void)data;
  job_barrier(0, *(const int *)ranks);
  job_barrier(1, *(const int *)ranks);
  return (ssize_t)bytes;
}

// Streams are flushed after the library has said its goodbye, and rank 2 stays there while the others work on.
static void exit_slowly(struct rank *self) {
  if (self->rank == 2) {
    fputc('.', fopencookie(&self->ranks, "w", (cookie_io_functions_t){.write = await_the_others}));
    exit(0);
  }
  job_barrier(0, self->ranks);
  sleep_us(50000);  // time for rank 2 to see its neighbours hang up
  if (self->rank == 1) CHECK_OK(ncclSend(&self->rank, 1, ncclInt32, 0, self->comm, NULL));
  if (self->rank == 0) CHECK_OK(ncclRecv(&(int){0}, 1, ncclInt32, 1, self->comm, NULL));
  CHECK_OK(await_result(self->comm, ncclInProgress));
  job_barrier(1, self->ranks);
}

TEST(a_rank_that_is_slow_to_exit_harms_nobody) { run_job(FAULT_JOB("aaaa", exit_slowly)); }

static void send_to_a_rank_that_has_left(struct rank *self) {
  if (self->rank == 1) return;
  AWAIT(job_shared->has_ended[1]);
  void *data = calloc(LARGE, 16);
  CHECK_FAILS(ncclSend(data, LARGE, ncclInt64, 1, self->comm, NULL), ncclRemoteError, rank_text(1, " has "));
  free(data);
}

TEST(sending_to_a_rank_that_has_left_fails) {
  run_job(FAULT_JOB("aa", send_to_a_rank_that_has_left));
  run_job(FAULT_JOB("ab", send_to_a_rank_that_has_left));
}

// One rank is late for a communicator's only call, and each destroys it as soon as that call returns.
static void leave_after_the_last_call(struct rank *self) {
  static const char *const algorithms[] = {"TREE", "RING", "DIRECT", "HIER", "HALVING"};
  uint64_t seed = 5;
  for (int round = 0; round < 5 * TRIAL_KINDS; round++) {
    ncclComm_t comm;
    CHECK_OK(ncclCommSplit(self->comm, 0, 0, &comm, NULL));
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.algSelection = algorithms[round % 5];
    config.forceAlgSelection = 0;
    struct trial trial = trial_random(&seed, self->ranks, round % 3 == 0 ? 20000 : 20);
    trial.kind = (enum pattern_kind)(round / 5);
    trial.config = &config;
    if (self->rank == random_below(&seed, self->ranks)) sleep_us(4000);
    trial_run(comm, &trial);
    CHECK_OK(ncclCommDestroy(comm));
  }
}

TEST(ranks_may_leave_as_soon_as_their_last_call_returns) {
  FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, leave_after_the_last_call));
  run_job(FAULT_JOB("aaabb", leave_after_the_last_call));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_death_fails_calls_in_flight_and_later_ones),
      cmocka_unit_test(a_death_is_reported_with_no_call_in_flight),
      cmocka_unit_test(a_living_child_does_not_hide_a_death),
      cmocka_unit_test(the_end_of_a_child_is_no_death),
      cmocka_unit_test(a_death_in_init_is_reported),
      cmocka_unit_test(a_stopped_rank_does_not_hide_a_death),
      cmocka_unit_test(a_death_is_seen_across_gaps_in_the_tree),
      cmocka_unit_test(a_rank_that_leaves_fails_only_the_calls_that_need_it),
      cmocka_unit_test(a_rank_that_is_slow_to_exit_harms_nobody),
      cmocka_unit_test(sending_to_a_rank_that_has_left_fails),
      cmocka_unit_test(ranks_may_leave_as_soon_as_their_last_call_returns),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
