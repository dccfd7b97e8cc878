// Frames that peers read straight from buffers of ncclMemAlloc.
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "comm/comm.h"
#include "exec/state.h"
#include "support/rank.h"
#include "support/testing.h"
#include "support/trial.h"

enum { LARGE = 1 << 18 };  // ints

static uint64_t zcopy_sends_of(ncclComm_t handle) {
  struct comm *comm;
  CHECK(handle_hold(handle, HOLD_SHARED, &comm) == STATUS_OK);
  uint64_t sends = comm->links->shm.zcopy_sends;
  handle_release(handle, HOLD_SHARED);
  return sends;
}

static void warm_up(const struct rank *self) { CHECK_OK(sum_ranks(self->comm, 1)); }

static void random_calls(struct rank *self) {
  static const char *const selections[] = {"ring_simple", "tree_simple", "direct_simple", "hier_simple",
                                           "halving_simple"};
  uint64_t shared_seed = (uint64_t)self->ranks, own_seed = (uint64_t)self->rank;
  void *lasting;  // keeps the heap, which its readers must otherwise map anew for each call
  CHECK_OK(ncclMemAlloc(&lasting, 8192));
  for (int round = 0; round < 2 * TRIAL_KINDS * 5; round++) {
    struct trial trial = trial_random(&shared_seed, self->ranks, 0);
    trial.kind = (enum pattern_kind)(round % TRIAL_KINDS);
    trial.in_place = round / TRIAL_KINDS % 2;
    trial.count = (size_t)(9000 + random_below(&shared_seed, 400000 / self->ranks)) / element_bytes(trial.type);
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.algSelection = selections[round / TRIAL_KINDS / 2];
    config.forceAlgSelection = 0;
    config.minCTAs = 1 + random_below(&shared_seed, 2);
    trial.config = &config;
    trial.is_from_library = random_below(&own_seed, 4) > 0;
    trial_run(self->comm, &trial);
  }
  CHECK(zcopy_sends_of(self->comm) > 0);
  CHECK_OK(ncclMemFree(lasting));
}

TEST(any_ranks_may_send_without_a_copy_in_any_algorithm) {
  run_job(&(struct job){2, random_calls, .hosts = "aa"});
  run_job(&(struct job){3, random_calls, .as_threads = true});
  run_job(&(struct job){5, random_calls, .hosts = "aaaaa"});
  run_job(&(struct job){4, random_calls, .hosts = "aabb"});
}

static int *allocate_ints(int value) {
  int *values;
  CHECK_OK(ncclMemAlloc((void **)&values, LARGE * sizeof *values));
  for (int i = 0; i < LARGE; i++) values[i] = value;
  return values;
}

static bool all_are(const int *values, size_t count, int value) {
  while (count > 0 && values[count - 1] == value) count--;
  return count == 0;
}

// Rank 0 overwrites its buffer as soon as each call returns, and rank 1 comes late.
static void reuse(struct rank *self) {
  int *values = allocate_ints(0);
  warm_up(self);
  for (int round = 1; round <= 20; round++) {
    size_t count = round % 2 ? LARGE : 8192;
    for (size_t i = 0; i < count; i++) values[i] = self->rank == 0 ? round : -1;
    if (self->rank == 1) sleep_us(round * 100);
    CHECK_OK(ncclBroadcast(values, values, count, ncclInt, 0, self->comm, NULL));
    CHECK(all_are(values, count, round));
  }
  CHECK((zcopy_sends_of(self->comm) > 0) == (self->rank == 0 && job_variant == 0));
  // Sends that fit the link may still face each other.
  CHECK_OK(ncclSend(values, 8192, ncclInt, !self->rank, self->comm, NULL));
  CHECK_OK(ncclRecv(values, 8192, ncclInt, !self->rank, self->comm, NULL));
  CHECK_OK(ncclMemFree(values));
}

// Root may open any process's descriptors.
static void be_secretive(int rank) {
  CHECK(geteuid() != 0 || setuid(65534) == 0);
  CHECK(prctl(PR_SET_DUMPABLE, rank != 0) == 0);
}

static void reuse_in_secret(struct rank *self) {
  reuse(self);
  job_barrier(0, self->ranks);
  CHECK(prctl(PR_SET_DUMPABLE, 1) == 0);
}

// Rank 0 makes its heap only when its peer can no longer open it.
static void turn_secretive_after_init(struct rank *self) {
  CHECK(prctl(PR_SET_DUMPABLE, self->rank != 0) == 0);
  job_barrier(1, self->ranks);
  reuse_in_secret(self);
}

static void give_up_root(int rank) {
  (void)rank;
  CHECK((geteuid() != 0 || setuid(65534) == 0) && prctl(PR_SET_DUMPABLE, 1) == 0);
}

TEST(a_call_returns_only_when_its_buffers_have_been_read) { run_job(FAULT_JOB("aa", reuse)); }

TEST(buffers_are_copied_where_they_cannot_be_mapped) {
  run_job(FAULT_JOB("aa", reuse, .variant = 1, .settings = SETTINGS_OF("TUTTI_SHARE_BUFFERS=0")));
  run_job(FAULT_JOB("aa", reuse_in_secret, .variant = 1, .prepare = be_secretive));
  run_job(FAULT_JOB("aa", turn_secretive_after_init, .variant = 1, .prepare = give_up_root));
}

enum { BY_ABORT, BY_TIMEOUT, BY_DEATH_OF_READER };

static void *abort_soon(void *comm) {
  sleep_us(20000);
  CHECK_OK(ncclCommAbort(comm));
  return NULL;
}

