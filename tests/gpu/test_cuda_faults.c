// What only a simulated driver can show: errors, old drivers, several GPUs, and what the library leaves behind.
#include "gpu/gpu.h"
#include "support/rank.h"
#include "support/testing.h"

enum { BYTES = 1 << 20 };

static ncclResult_t sum(void *data, size_t bytes, ncclComm_t comm, CUstream stream) {
  return ncclAllReduce(data, data, bytes, ncclChar, ncclSum, comm, stream);
}

static CUcontext current_context(void) {
  CUcontext context;
  CHECK_CUDA(cuda.cuCtxGetCurrent(&context));
  return context;
}

static void sum_pageable(ncclComm_t comm) { trial_run(comm, &(struct trial){ALL_REDUCE, 100, ncclFloat, .seed = 1}); }

static const char *run_alone(void (*body)(struct rank *self), const char *setting) {
  return run_job(&(struct job){1, body, .joins_itself = true, .settings = SETTINGS_OF("NCCL_DEBUG=INFO", setting)});
}

// The trials pass a stream that would crash the driver.
static void step_by_step(struct rank *self) {
  CHECK_OK(ncclCommInitRank(&self->comm, 1, self->id, 0));
  sum_pageable(self->comm);
  gpu_load();
  sleep_us(20000);
  sum_pageable(self->comm);
  CHECK(cuda.cuDeviceGetCount(&(int){0}) == CUDA_ERROR_NOT_INITIALIZED);
  CHECK_CUDA(cuda.cuInit(0));
  char *memory;
  CHECK_OK(ncclMemAlloc((void **)&memory, 1));
  *memory = 1;
  CHECK_OK(ncclMemFree(memory));
  sum_pageable(self->comm);
  int is_active;
  CHECK_CUDA(cuda.cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &is_active));
  CHECK(!is_active && current_context() == NULL);

  struct gpu_buffers buffers;
  gpu_use(0);
  sum_pageable(self->comm);
  CHECK(simulation.live_objects() == 0 && count_library_threads() <= 1);
  gpu_buffers_open(&buffers, BYTES);
  gpu_trial_run(
      (struct gpu_trial){{ALL_REDUCE, 99, .type = ncclFloat}, DEVICE, DEVICE, .buffers = &buffers, .comm = self->comm});
  CHECK_OK(ncclCommDestroy(self->comm));
  self->comm = NULL;
  gpu_buffers_close(&buffers);
  CHECK(simulation.live_objects() == 0);
}

TEST(the_library_follows_the_program_and_never_leads) {
  assert_contains(run_alone(step_by_step, NULL), "CUDA: host mode, since the program has not loaded libcuda.so.1");
}

static void with_stub(struct rank *self) {
  gpu_load();
  CHECK_OK(ncclCommInitRank(&self->comm, 1, self->id, 0));
  sum_pageable(self->comm);
}

static void with_old_driver(struct rank *self) {
  gpu_use(0);
  with_stub(self);
  CUdeviceptr device;
  void *data;
  CHECK_CUDA(cuda.cuMemAlloc(&device, 8));
  memcpy((void *)&data, &device, sizeof data);
  CHECK_FAILS(sum(data, 8, self->comm, NULL), ncclUnhandledCudaError, "CUDA 11.2 is too old");
  sum_pageable(self->comm);
}

TEST(a_stub_or_an_old_driver_means_host_mode) {
  assert_contains(run_alone(with_stub, "SIMULATED_CUDA_VERSION=0"), "CUDA: host mode, since libcuda.so.1 is a stub");
  assert_contains(run_alone(with_old_driver, "SIMULATED_CUDA_VERSION=11020"), "CUDA: host mode, since the driver");
  assert_contains(run_alone(with_stub, NULL), "CUDA: driver for CUDA 12.4");
}

static void two_gpus(struct rank *self) {
  ncclComm_t comms[2];
  struct gpu_buffers rank_buffers[2];
  struct gpu_trial trials[2];
  int device;
  for (int i = 0; i < 2; i++) {
    gpu_use(i);
    gpu_buffers_open(&rank_buffers[i], gpu_trial_room(BYTES, 1));
  }
  CHECK_OK(ncclCommInitRank(&self->comm, 1, self->id, 0));
  CHECK_OK(ncclCommCuDevice(self->comm, &device));
  CHECK(device == 1);
  CHECK_OK(ncclCommInitAll(comms, 2, NULL));
  CUstream streams[] = {rank_buffers[0].stream, rank_buffers[1].stream};
  for (int round = 0; round < 4; round++) {
    for (int i = 0; i < 2; i++) {
      gpu_use(i);
      rank_buffers[i].stream = round % 2 ? streams[i] : NULL;
      trials[i] = (struct gpu_trial){
          {ALL_REDUCE, BYTES / 4, .type = ncclFloat}, DEVICE, DEVICE, .buffers = &rank_buffers[i], .comm = comms[i]};
      gpu_trial_prepare(&trials[i]);
    }
    if (round >= 2) CHECK_CUDA(cuda.cuCtxSetCurrent(NULL));
    CUcontext before = current_context();
    CHECK_OK(ncclGroupStart());
    for (int i = 0; i < 2; i++) gpu_trial_call(&trials[i]);
    CHECK_OK(ncclGroupEnd());
    CHECK(current_context() == before);
    for (int i = 0; i < 2; i++) {
      gpu_use(i);
      gpu_trial_follow(&trials[i]);
      gpu_trial_check(&trials[i]);
    }
  }
  CHECK_OK(ncclGroupStart());
  for (int i = 0; i < 2; i++) CHECK_OK(sum(rank_buffers[i].memory[DEVICE], 8, self->comm, streams[i]));
  CHECK_FAILS(ncclGroupEnd(), ncclInvalidUsage, "different CUDA contexts");
  for (int i = 0; i < 2; i++) CHECK_OK(ncclCommDestroy(comms[i]));
  for (int i = 0; i < 2; i++) {
    gpu_use(i);
    gpu_buffers_close(&rank_buffers[i]);
  }
}

