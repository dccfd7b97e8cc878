#include "gpu/gpu.h"

#include <pthread.h>

#include "support/testing.h"

enum { FACTOR_AT = 0, GUARD_BYTES = 128, UNTOUCHED = 0xa5 };

bool gpu_is_real;
struct cuda_program_functions cuda;
struct simulation simulation;

void gpu_check(const char *file, int line, const char *call, unsigned error) {
  if (error != CUDA_SUCCESS) check_failed(file, line, "%s gave CUDA error %u", call, error);
}

static void load(void) {
  void *library = dlopen(gpu_is_real ? CUDA_LIBRARY : BUILD_DIR "/lib/tutti/fake-gpus/" CUDA_LIBRARY, RTLD_NOW);
  CHECK(library != NULL && cuda_bind_for_program(library, &cuda) == NULL);
  const char *missing = NULL;
  cuda_bind_symbol(library, "simulated_fail_call", &simulation.fail_call, &missing);
  cuda_bind_symbol(library, "simulated_crash", &simulation.crash, &missing);
  cuda_bind_symbol(library, "simulated_live_objects", &simulation.live_objects, &missing);
}

void gpu_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
}

void gpu_use(int device) {
  CUcontext context;
  gpu_load();
  CHECK_CUDA(cuda.cuInit(0));
  CHECK_CUDA(cuda.cuDeviceGet(&device, device));
  CHECK_CUDA(cuda.cuDevicePrimaryCtxRetain(&context, device));
  CHECK_CUDA(cuda.cuCtxSetCurrent(context));
}

void gpu_buffers_open(struct gpu_buffers *out, size_t bytes) {
  *out = (struct gpu_buffers){.bytes = bytes, .memory[PAGEABLE] = malloc(bytes)};
  CHECK(out->memory[PAGEABLE] != NULL);
  CHECK_CUDA(cuda.cuStreamCreate(&out->stream, CU_STREAM_NON_BLOCKING));
  CHECK_CUDA(cuda.cuMemHostAlloc((void **)&out->memory[PINNED], bytes, 0));
  CHECK_CUDA(cuda.cuMemHostAlloc((void **)&out->before, bytes, 0));
  CHECK_CUDA(cuda.cuMemHostAlloc((void **)&out->after, bytes, 0));
  CUdeviceptr managed;
  CHECK_CUDA(cuda.cuMemAllocManaged(&managed, bytes, CU_MEM_ATTACH_GLOBAL));
  memcpy((void *)&out->memory[MANAGED], &managed, sizeof managed);
  CHECK_OK(ncclMemAlloc((void **)&out->memory[DEVICE], bytes));
}

void gpu_buffers_close(struct gpu_buffers *buffers) {
  CHECK_OK(ncclMemFree(buffers->memory[DEVICE]));
  CHECK_CUDA(cuda.cuMemFree((uintptr_t)buffers->memory[MANAGED]));
  CHECK_CUDA(cuda.cuMemFreeHost(buffers->memory[PINNED]));
  CHECK_CUDA(cuda.cuMemFreeHost(buffers->before));
  CHECK_CUDA(cuda.cuMemFreeHost(buffers->after));
  if (buffers->stream != NULL) CHECK_CUDA(cuda.cuStreamDestroy(buffers->stream));
  free(buffers->memory[PAGEABLE]);
}

struct host_copy {
  void *to;
  const void *from;
  size_t bytes;
};

static void run_host_copy(void *owned) {
  const struct host_copy *copy = owned;
  memcpy(copy->to, copy->from, copy->bytes);
  free(owned);
}

// The driver's own copies between host buffers are not asynchronous.
static void copy_on_host(CUstream stream, struct host_copy contents) {
  struct host_copy *copy = malloc(sizeof *copy);
  CHECK(copy != NULL);
  *copy = contents;
  CHECK_CUDA(cuda.cuLaunchHostFunc(stream, run_host_copy, copy));
}

void gpu_buffers_upload(const struct gpu_buffers *buffers, enum memory kind, size_t offset, size_t bytes) {
  CHECK(offset + bytes <= buffers->bytes);
  char *to = buffers->memory[kind] + offset, *from = buffers->before + offset;
  if (kind < MANAGED) copy_on_host(buffers->stream, (struct host_copy){to, from, bytes});
  if (kind >= MANAGED) CHECK_CUDA(cuda.cuMemcpyHtoDAsync((uintptr_t)to, from, bytes, buffers->stream));
}

void gpu_buffers_download(const struct gpu_buffers *buffers, enum memory kind, size_t offset, size_t bytes) {
  char *to = buffers->after + offset, *from = buffers->memory[kind] + offset;
  if (kind < MANAGED) copy_on_host(buffers->stream, (struct host_copy){to, from, bytes});
  if (kind >= MANAGED) CHECK_CUDA(cuda.cuMemcpyDtoHAsync(to, (uintptr_t)from, bytes, buffers->stream));
}

size_t gpu_trial_room(size_t part_bytes, int ranks) { return 2 * part_bytes * (size_t)ranks + 8 * (size_t)GUARD_BYTES; }

