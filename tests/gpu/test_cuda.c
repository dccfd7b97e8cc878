// CUDA buffers and streams. With --real it runs on the machine's own driver, so nothing here depends on the simulation.
#include <unistd.h>

#include "gpu/gpu.h"
#include "support/rank.h"
#include "support/testing.h"

// With the least staging, these take many segments.
#define SMALL_STAGING "TUTTI_CUDA_STAGING_MIB=1"
enum { PART_BYTES = 1 << 20, LARGE = 3 << 20, MOST_RANKS = 8 };

static void join(struct rank *self, struct gpu_buffers *buffers, size_t bytes) {
  gpu_use(0);
  gpu_buffers_open(buffers, bytes);
  CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
}

static void leave(struct rank *self, struct gpu_buffers *buffers) {
  CHECK_OK(ncclCommDestroy(self->comm));
  self->comm = NULL;
  gpu_buffers_close(buffers);
}

static void run_on_gpu(struct job job) {
  job.joins_itself = true;
  run_job(&job);
}

static struct trial large_trial(enum pattern_kind kind, int ranks, uint64_t *seed) {
  size_t bytes = pattern_has_parts(kind) ? PART_BYTES / (size_t)ranks : PART_BYTES;
  return (struct trial){kind,
                        bytes / sizeof(float) - (size_t)random_below(seed, 99),
                        ncclFloat,
                        ncclSum,
                        random_below(seed, ranks),
                        random_below(seed, 2),
                        .seed = next_random(seed)};
}

static void every_collective(struct rank *self) {
  struct gpu_buffers buffers;
  join(self, &buffers, gpu_trial_room(PART_BYTES, 1));
  uint64_t seed = (uint64_t)self->ranks;
  for (enum pattern_kind kind = 0; kind <= SEND_RECV; kind++) {
    struct trial trial = large_trial(kind, self->ranks, &seed);
    trial.in_place &= kind != SEND_RECV;
    gpu_trial_run((struct gpu_trial){trial, DEVICE, DEVICE, .buffers = &buffers, .comm = self->comm});
    trial.count = 3;
    gpu_trial_run((struct gpu_trial){trial, DEVICE, DEVICE, .buffers = &buffers, .comm = self->comm});
  }
  // Ranks that are threads must not free memory while another has calls to make.
  CHECK_OK(ncclAllReduce(&seed, &seed, 1, ncclUint64, ncclMax, self->comm, TUTTI_NO_STREAM));
  leave(self, &buffers);
}

TEST(every_collective_runs_between_the_work_around_it) {
  for (int ranks = 1; ranks <= MOST_RANKS; ranks *= 2) {
    run_on_gpu((struct job){ranks, every_collective, .settings = SETTINGS_OF(SMALL_STAGING)});
    run_on_gpu((struct job){ranks, every_collective, .as_threads = true});
  }
  run_on_gpu((struct job){4, every_collective, .hosts = "abab", .settings = SETTINGS_OF(SMALL_STAGING)});
}

// Each rank chooses its own kinds of memory, and the last has never heard of CUDA.
static void random_calls(struct rank *self) {
  static const char *const selections[] = {"ring", "tree", "direct", "hier", "halving", "ring_ll", "direct_ll128"};
  bool has_gpu = self->rank < self->ranks - 1;
  struct gpu_buffers buffers;
  if (has_gpu) join(self, &buffers, gpu_trial_room(PART_BYTES, 1));
  if (!has_gpu) CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
  uint64_t shared_seed = (uint64_t)self->ranks, own_seed = (uint64_t)self->rank;
  for (int round = 0; round < 120; round++) {
    struct trial trial = round % 3 == 0
                             ? large_trial((enum pattern_kind)(round / 3 % TRIAL_KINDS), self->ranks, &shared_seed)
                             : trial_random(&shared_seed, self->ranks, PART_BYTES / 8 / (size_t)self->ranks);
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.algSelection = selections[random_below(&shared_seed, sizeof selections / sizeof *selections)];
    config.forceAlgSelection = 0;
    config.minCTAs = config.maxCTAs = 1 + random_below(&shared_seed, 4);
    trial.config = &config;
    enum memory kinds[3];
    for (int i = 0; i < 3; i++) kinds[i] = (enum memory)random_below(&own_seed, MEMORIES);
    if (has_gpu) gpu_trial_run((struct gpu_trial){trial, kinds[0], kinds[1], kinds[2], &buffers, .comm = self->comm});
    if (!has_gpu) trial_run(self->comm, &trial);
  }
  if (has_gpu) leave(self, &buffers);
}