TEST(one_thread_drives_two_gpus_and_keeps_its_context) { run_alone(two_gpus, NULL); }

static ncclResult_t swap(ncclComm_t *comms, const struct gpu_buffers *rank_buffers) {
  ncclGroupStart();
  for (int i = 0; i < 2; i++) {
    ncclSend(rank_buffers[i].memory[DEVICE], BYTES / 4, ncclChar, !i, comms[i], rank_buffers[i].stream);
    ncclRecv(rank_buffers[i].memory[DEVICE] + BYTES / 4, BYTES / 4, ncclChar, !i, comms[i], rank_buffers[i].stream);
  }
  return ncclGroupEnd();
}

// The communicators are made without a context, so that making the stations can fail too.
static void failing_driver(struct rank *self) {
  (void)self;
  struct gpu_buffers rank_buffers[2];
  gpu_use(0);
  CUcontext context = current_context();
  for (int i = 0; i < 2; i++) gpu_buffers_open(&rank_buffers[i], BYTES);
  int objects = simulation.live_objects(), calls = 0;
  for (bool has_failed = true; has_failed;) {
    ncclComm_t comms[2];
    CHECK_CUDA(cuda.cuCtxSetCurrent(NULL));
    CHECK_OK(ncclCommInitAll(comms, 2, NULL));
    CHECK_CUDA(cuda.cuCtxSetCurrent(context));
    simulation.fail_call(++calls);
    ncclResult_t result = swap(comms, rank_buffers);
    has_failed = simulation.fail_call(0) == 0;
    if (has_failed) CHECK_FAILS(result, ncclUnhandledCudaError, "CUDA_ERROR_UNKNOWN: a simulated failure");
    if (!has_failed) CHECK_OK(result);
    for (int i = 0; i < 2; i++) CHECK_CUDA(cuda.cuStreamSynchronize(rank_buffers[i].stream));
    for (int i = 0; i < 2; i++) CHECK_OK(ncclCommDestroy(comms[i]));
    CHECK(current_context() == context && simulation.live_objects() == objects);
  }
  CHECK(calls > 40);
  for (int i = 0; i < 2; i++) gpu_buffers_close(&rank_buffers[i]);
}

TEST(any_call_of_the_driver_may_fail) {
  run_job(&(struct job){1, failing_driver, .joins_itself = true, .settings = SETTINGS_OF("TUTTI_CUDA_STAGING_MIB=1")});
}

enum { POLLS_AFTER_CRASH, DESTROYS_AFTER_CRASH, DIES };

static void use_gpu(int rank) {
  (void)rank;
  gpu_use(0);
}

static void use_gpu_with_short_hold(int rank) {
  setenv("TUTTI_CUDA_HOLD", "0.05", 1);
  use_gpu(rank);
}

static void hold_stream(void *unused) {
  (void)unused;
  AWAIT(job_shared->counters[1] > 0);
}

// Rank 1 has queued its call, but its stream never gets there.
static void meet_a_fault(struct rank *self) {
  static struct gpu_buffers buffers;
  gpu_buffers_open(&buffers, BYTES);
  if (self->rank == 1) CHECK_CUDA(cuda.cuLaunchHostFunc(buffers.stream, hold_stream, NULL));
  CHECK_OK(sum(buffers.memory[DEVICE], BYTES, self->comm, buffers.stream));
  job_barrier(0, self->ranks);
  if (self->rank == 1) {
    if (job_variant == DIES) job_kill_self(1);
    simulation.crash();
    job_shared->counters[1] = 1;
    if (job_variant == POLLS_AFTER_CRASH)
      CHECK_FAILS(await_error(self->comm), ncclUnhandledCudaError, "CUDA_ERROR_ILLEGAL_ADDRESS");
    return;
  }
  ncclResult_t error;
  CHECK_CUDA(cuda.cuStreamSynchronize(buffers.stream));
  CHECK_OK(ncclCommGetAsyncError(self->comm, &error));
  CHECK_FAILS(error, job_variant == DIES ? ncclRemoteError : ncclUnhandledCudaError,
              rank_text(1, job_variant == DIES ? "" : ": work on the GPU failed"));
}

