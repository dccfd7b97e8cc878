// One rank runs out of memory or descriptors, at each point of a communicator's life in turn.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/crew.h"
#include "support/heap.h"
#include "support/testing.h"

enum { ONE_ALLOCATION, ALL_ALLOCATIONS, DESCRIPTORS };
enum { CUE_STEP, CUE_ROUNDS_ENDED, CUE_LAST_ROUND };
enum { VICTIM = 1, DESCRIPTOR_LIMIT = 64, MOST_ROUNDS = 500 };

struct life {
  struct rank *self;
  ncclComm_t comm, child;
  int round;
  ncclResult_t result;
  int sum, received;
};

// The others do not block, since a victim that fails before it has joined cannot tell them.
static bool goes_on(struct life *life, ncclResult_t result) {
  for (; result == ncclInProgress && stage->cues[CUE_ROUNDS_ENDED] <= life->round; nap_us(100))
    CHECK_OK(ncclCommGetAsyncError(life->comm, &result));
  return (life->result = result) == ncclSuccess;
}

static void live(struct life *life) {
  int rank = life->self->rank, ranks = life->self->ranks;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = rank == VICTIM;
  life->sum = 1;
  if (!goes_on(life, ncclCommInitRankConfig(&life->comm, ranks, stage->spare_id, rank, &config))) return;
  if (!goes_on(life, ncclCommSplit(life->comm, 0, rank, &life->child, NULL))) return;
  ncclGroupStart();
  ncclSend(&life->self->rank, 1, ncclInt, (rank + 1) % ranks, life->comm, NULL);
  ncclRecv(&life->received, 1, ncclInt, (rank + ranks - 1) % ranks, life->comm, NULL);
  if (!goes_on(life, ncclGroupEnd())) return;
  CHECK(life->received == (rank + ranks - 1) % ranks);
  cudaStream_t stream = NULL;
  if (rank == VICTIM && !goes_on(life, tuttiStreamCreate(&stream))) return;
  if (goes_on(life, ncclAllReduce(&life->sum, &life->sum, 1, ncclInt, ncclSum, life->comm, stream)) && stream != NULL)
    goes_on(life, tuttiStreamSynchronize(stream));
  CHECK_OK(tuttiStreamDestroy(stream));
  CHECK(life->result != ncclSuccess || life->sum == ranks);
}

// Returns how many are held.
static int take_all_descriptors_but(int spare, int *held) {
  int count = 0;
  while ((held[count] = open("/dev/null", O_RDONLY)) >= 0) count++;
  while (spare-- > 0 && count > 0) close(held[--count]);
  return count;
}

static void live_in_want(struct life *life) {
  int held[DESCRIPTOR_LIMIT], count = crew_variant == DESCRIPTORS ? take_all_descriptors_but(life->round, held) : 0;
  heap_has_failed = false;
  heap_stays_full = crew_variant == ALL_ALLOCATIONS;
  heap_countdown = crew_variant == DESCRIPTORS ? 0 : life->round + 1;
  live(life);
  if (life->result != ncclSuccess)
    CHECK_FAILS(life->result, ncclSystemError, crew_variant == DESCRIPTORS ? "ulimit -n" : "free some memory");
  if (life->result == ncclSuccess && !heap_has_failed) stage->cues[CUE_LAST_ROUND] = 1;
  while (count > 0) close(held[--count]);
}

static void end_life(struct life *life) {
  if (life->result == ncclInProgress) settle(life->comm, life->result);
  CHECK_OK(ncclCommAbort(life->comm));
  CHECK_OK(ncclCommAbort(life->child));
  *life = (struct life){0};
}

static void body(struct rank *self) {
  static struct life lives[MOST_ROUNDS];
  if (self->rank == VICTIM) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT}) == 0);
  int round = 0;
  for (bool is_last = false; !is_last; round++) {
    CHECK(round < MOST_ROUNDS);
    struct life *life = &lives[round];
    *life = (struct life){self, .round = round};
    if (self->rank == 0 && round == 0) stage->spare_id = stage->id;
    if (self->rank == 0 && round > 0) CHECK_OK(ncclGetUniqueId(&stage->spare_id));
    crew_meet(CUE_STEP, (2 * round + 1) * self->ranks);
    if (self->rank == VICTIM) {
      live_in_want(life);
      stage->cues[CUE_ROUNDS_ENDED]++;
    } else {
      live(life);
      AWAIT(stage->cues[CUE_ROUNDS_ENDED] > round);
    }
    // An init that the victim never joined times out while the next rounds run.
    if (life->result != ncclInProgress) end_life(life);
    heap_countdown = 0;
    heap_stays_full = false;
    is_last = stage->cues[CUE_LAST_ROUND];
    crew_meet(CUE_STEP, (2 * round + 2) * self->ranks);
  }
  CHECK(round > 5);
  while (round > 0) end_life(&lives[--round]);
}

static void run(int variant) {
  for (int i = 0; i < 2; i++) {
    run_crew(&(struct crew){i == 0 ? "aa" : "aab", body, .variant = variant, .joins_itself = true,
                            .settings = SETTINGS_OF("TUTTI_INIT_TIMEOUT=2")});
  }
}

TEST(any_allocation_may_fail) {
  if (!HEAP_IS_WATCHED) skip();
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
