// A program can limit how long one communicator's calls wait, and interrupt them.
#include <pthread.h>
#include <signal.h>

#include "support/rank.h"
#include "support/testing.h"

// The last rank never calls.
static void time_out(struct rank *self) {
  cudaStream_t stream = NULL;
  int value = 0;
  CHECK_FAILS(tuttiCommSetTimeout(self->comm, -1), ncclInvalidArgument, "timeoutMs is -1");
  CHECK_OK(tuttiCommSetTimeout(self->comm, INT64_MAX));
  ncclResult_t result = ncclSuccess;
  if (self->rank == self->ranks - 1) {
    result = await_error(self->comm);
  } else if (job_variant == 0) {
    if (self->rank == 0) CHECK_OK(tuttiCommSetTimeout(self->comm, 50));
    result = sum_ranks(self->comm, 8);
  } else {
    CHECK_OK(tuttiStreamCreate(&stream));
    result = ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, self->comm, stream);
    if (self->rank == 0) CHECK_OK(tuttiCommSetTimeout(self->comm, 50));
    if (result == ncclSuccess) result = tuttiStreamSynchronize(stream);
  }
  CHECK_FAILS(result, ncclTimeout, "timed out: rank 0 has waited");
  CHECK_OK(tuttiStreamDestroy(stream));
  job_barrier(0, self->ranks);
}

TEST(one_ranks_timeout_fails_every_rank) {
  for (int variant = 0; variant < 2; variant++) run_job(FAULT_JOB("aab", time_out, .variant = variant));
}

// Each rank waits for the next, and only rank 0 has a limit. The last is late, or in variant 1 stopped.
static void wait_in_a_long_chain(struct rank *self) {
  int value, last = self->ranks - 1;
  if (self->rank == last && job_variant == 1) raise(SIGSTOP);
  if (self->rank == 0 && job_variant == 1) AWAIT(job_shared->has_stopped[last]);
  if (self->rank < last) job_barrier(0, last);
  if (self->rank == 0) CHECK_OK(tuttiCommSetTimeout(self->comm, 500));
  CHECK_FAILS(
      self->rank == last ? await_error(self->comm) : ncclRecv(&value, 1, ncclInt, self->rank + 1, self->comm, NULL),
      ncclTimeout, rank_text(last, job_variant == 1 ? ", which does not answer" : ", which is not waiting"));
  if (self->rank == 0) kill(job_shared->pids[last], SIGCONT);
}

TEST(the_rank_at_the_end_of_a_long_chain_is_named) {
  for (int variant = 0; variant < 2; variant++)
    run_job(&(struct job){64, wait_in_a_long_chain, .waits_after_init = true, .variant = variant});
}

struct asking {
  pthread_t thread;
  int count, interrupt_at;
};

static int answer(void *context) {
  struct asking *asking = context;
  CHECK(pthread_equal(asking->thread, pthread_self()));
  job_shared->counters[1] = ++asking->count;
  return asking->count == asking->interrupt_at;
}

static void interrupt(struct rank *self) {
  struct asking asking = {pthread_self(), .interrupt_at = 3};
  if (self->rank == 0) CHECK_OK(tuttiCommSetInterruptCheck(self->comm, answer, &asking));
  CHECK_FAILS(self->rank == 2 ? await_error(self->comm) : sum_ranks(self->comm, 8), ncclRemoteError,
              rank_text(0, " was interrupted"));
  CHECK(asking.count == (self->rank == 0 ? 3 : 0));
  job_barrier(0, self->ranks);
}

TEST(an_interrupt_fails_every_rank) { run_job(FAULT_JOB("aab", interrupt)); }

static void go_on(struct rank *self) {
  struct asking asking = {pthread_self(), .interrupt_at = -1};
  if (self->rank == 0) CHECK_OK(tuttiCommSetInterruptCheck(self->comm, answer, &asking));
  if (self->rank == 1) AWAIT(job_shared->counters[1] >= 2);
  CHECK_OK(sum_ranks(self->comm, 8));

  cudaStream_t stream;
  int value = 1, asked = asking.count;
  CHECK_OK(tuttiStreamCreate(&stream));
  if (self->rank == 1) sleep_us(100000);
  CHECK_OK(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, self->comm, stream));
  CHECK_OK(tuttiStreamSynchronize(stream));
  CHECK(value == 2 && asking.count == asked);
  CHECK_OK(tuttiStreamDestroy(stream));
}

TEST(a_check_may_decline_and_queued_calls_never_ask) { run_job(FAULT_JOB("aa", go_on)); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(one_ranks_timeout_fails_every_rank),
      cmocka_unit_test(the_rank_at_the_end_of_a_long_chain_is_named),
      cmocka_unit_test(an_interrupt_fails_every_rank),
      cmocka_unit_test(a_check_may_decline_and_queued_calls_never_ask),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