TEST(any_memory_works_with_any_algorithm_beside_ranks_without_a_gpu) {
  run_on_gpu((struct job){3, random_calls, .settings = SETTINGS_OF(SMALL_STAGING)});
  run_on_gpu((struct job){4, random_calls, .hosts = "abab", .settings = SETTINGS_OF(SMALL_STAGING)});
}

// Every other rank uses the default stream.
static void one_thread(struct rank *self) {
  int ranks = *(const int *)self->context, devices[MOST_RANKS] = {0};
  ncclComm_t comms[MOST_RANKS];
  struct gpu_buffers rank_buffers[MOST_RANKS];
  struct gpu_trial trials[MOST_RANKS];
  gpu_use(0);
  for (int rank = 0; rank < ranks; rank++) {
    gpu_buffers_open(&rank_buffers[rank], gpu_trial_room(PART_BYTES, 1));
    if (rank % 2 == 0) continue;
    CHECK_CUDA(cuda.cuStreamDestroy(rank_buffers[rank].stream));
    rank_buffers[rank].stream = NULL;
  }
  CHECK_OK(ncclCommInitAll(comms, ranks, devices));
  uint64_t seed = 5;
  for (enum pattern_kind kind = 0; kind <= SEND_RECV; kind++) {
    struct trial trial = large_trial(kind, ranks, &seed);
    trial.in_place &= kind != SEND_RECV;
    for (int rank = 0; rank < ranks; rank++) {
      enum memory memory = rank == 2 ? PINNED : DEVICE;
      trials[rank] = (struct gpu_trial){trial, memory, memory, .buffers = &rank_buffers[rank], .comm = comms[rank]};
      gpu_trial_prepare(&trials[rank]);
    }
    CHECK_OK(ncclGroupStart());
    for (int rank = 0; rank < ranks; rank++) gpu_trial_call(&trials[rank]);
    CHECK_OK(ncclGroupEnd());
    for (int rank = 0; rank < ranks; rank++) gpu_trial_follow(&trials[rank]);
    for (int rank = 0; rank < ranks; rank++) gpu_trial_check(&trials[rank]);
  }
  for (int rank = 0; rank < ranks; rank++) CHECK_OK(ncclCommDestroy(comms[rank]));
  for (int rank = 0; rank < ranks; rank++) gpu_buffers_close(&rank_buffers[rank]);
}

#define ONE_GPU "NCCL_MULTI_RANK_GPU_ENABLE=1", SMALL_STAGING

TEST(one_thread_drives_all_ranks_even_through_one_short_queue) {
  for (int ranks = 2; ranks <= MOST_RANKS; ranks *= 2)
    run_on_gpu((struct job){1, one_thread, &ranks, .settings = SETTINGS_OF(ONE_GPU)});
  run_on_gpu((struct job){1, one_thread, &(int){4},
                          .settings = SETTINGS_OF(ONE_GPU, "SIMULATED_CUDA_ONE_QUEUE=1", "SIMULATED_CUDA_DEPTH=3",
                                                  "CUDA_DEVICE_MAX_CONNECTIONS=1")});
}

static void fill(const struct gpu_buffers *buffers, size_t offset, size_t bytes, int value) {
  memset(buffers->before + offset, value, bytes);
  gpu_buffers_upload(buffers, DEVICE, offset, bytes);
}

static void expect(const struct gpu_buffers *buffers, size_t offset, size_t bytes, int value) {
  gpu_buffers_download(buffers, DEVICE, offset, bytes);
  CHECK_CUDA(cuda.cuStreamSynchronize(buffers->stream));
  for (size_t i = 0; i < bytes; i++) CHECK(buffers->after[offset + i] == value);
}

