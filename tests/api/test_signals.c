// The program's signals are its own: the library handles none, raises none and is not upset by any.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "support/rank.h"
#include "support/testing.h"

static atomic_int interruptions;
static atomic_bool is_over;

static void count_signal(int number) {
  (void)number;
  interruptions++;
}

static void *pester(void *thread) {
  for (; !is_over; sleep_us(100)) pthread_kill(*(pthread_t *)thread, SIGUSR1);
  return NULL;
}

static void work_under_signals(struct rank *self) {
  pthread_t own = pthread_self(), other;
  CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL) == 0);  // without SA_RESTART
  CHECK(pthread_create(&other, NULL, pester, &own) == 0);
  AWAIT(interruptions > 0);
  CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
  for (int round = 0; round < 8; round++) {
    // Long enough for the others to fall asleep.
    for (int i = 0; i < 100 && self->rank == round % self->ranks; i++) sleep_us(100);
    CHECK_OK(sum_ranks(self->comm, (size_t)1 << (round * 3 % 20)));
  }
  ncclComm_t child;
  CHECK_OK(ncclCommSplit(self->comm, 0, 0, &child, NULL));
  CHECK_OK(sum_ranks(child, 1000));
  CHECK_OK(ncclCommDestroy(child));
  CHECK_OK(ncclCommDestroy(self->comm));
  self->comm = NULL;
  is_over = true;
  pthread_join(other, NULL);
}

TEST(calls_survive_interruptions) {
  FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, work_under_signals, .joins_itself = true));
}

static struct sigaction actions_before[NSIG];
static sigset_t mask_before;

static void note_signal_state(int rank) {
  (void)rank;
  signal(SIGPIPE, SIG_DFL);
  for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &actions_before[number]);
  pthread_sigmask(SIG_SETMASK, NULL, &mask_before);
}

static void check_signal_state(void) {
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    CHECK(action.sa_handler == actions_before[number].sa_handler);
    CHECK(sigismember(&mask, number) == sigismember(&mask_before, number));
  }
}

// Rank 1 dies with its socket full, so that rank 0 writes to a connection that has been reset.
static void write_to_the_dead(struct rank *self) {
  enum { BYTES = 64 << 20 };
  check_signal_state();
  if (self->rank == 1) {
    AWAIT(job_has_printed("Send(count"));
    job_kill_self(1);
  }
  void *data = calloc(1, BYTES);
  CHECK_FAILS(ncclSend(data, BYTES, ncclInt8, 1, self->comm, NULL), ncclRemoteError, rank_text(1, ""));
  free(data);
  check_signal_state();
}

TEST(a_broken_socket_raises_no_signal_and_no_handler_is_installed) {
  run_job(FAULT_JOB("ab", write_to_the_dead, .prepare = note_signal_state,
                    .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0.02")));
}

static void log_to_a_closed_pipe(int rank) {
  int ends[2];
  note_signal_state(rank);
  CHECK(pipe(ends) == 0 && dup2(ends[1], STDOUT_FILENO) == STDOUT_FILENO);
  close(ends[0]);
  close(ends[1]);
}

static void log_something(struct rank *self) {
  CHECK_OK(sum_ranks(self->comm, 1));
  check_signal_state();
}

TEST(a_log_that_nobody_reads_raises_no_signal) {
  run_job(FAULT_JOB("aa", log_something, .prepare = log_to_a_closed_pipe, .settings = SETTINGS_OF("NCCL_DEBUG=INFO")));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(calls_survive_interruptions),
      cmocka_unit_test(a_broken_socket_raises_no_signal_and_no_handler_is_installed),
      cmocka_unit_test(a_log_that_nobody_reads_raises_no_signal),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
