// One rank runs out of memory or descriptors, at each point of a communicator's life in turn.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/heap.h"
#include "support/rank.h"
#include "support/testing.h"

enum { ONE_ALLOCATION, ALL_ALLOCATIONS, DESCRIPTORS };
enum { COUNTER_STEP, COUNTER_ROUNDS_ENDED, COUNTER_LAST_ROUND };
enum { VICTIM = 1, DESCRIPTOR_LIMIT = 64, MOST_ROUNDS = 500 };

struct cycle {
  struct rank *self;
  ncclComm_t comm, child;
  int round;
  ncclResult_t result;
  int sum, received;
};

// The others do not block, since a victim that fails before it has joined cannot tell them.
static bool goes_on(struct cycle *cycle, ncclResult_t result) {
  for (; result == ncclInProgress && job_shared->counters[COUNTER_ROUNDS_ENDED] <= cycle->round; sleep_us(100))
    CHECK_OK(ncclCommGetAsyncError(cycle->comm, &result));
  return (cycle->result = result) == ncclSuccess;
}

static void run_cycle(struct cycle *cycle) {
  int rank = cycle->self->rank, ranks = cycle->self->ranks;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = rank == VICTIM;
  cycle->sum = 1;
  if (!goes_on(cycle, ncclCommInitRankConfig(&cycle->comm, ranks, job_shared->spare_id, rank, &config))) return;
  if (!goes_on(cycle, ncclCommSplit(cycle->comm, 0, rank, &cycle->child, NULL))) return;
  ncclGroupStart();
  ncclSend(&cycle->self->rank, 1, ncclInt, (rank + 1) % ranks, cycle->comm, NULL);
  ncclRecv(&cycle->received, 1, ncclInt, (rank + ranks - 1) % ranks, cycle->comm, NULL);
  if (!goes_on(cycle, ncclGroupEnd())) return;
  CHECK(cycle->received == (rank + ranks - 1) % ranks);
  cudaStream_t stream = NULL;
  if (rank == VICTIM && !goes_on(cycle, tuttiStreamCreate(&stream))) return;
  if (goes_on(cycle, ncclAllReduce(&cycle->sum, &cycle->sum, 1, ncclInt, ncclSum, cycle->comm, stream)) &&
      stream != NULL)
    goes_on(cycle, tuttiStreamSynchronize(stream));
  CHECK_OK(tuttiStreamDestroy(stream));
  CHECK(cycle->result != ncclSuccess || cycle->sum == ranks);
}

// Returns how many are held.
static int take_all_descriptors_but(int spare, int *held) {
  int count = 0;
  while ((held[count] = open("/dev/null", O_RDONLY)) >= 0) count++;
  while (spare-- > 0 && count > 0) close(held[--count]);
  return count;
}

static void live_in_want(struct cycle *cycle) {
  int held[DESCRIPTOR_LIMIT], count = job_variant == DESCRIPTORS ? take_all_descriptors_but(cycle->round, held) : 0;
  heap_has_failed = false;
  heap_stays_full = job_variant == ALL_ALLOCATIONS;
  heap_countdown = job_variant == DESCRIPTORS ? 0 : cycle->round + 1;
  run_cycle(cycle);
  if (cycle->result != ncclSuccess)
    CHECK_FAILS(cycle->result, ncclSystemError, job_variant == DESCRIPTORS ? "ulimit -n" : "free some memory");
  if (cycle->result == ncclSuccess && !heap_has_failed) job_shared->counters[COUNTER_LAST_ROUND] = 1;
  while (count > 0) close(held[--count]);
}

static void end_life(struct cycle *cycle) {
  if (cycle->result == ncclInProgress) await_result(cycle->comm, cycle->result);
  CHECK_OK(ncclCommAbort(cycle->comm));
  CHECK_OK(ncclCommAbort(cycle->child));
  *cycle = (struct cycle){0};
}

static void body(struct rank *self) {
  static struct cycle lives[MOST_ROUNDS];
  if (self->rank == VICTIM) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT}) == 0);
  int round = 0;
  for (bool is_last = false; !is_last; round++) {
    CHECK(round < MOST_ROUNDS);
    struct cycle *cycle = &lives[round];
    *cycle = (struct cycle){self, .round = round};
    if (self->rank == 0 && round == 0) job_shared->spare_id = job_shared->id;
    if (self->rank == 0 && round > 0) CHECK_OK(ncclGetUniqueId(&job_shared->spare_id));
    job_barrier(COUNTER_STEP, (2 * round + 1) * self->ranks);
    if (self->rank == VICTIM) {
      live_in_want(cycle);
      job_shared->counters[COUNTER_ROUNDS_ENDED]++;
    } else {
      run_cycle(cycle);
      AWAIT(job_shared->counters[COUNTER_ROUNDS_ENDED] > round);
    }
    // An init that the victim never joined times out while the next rounds run.
    if (cycle->result != ncclInProgress) end_life(cycle);
    heap_countdown = 0;
    heap_stays_full = false;
    is_last = job_shared->counters[COUNTER_LAST_ROUND];
    job_barrier(COUNTER_STEP, (2 * round + 2) * self->ranks);
  }
  CHECK(round > 5);
  while (round > 0) end_life(&lives[--round]);
}

static void run(int variant) {
  for (int i = 0; i < 2; i++) {
    run_job(FAULT_JOB(i == 0 ? "aa" : "aab", body, .variant = variant, .joins_itself = true,
                      .settings = SETTINGS_OF("TUTTI_INIT_TIMEOUT=2")));
  }
}

TEST(any_allocation_may_fail) {
  if (!HEAP_IS_WATCHED) skip_because("malloc: allocations cannot be made to fail");
  run(ONE_ALLOCATION);
  run(ALL_ALLOCATIONS);
}

TEST(descriptors_may_run_out_at_any_point) { run(DESCRIPTORS); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_allocation_may_fail),
      cmocka_unit_test(descriptors_may_run_out_at_any_point),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