// As in pipeline-parallel training, rank 1 answers only when it has all of a message that exceeds the staging.
static void answered_send(struct rank *self) {
  struct gpu_buffers buffers;
  join(self, &buffers, 2 * (size_t)LARGE);
  ncclComm_t split = NULL;
  if (*(const bool *)self->context) CHECK_OK(ncclCommSplit(self->comm, 0, 0, &split, NULL));
  ncclComm_t back = split != NULL ? split : self->comm;
  char *message = buffers.memory[DEVICE], *answer = message + LARGE;
  fill(&buffers, 0, 2 * (size_t)LARGE, self->rank == 0 ? 7 : 0);
  if (self->rank == 0) {
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclRecv(answer, LARGE, ncclChar, 1, back, buffers.stream));
    CHECK_OK(ncclSend(message, LARGE, ncclChar, 1, self->comm, buffers.stream));
    CHECK_OK(ncclGroupEnd());
  } else {
    CHECK_OK(ncclRecv(answer, LARGE, ncclChar, 0, self->comm, buffers.stream));
    CHECK_OK(ncclSend(answer, LARGE, ncclChar, 0, back, buffers.stream));
  }
  expect(&buffers, LARGE, LARGE, 7);
  CHECK_OK(ncclCommDestroy(split));
  leave(self, &buffers);
}

TEST(a_receive_does_not_hold_up_a_send_of_its_group) {
  for (int comms = 1; comms <= 2; comms++)
    run_on_gpu((struct job){2, answered_send, &(bool){comms == 2}, .settings = SETTINGS_OF(SMALL_STAGING)});
}

#define ONE_QUEUE "CUDA_DEVICE_MAX_CONNECTIONS=1", "SIMULATED_CUDA_ONE_QUEUE=1", SMALL_STAGING

// Rank 0 has all its calls in one group. Rank 1 takes them one by one, and sends last what rank 0 has asked for first.
static void answered_batch(struct rank *self) {
  struct gpu_buffers buffers;
  ncclComm_t other;
  join(self, &buffers, 5 * (size_t)LARGE);
  CHECK_OK(ncclCommSplit(self->comm, 0, 0, &other, NULL));
  char *parts[5];
  for (size_t i = 0; i < 5; i++) {
    parts[i] = buffers.memory[DEVICE] + i * LARGE;
    fill(&buffers, i * LARGE, LARGE, (int)i + 10 * self->rank);
  }
  if (self->rank == 0) {
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclRecv(parts[0], LARGE, ncclChar, 1, self->comm, buffers.stream));
    CHECK_OK(ncclRecv(parts[1], LARGE, ncclChar, 1, other, buffers.stream));
    CHECK_OK(ncclAllReduce(parts[4], parts[4], LARGE, ncclChar, ncclSum, self->comm, buffers.stream));
    for (int i = 2; i < 4; i++) CHECK_OK(ncclSend(parts[i], LARGE, ncclChar, 1, self->comm, buffers.stream));
    CHECK_OK(ncclGroupEnd());
  } else {
    for (int i = 2; i < 4; i++) CHECK_OK(ncclRecv(parts[i], LARGE, ncclChar, 0, self->comm, buffers.stream));
    CHECK_OK(ncclSend(parts[2], LARGE, ncclChar, 0, other, buffers.stream));
    CHECK_OK(ncclAllReduce(parts[4], parts[4], LARGE, ncclChar, ncclSum, self->comm, buffers.stream));
    CHECK_OK(ncclSend(parts[3], LARGE, ncclChar, 0, self->comm, buffers.stream));
  }
  expect(&buffers, 0, LARGE, self->rank == 0 ? 3 : 10);
  expect(&buffers, LARGE, LARGE, self->rank == 0 ? 2 : 11);
  expect(&buffers, 4 * (size_t)LARGE, LARGE, 18);
  CHECK_OK(ncclCommDestroy(other));
  leave(self, &buffers);
}

TEST(large_transfers_of_a_group_pass_through_one_hardware_queue) {
  run_on_gpu((struct job){2, answered_send, &(bool){false}, .settings = SETTINGS_OF(ONE_QUEUE)});
  run_on_gpu((struct job){2, answered_batch, .settings = SETTINGS_OF(ONE_QUEUE)});
  run_on_gpu(
      (struct job){2, answered_batch, .hosts = "ab", .settings = SETTINGS_OF(ONE_QUEUE, "SIMULATED_CUDA_DEPTH=3")});
  run_on_gpu((struct job){3, every_collective, .settings = SETTINGS_OF(ONE_QUEUE)});
}