TEST(a_death_or_a_crashed_gpu_releases_the_other_ranks) {
  for (int variant = POLLS_AFTER_CRASH; variant <= DIES; variant++) {
    run_job(FAULT_JOB("aa", meet_a_fault, .variant = variant, .prepare = use_gpu_with_short_hold));
    run_job(FAULT_JOB("aab", meet_a_fault, .variant = variant, .prepare = use_gpu_with_short_hold));
  }
}

// The stream uses the staging after the communicator has gone.
static void abort_with_late_stream(struct rank *self) {
  struct gpu_buffers buffers, other;
  CUgraph graph;
  gpu_buffers_open(&buffers, BYTES);
  gpu_buffers_open(&other, BYTES);
  CHECK_CUDA(cuda.cuLaunchHostFunc(buffers.stream, hold_stream, NULL));
  CHECK_OK(sum(buffers.memory[DEVICE], BYTES, self->comm, buffers.stream));
  CHECK_CUDA(cuda.cuStreamBeginCapture(other.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_OK(ncclCommGetAsyncError(self->comm, &(ncclResult_t){0}));
  CHECK_CUDA(cuda.cuStreamEndCapture(other.stream, &graph));
  CHECK_OK(ncclCommAbort(self->comm));
  CHECK_OK(ncclCommInitAll(&self->comm, 1, NULL));
  job_shared->counters[1] = 1;
  gpu_trial_run(
      (struct gpu_trial){{ALL_REDUCE, 999, .type = ncclInt}, DEVICE, DEVICE, .buffers = &other, .comm = self->comm});
  CHECK_CUDA(cuda.cuStreamSynchronize(buffers.stream));
  CHECK_OK(ncclCommDestroy(self->comm));
  self->comm = NULL;
  gpu_buffers_close(&buffers);
  gpu_buffers_close(&other);
  CHECK(simulation.live_objects() == 0);
}

TEST(abort_does_not_wait_for_the_stream) { run_job(FAULT_JOB("a", abort_with_late_stream, .prepare = use_gpu)); }

static void write_late(void *value) {
  sleep_us(50000);
  *(int *)value = 5;
}

static void pageable_behind_a_kernel(struct rank *self) {
  struct gpu_buffers buffers;
  CUgraph graph;
  gpu_use(0);
  gpu_buffers_open(&buffers, BYTES);
  CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
  for (int is_grouped = 0; is_grouped < 2; is_grouped++) {
    int value = 0;
    CHECK_CUDA(cuda.cuLaunchHostFunc(buffers.stream, write_late, &value));
    if (is_grouped) CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, self->comm, buffers.stream));
    if (is_grouped) CHECK_OK(ncclGroupEnd());
    CHECK(value == 10);
  }
  CHECK_CUDA(cuda.cuStreamBeginCapture(buffers.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_FAILS(sum(buffers.memory[PAGEABLE], 1, self->comm, buffers.stream), ncclInvalidUsage, "CUDA graph");
  CHECK_CUDA(cuda.cuStreamEndCapture(buffers.stream, &graph));
  gpu_buffers_close(&buffers);
}

TEST(pageable_memory_that_a_gpu_can_write_follows_its_stream) {
  run_job(&(struct job){2, pageable_behind_a_kernel, .joins_itself = true,
                        .settings = SETTINGS_OF("SIMULATED_CUDA_PAGEABLE=1")});
}

static void allocate_without_a_context(struct rank *self) {
  (void)self;
  void *memory;
  unsigned attribute = CU_POINTER_ATTRIBUTE_CONTEXT;
  CUcontext owner = NULL;
  gpu_use(1);
  CHECK_CUDA(cuda.cuCtxSetCurrent(NULL));
  CHECK_OK(ncclMemAlloc(&memory, BYTES));
  CHECK(current_context() == NULL);
  CHECK_CUDA(cuda.cuPointerGetAttributes(1, &attribute, (void *[]){&owner}, (uintptr_t)memory));
  gpu_use(0);
  CHECK(owner == current_context());
  CHECK_OK(ncclMemFree(memory));
}

TEST(a_thread_that_has_chosen_no_device_allocates_on_the_first) { run_alone(allocate_without_a_context, NULL); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_library_follows_the_program_and_never_leads),
      cmocka_unit_test(a_stub_or_an_old_driver_means_host_mode),
      cmocka_unit_test(one_thread_drives_two_gpus_and_keeps_its_context),
      cmocka_unit_test(any_call_of_the_driver_may_fail),
      cmocka_unit_test(a_death_or_a_crashed_gpu_releases_the_other_ranks),
      cmocka_unit_test(abort_does_not_wait_for_the_stream),
      cmocka_unit_test(pageable_memory_that_a_gpu_can_write_follows_its_stream),
      cmocka_unit_test(a_thread_that_has_chosen_no_device_allocates_on_the_first),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
