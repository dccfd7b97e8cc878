#include "support/trial.h"

#include "support/testing.h"

enum { GUARD_BYTES = 128, UNTOUCHED = 0xa5 };

static void call(ncclComm_t comm, const struct trial *trial, const struct pattern *pattern, const void *in, void *out) {
  cudaStream_t stream = (cudaStream_t)(void *)&comm;  // meaningless, as programs may pass
  ncclRedOp_t op = (ncclRedOp_t)trial->op;
  uint64_t factor = pattern_factor(pattern, pattern->rank);
  ncclScalarResidence_t residence = trial->seed % 2 ? ncclScalarDevice : ncclScalarHostImmediate;
  if (trial->op == PRE_MUL_SUM) CHECK_OK(ncclRedOpCreatePreMulSum(&op, &factor, trial->type, residence, comm));
  if (trial->kind == BROADCAST && trial->in_place && trial->config == NULL) {
    CHECK_OK(ncclBcast(out, trial->count, trial->type, trial->root, comm, stream));
  } else {
    CHECK_OK(pattern_call(pattern, in, out, op, comm, stream, trial->config));
  }
  if (trial->op == PRE_MUL_SUM) CHECK_OK(ncclRedOpDestroy(op, comm));
}

void trial_run(ncclComm_t comm, const struct trial *trial) {
  struct pattern pattern = {trial->kind, trial->count, trial->type, trial->op, trial->root, .seed = trial->seed};
  CHECK_OK(ncclCommUserRank(comm, &pattern.rank));
  CHECK_OK(ncclCommCount(comm, &pattern.ranks));
  struct layout layout = pattern_layout(&pattern);

  // Both buffers lie in one block, of which a copy says what every byte must be afterwards.
  size_t element = element_bytes(trial->type), start = GUARD_BYTES + trial->shift * element;
  size_t in_at = start + (trial->in_place ? layout.input_in_place : 0);
  size_t out_at = start + (trial->in_place ? layout.output_in_place : layout.input_bytes + GUARD_BYTES + element);
  size_t in_end = in_at + layout.input_bytes, out_end = out_at + layout.output_bytes;
  size_t bytes = (in_end > out_end ? in_end : out_end) + GUARD_BYTES;
  char *memory = trial->is_from_library ? NULL : malloc(bytes), *wanted = malloc(bytes);
  if (trial->is_from_library) CHECK_OK(ncclMemAlloc((void **)&memory, bytes));
  CHECK(memory != NULL && wanted != NULL);
  memset(memory, UNTOUCHED, bytes);
  pattern_write_input(&pattern, memory + in_at);
  memcpy(wanted, memory, bytes);
  pattern_write_output(&pattern, wanted + out_at);

  call(comm, trial, &pattern, layout.input_bytes > 0 ? memory + in_at : NULL,
       layout.output_bytes > 0 ? memory + out_at : NULL);
  if (memcmp(memory, wanted, bytes) != 0) {
    size_t at = 0;
    while (memory[at] == wanted[at]) at++;
    tuttiCallInfo_t ran = TUTTI_CALL_INFO_INITIALIZER;
    CHECK_OK(tuttiCommGetLastCall(comm, &ran));
    check_failed(__FILE__, __LINE__,
                 "rank %d of %d: %s by %s/%s on %d channels, count %zu, type %d, op %d, root %d, in place %d: byte %td "
                 "of the output is wrong",
                 pattern.rank, pattern.ranks, ran.collective, ran.algorithm, ran.protocol, ran.channels, trial->count,
                 trial->type, trial->op, trial->root, trial->in_place, (ptrdiff_t)at - (ptrdiff_t)out_at);
  }
  if (trial->is_from_library) CHECK_OK(ncclMemFree(memory));
  if (!trial->is_from_library) free(memory);
  free(wanted);
}

struct trial trial_random(uint64_t *seed, int ranks, size_t most_count) {
  struct trial trial = {.seed = next_random(seed)};
  trial.kind = (enum pattern_kind)random_below(seed, TRIAL_KINDS);
  trial.count = next_random(seed) % (most_count + 1);
  trial.count >>= random_below(seed, 18);
  trial.type = (ncclDataType_t)random_below(seed, ncclNumTypes);
  trial.op = random_below(seed, TRIAL_OPS);
  trial.root = random_below(seed, ranks);
  trial.in_place = random_below(seed, 2);
  trial.shift = (size_t)random_below(seed, 9);
  return trial;
}