// Nobody waits between the calls, which come on two streams, read each other's results and share the staging.
static void unbroken_run(struct rank *self) {
  enum { BYTES = 600000 };
  struct gpu_buffers buffers, other;
  gpu_use(0);
  gpu_buffers_open(&other, 2 * (size_t)BYTES);
  join(self, &buffers, BYTES);
  char *data = buffers.memory[DEVICE], *sent = other.memory[DEVICE];
  fill(&buffers, 0, BYTES, 1);
  fill(&other, 0, BYTES, 10 + self->rank);
  for (int round = 0; round < 2; round++) {
    CHECK_OK(ncclGroupStart());
    for (int i = 0; i < 2; i++)
      CHECK_OK(ncclAllReduce(data, data, BYTES, ncclChar, ncclSum, self->comm, buffers.stream));
    CHECK_OK(ncclSend(NULL, 0, ncclChar, !self->rank, self->comm, buffers.stream));
    CHECK_OK(ncclRecv(NULL, 0, ncclChar, !self->rank, self->comm, buffers.stream));
    CHECK_OK(ncclSend(sent, BYTES, ncclChar, !self->rank, self->comm, other.stream));
    CHECK_OK(ncclRecv(sent + BYTES, BYTES, ncclChar, !self->rank, self->comm, other.stream));
    CHECK_OK(ncclGroupEnd());
    CHECK_OK(ncclAllReduce(sent + BYTES, sent, BYTES, ncclChar, ncclSum, self->comm, other.stream));
    CHECK_OK(ncclAllReduce(data, data, BYTES, ncclChar, ncclSum, self->comm, buffers.stream));
  }
  expect(&other, 0, BYTES, 42);
  expect(&buffers, 0, BYTES, 64);
  tuttiCallInfo_t last = TUTTI_CALL_INFO_INITIALIZER;
  CHECK_OK(tuttiCommGetLastCall(self->comm, &last));
  CHECK(last.number == 8);
  leave(self, &buffers);
  gpu_buffers_close(&other);
}

TEST(calls_follow_each_other_across_streams_and_within_groups) {
  run_on_gpu((struct job){2, unbroken_run, .settings = SETTINGS_OF(SMALL_STAGING)});
  run_on_gpu((struct job){2, unbroken_run, .settings = SETTINGS_OF(ONE_QUEUE)});
}

enum { BY_ABORT, BY_DEPARTURE, BY_DISAGREEMENT };

static void released(struct rank *self) {
  int how = *(const int *)self->context, token = 0;
  struct gpu_buffers buffers;
  ncclComm_t side;
  join(self, &buffers, LARGE);
  CHECK_OK(ncclCommSplit(self->comm, 0, 0, &side, NULL));
  char *data = buffers.memory[DEVICE];
  if (self->rank == 0) {
    for (int i = 0; i < 2; i++)
      CHECK_OK(ncclAllReduce(data, data, LARGE, ncclChar, ncclSum, self->comm, buffers.stream));
    CHECK_OK(ncclAllReduce(NULL, NULL, 0, ncclChar, ncclSum, self->comm, buffers.stream));
    usleep(20000);
    CHECK(cuda.cuStreamQuery(buffers.stream) == CUDA_ERROR_NOT_READY);
  }
  CHECK_OK(ncclAllReduce(&token, &token, 1, ncclInt, ncclSum, side, NULL));
  if (self->rank == 1 && how == BY_DISAGREEMENT)
    CHECK_OK(ncclAllReduce(data, data, LARGE - 1, ncclChar, ncclSum, self->comm, buffers.stream));
  if ((self->rank == 0 && how == BY_ABORT) || (self->rank == 1 && how == BY_DEPARTURE)) {
    CHECK_OK(ncclCommAbort(self->comm));
    self->comm = NULL;
  }
  CHECK_CUDA(cuda.cuStreamSynchronize(buffers.stream));
  if (self->rank == 0 && how != BY_ABORT) {
    ncclResult_t error;
    CHECK_OK(ncclCommGetAsyncError(self->comm, &error));
    CHECK_FAILS(error, how == BY_DEPARTURE ? ncclRemoteError : ncclInvalidUsage, "rank 1");
  }
  CHECK_OK(ncclAllReduce(&token, &token, 1, ncclInt, ncclSum, side, NULL));
  CHECK_OK(ncclCommDestroy(side));
  leave(self, &buffers);
}

TEST(an_abort_or_the_end_of_the_hold_releases_the_stream) {
  for (int how = BY_ABORT; how <= BY_DISAGREEMENT; how++)
    run_on_gpu((struct job){2, released, &how, .settings = SETTINGS_OF(SMALL_STAGING, "TUTTI_CUDA_HOLD=0.05")});
}