static bool has_late_factor(const struct gpu_trial *trial) {
  return trial->trial.op == PRE_MUL_SUM && pattern_reduces(trial->trial.kind);
}

static bool is_pageable_alone(const struct gpu_trial *trial) {
  return (trial->layout.input_bytes == 0 || trial->input == PAGEABLE) &&
         (trial->layout.output_bytes == 0 || trial->output == PAGEABLE) &&
         (!has_late_factor(trial) || trial->factor == PAGEABLE);
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

void gpu_trial_prepare(struct gpu_trial *trial) {
  const struct trial *plan = &trial->trial;
  const struct gpu_buffers *buffers = trial->buffers;
  trial->pattern = (struct pattern){plan->kind, plan->count, plan->type, plan->op, plan->root, .seed = plan->seed};
  CHECK_OK(ncclCommUserRank(trial->comm, &trial->pattern.rank));
  CHECK_OK(ncclCommCount(trial->comm, &trial->pattern.ranks));
  struct layout layout = trial->layout = pattern_layout(&trial->pattern);
  if (plan->in_place) trial->input = trial->output;
  size_t start = GUARD_BYTES + plan->shift * element_bytes(plan->type);
  trial->input_at = start + (plan->in_place ? layout.input_in_place : 0);
  trial->output_at = start + (plan->in_place ? layout.output_in_place : layout.input_bytes + GUARD_BYTES);
  trial->end = larger(trial->input_at + layout.input_bytes, trial->output_at + layout.output_bytes) + GUARD_BYTES;

  memset(buffers->before, UNTOUCHED, trial->end);
  uint64_t factor = pattern_factor(&trial->pattern, trial->pattern.rank);
  memcpy(buffers->before + FACTOR_AT, &factor, sizeof factor);
  pattern_write_input(&trial->pattern, buffers->before + trial->input_at);
  gpu_buffers_upload(buffers, trial->factor, FACTOR_AT, sizeof factor);
  gpu_buffers_upload(buffers, trial->output, 0, trial->end);
  if (trial->input != trial->output) gpu_buffers_upload(buffers, trial->input, 0, trial->end);
  // No stream orders such a call.
  if (is_pageable_alone(trial)) CHECK_CUDA(cuda.cuStreamSynchronize(buffers->stream));
}

void gpu_trial_call(const struct gpu_trial *trial) {
  const struct gpu_buffers *buffers = trial->buffers;
  ncclRedOp_t op = (ncclRedOp_t)trial->trial.op;
  if (has_late_factor(trial)) {
    CHECK_OK(ncclRedOpCreatePreMulSum(&op, buffers->memory[trial->factor] + FACTOR_AT, trial->trial.type,
                                      ncclScalarDevice, trial->comm));
  }
  const char *input = trial->layout.input_bytes > 0 ? buffers->memory[trial->input] + trial->input_at : NULL;
  char *output = trial->layout.output_bytes > 0 ? buffers->memory[trial->output] + trial->output_at : NULL;
  CHECK_OK(pattern_call(&trial->pattern, input, output, op, trial->comm, buffers->stream, trial->trial.config));
  if (has_late_factor(trial)) CHECK_OK(ncclRedOpDestroy(op, trial->comm));
}

void gpu_trial_follow(const struct gpu_trial *trial) {
  const struct gpu_buffers *buffers = trial->buffers;
  gpu_buffers_download(buffers, trial->output, 0, trial->end);
  char *garbage = buffers->before + trial->end - GUARD_BYTES;
  if (trial->input < MANAGED) return;
  // A call that read its input late would pass on some of this.
  char *last = buffers->memory[trial->input] + trial->input_at + trial->layout.input_bytes - 1;
  CHECK_CUDA(cuda.cuMemcpyHtoDAsync((uintptr_t)last, garbage, 1, buffers->stream));
}

void gpu_trial_check(const struct gpu_trial *trial) {
  const struct gpu_buffers *buffers = trial->buffers;
  const struct trial *plan = &trial->trial;
  CHECK_CUDA(cuda.cuStreamSynchronize(buffers->stream));
  ncclResult_t error;
  CHECK_OK(ncclCommGetAsyncError(trial->comm, &error));
  CHECK_OK(error);
  pattern_write_output(&trial->pattern, buffers->before + trial->output_at);
  if (memcmp(buffers->before, buffers->after, trial->end) == 0) return;
  size_t at = 0;
  while (buffers->before[at] == buffers->after[at]) at++;
  check_failed(
      __FILE__, __LINE__,
      "rank %d of %d: kind %d, count %zu, type %d, op %d, root %d, in place %d, memory %d to %d: byte %td of the "
      "output is wrong",
      trial->pattern.rank, trial->pattern.ranks, plan->kind, plan->count, plan->type, plan->op, plan->root,
      plan->in_place, trial->input, trial->output, (ptrdiff_t)at - (ptrdiff_t)trial->output_at);
}

void gpu_trial_run(struct gpu_trial trial) {
  gpu_trial_prepare(&trial);
  gpu_trial_call(&trial);
  gpu_trial_follow(&trial);
  gpu_trial_check(&trial);
}