// Rank 1 drives its engine directly, so nothing but the cancellation stands between it and the overwritten zero-copy
// send.
static void read_too_late(const struct rank *self, int *values) {
  struct comm *comm;
  struct op op;
  static struct error_slot healthy;
  CHECK(handle_hold(self->comm, HOLD_DRIVING, &comm) == STATUS_OK);
  struct task task = {.call = {.input = values, .output = values},
                      plan_key_of(COLLECTIVE_BROADCAST, 8192, TYPE_I32, 0)};
  struct engine *engine = &comm->executor->engine;
  bool moved = false;
  engine->setup.first_error = &healthy;
  CHECK(executor_plan(comm->executor, &task, 1) == STATUS_OK && engine_start(engine, &op, &task.call) == STATUS_OK);
  for (int i = 0; i < 10; i++) CHECK(engine_advance(engine, &moved) == STATUS_OK);
  CHECK(engine->finished == NULL && op.cursors->peer_closed && values[0] == 666);
  engine->running = NULL;
  handle_release(self->comm, HOLD_DRIVING);
}

static void given_up(struct rank *self) {
  int *values = allocate_ints(self->rank == 0 ? 5 : -1);
  CHECK_OK(ncclBroadcast(values, values, 8192, ncclInt, 0, self->comm, NULL));  // which offers the heap
  warm_up(self);
  if (self->rank == 1 && job_variant == BY_DEATH_OF_READER) {
    sleep_us(20000);
    job_kill_self(1);
  }
  if (self->rank == 0) {
    pthread_t thread;
    if (job_variant == BY_ABORT) CHECK(pthread_create(&thread, NULL, abort_soon, self->comm) == 0);
    if (job_variant == BY_TIMEOUT) CHECK_OK(tuttiCommSetTimeout(self->comm, 50));
    static const ncclResult_t results[] = {ncclInvalidUsage, ncclTimeout, ncclRemoteError};
    CHECK_FAILS(ncclBroadcast(values, values, 8192, ncclInt, 0, self->comm, NULL), results[job_variant],
                job_variant == BY_ABORT ? "aborted" : "rank 1");
    for (int i = 0; i < LARGE; i++) values[i] = 666;
    if (job_variant == BY_ABORT) pthread_join(thread, NULL);
    if (job_variant == BY_ABORT) self->comm = NULL;
  }
  if (job_variant != BY_DEATH_OF_READER) {
    job_barrier(0, 2);
    if (self->rank == 1) read_too_late(self, values);
    job_barrier(1, 2);
  }
  CHECK_OK(ncclMemFree(values));
}

TEST(nobody_succeeds_with_what_it_read_after_the_sender_gave_up) {
  for (int variant = BY_ABORT; variant <= BY_DEATH_OF_READER; variant++)
    run_job(FAULT_JOB("aa", given_up, .variant = variant));
}

static void heap_life(struct rank *self) {
  (void)self;
  int *first = allocate_ints(1), *second = allocate_ints(2);
  CHECK_OK(ncclMemFree(first));
  int *third = allocate_ints(3);
  CHECK(third == first && all_are(second, LARGE, 2));
  pid_t child = fork();
  if (child == 0) {
    job_barrier(0, 2);
    CHECK(all_are(second, LARGE, 2) && all_are(third, LARGE, 3));
    second[0] = 9;
    CHECK_OK(ncclMemFree(third));
    CHECK(all_are(allocate_ints(4), LARGE, 4) && second[0] == 9);
    _exit(0);
  }
  int status;
  second[1] = 7;
  CHECK_OK(ncclMemFree(third));
  third = allocate_ints(5);
  job_barrier(0, 2);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  CHECK(second[0] == 2 && second[1] == 7 && all_are(second + 2, LARGE - 2, 2) && all_are(third, LARGE, 5));
  CHECK_OK(ncclMemFree(second));
  CHECK_OK(ncclMemFree(third));
}

// The fork freezes the heap while the progress thread is writing results there and sending them.
static void fork_during_calls(struct rank *self) {
  cudaStream_t stream;
  CHECK_OK(tuttiStreamCreate(&stream));
  for (int round = 0; round < 40; round++) {
    int *values = allocate_ints(1);
    for (int call = 0; call < 8; call++)
      CHECK_OK(ncclAllReduce(values, values, LARGE, ncclInt, ncclSum, self->comm, stream));
    sleep_us(round * 40);
    pid_t child = fork();
    if (child == 0) _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
    CHECK_OK(tuttiStreamSynchronize(stream));
    CHECK(all_are(values, LARGE, 1 << 8));
    CHECK_OK(ncclMemFree(values));
  }
  CHECK_OK(tuttiStreamDestroy(stream));
}

TEST(a_fork_spoils_no_call_in_flight) { run_job(FAULT_JOB("aa", fork_during_calls)); }

TEST(the_heap_reuses_room_and_forks_as_malloc_does) { run_job(FAULT_JOB("a", heap_life)); }

int main(void) {
  setenv("TUTTI_ZERO_COPY_KIB", "8", 1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_ranks_may_send_without_a_copy_in_any_algorithm),
      cmocka_unit_test(a_call_returns_only_when_its_buffers_have_been_read),
      cmocka_unit_test(buffers_are_copied_where_they_cannot_be_mapped),
      cmocka_unit_test(nobody_succeeds_with_what_it_read_after_the_sender_gave_up),
      cmocka_unit_test(a_fork_spoils_no_call_in_flight),
      cmocka_unit_test(the_heap_reuses_room_and_forks_as_malloc_does),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