enum { THEN_ABORT, THEN_REVOKE, THEN_DESTROY };

// Rank 0 acts as a watchdog does: it polls for the error, and ends the communicator.
static void held(struct rank *self) {
  int how = *(const int *)self->context;
  struct gpu_buffers buffers;
  join(self, &buffers, LARGE);
  char *data = buffers.memory[DEVICE];
  if (self->rank == 0) {
    fill(&buffers, 0, 1, 7);
    buffers.after[0] = 0;
    CHECK_OK(ncclAllReduce(data + 1, data + 1, LARGE - 1, ncclChar, ncclSum, self->comm, buffers.stream));
    gpu_buffers_download(&buffers, DEVICE, 0, 1);
  }
  job_barrier(0, self->ranks);
  if (self->rank == 0) {
    CHECK_FAILS(await_error(self->comm), ncclRemoteError, "rank 1");
    usleep(200000);
    CHECK(cuda.cuStreamQuery(buffers.stream) == CUDA_ERROR_NOT_READY && buffers.after[0] == 0);
  }
  if (self->rank == 0 && how == THEN_REVOKE) {
    CHECK_OK(ncclCommRevoke(self->comm, NCCL_REVOKE_DEFAULT));
  } else {
    CHECK_OK(self->rank == 0 && how == THEN_DESTROY ? ncclCommDestroy(self->comm) : ncclCommAbort(self->comm));
    self->comm = NULL;
  }
  CHECK_CUDA(cuda.cuStreamSynchronize(buffers.stream));
  CHECK(self->rank == 1 || buffers.after[0] == 7);
  leave(self, &buffers);
}

TEST(a_failure_holds_the_stream_until_the_program_ends_the_communicator) {
  run_on_gpu((struct job){2, held, &(int){THEN_ABORT}, .settings = SETTINGS_OF(SMALL_STAGING)});
  for (int how = THEN_ABORT; how <= THEN_DESTROY; how++)
    run_on_gpu((struct job){2, held, &how, .settings = SETTINGS_OF(SMALL_STAGING, "TUTTI_CUDA_HOLD=0")});
}

static void refusals(struct rank *self) {
  struct gpu_buffers buffers;
  join(self, &buffers, gpu_trial_room(8, 1));
  char *data = buffers.memory[DEVICE];
  CUgraph graph;
  CHECK_CUDA(cuda.cuStreamBeginCapture(buffers.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_FAILS(ncclAllReduce(data, data, 1, ncclChar, ncclSum, self->comm, buffers.stream), ncclInvalidUsage,
              "CUDA graph");
  CHECK_CUDA(cuda.cuStreamEndCapture(buffers.stream, &graph));
  CHECK_CUDA(cuda.cuGraphDestroy(graph));
  cudaStream_t host_stream;
  CHECK_OK(tuttiStreamCreate(&host_stream));
  CHECK_FAILS(ncclAllReduce(data, data, 1, ncclChar, ncclSum, self->comm, host_stream), ncclInvalidArgument,
              "needs a CUDA stream");
  CHECK_OK(tuttiStreamDestroy(host_stream));
  gpu_trial_run(
      (struct gpu_trial){{ALL_REDUCE, 8, .type = ncclChar}, DEVICE, DEVICE, .buffers = &buffers, .comm = self->comm});
  leave(self, &buffers);
}

TEST(capture_and_host_streams_are_refused_and_harm_nothing) { run_on_gpu((struct job){2, .body = refusals}); }

int main(int argc, char **argv) {
  gpu_is_real = argc > 1 && strcmp(argv[1], "--real") == 0;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_collective_runs_between_the_work_around_it),
      cmocka_unit_test(any_memory_works_with_any_algorithm_beside_ranks_without_a_gpu),
      cmocka_unit_test(one_thread_drives_all_ranks_even_through_one_short_queue),
      cmocka_unit_test(a_receive_does_not_hold_up_a_send_of_its_group),
      cmocka_unit_test(large_transfers_of_a_group_pass_through_one_hardware_queue),
      cmocka_unit_test(calls_follow_each_other_across_streams_and_within_groups),
      cmocka_unit_test(an_abort_or_the_end_of_the_hold_releases_the_stream),
      cmocka_unit_test(a_failure_holds_the_stream_until_the_program_ends_the_communicator),
      cmocka_unit_test(capture_and_host_streams_are_refused_and_harm_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
