#include "support/trial.h"

#include "support/elements.h"
#include "support/testing.h"

// Data repeats with a prime period, which keeps the reference quick and still shows any misplaced block.
enum { PERIOD = 251, GUARD_BYTES = 128, UNTOUCHED = 0xa5 };

struct context {
  const struct trial *trial;
  int rank, ranks;
};

static bool reduces(const struct trial *trial) {
  return trial->kind == REDUCE || trial->kind == REDUCE_SCATTER || trial->kind == ALL_REDUCE;
}

// Floats are chosen so that every order of operations gives the same result, even in 8 bits: at most two ranks hold a
// value other than the operator's neutral one. Everything else is random bits.
static uint64_t input_at(const struct context *context, int rank, size_t index) {
  const struct trial *trial = context->trial;
  uint64_t shared = trial->seed * 1000003 + index % PERIOD, own = shared * 1009 + (uint64_t)rank,
           bits = next_random(&own);
  if (!element_is_float(trial->type) || !reduces(trial))
    return element_load(trial->type, &bits, 0) | (reduces(trial) && trial->op == ncclProd);
  double value = ((double)(bits % 2000) - 999.5) / 128;
  int first = random_below(&shared, context->ranks), second = random_below(&shared, context->ranks);
  if (trial->op != ncclMax && trial->op != ncclMin && rank != first && rank != second) value = trial->op == ncclProd;
  return element_encode(trial->type, value);
}

static uint64_t factor_of(const struct context *context, int rank) {
  ncclDataType_t type = context->trial->type;
  if (!element_is_float(type)) return context->trial->op == PRE_MUL_SUM ? (uint64_t)rank + 2 : 1;
  return element_encode(type, context->trial->op == PRE_MUL_SUM ? 0.5 + rank % 3 : 1.0 / context->ranks);
}

static uint64_t reduced_at(const struct context *context, size_t index) {
  const struct trial *trial = context->trial;
  uint64_t total = 0;
  for (int rank = 0; rank < context->ranks; rank++) {
    uint64_t value = input_at(context, rank, index);
    if (trial->op >= ncclAvg) value = element_combine(trial->type, ncclProd, value, factor_of(context, rank));
    total = rank == 0
                ? value
                : element_combine(trial->type, trial->op >= ncclAvg ? ncclSum : (ncclRedOp_t)trial->op, total, value);
  }
  return trial->op == ncclAvg && !element_is_float(trial->type) ? element_divide(trial->type, total, context->ranks)
                                                                : total;
}

static uint64_t output_at(const struct context *context, int part, size_t index) {
  const struct trial *trial = context->trial;
  size_t in_own_part = (size_t)context->rank * trial->count + index;
  switch (trial->kind) {
    case BROADCAST: return input_at(context, trial->root, index);
    case SCATTER: return input_at(context, trial->root, in_own_part);
    case ALL_GATHER:
    case GATHER: return input_at(context, part, index);
    case ALL_TO_ALL: return input_at(context, part, in_own_part);
    default: return reduced_at(context, trial->kind == REDUCE_SCATTER ? in_own_part : index);
  }
}

static void repeat_period(char *array, size_t period_bytes, size_t bytes) {
  for (size_t at = period_bytes; at < bytes; at += period_bytes)
    memcpy(array + at, array, bytes - at < period_bytes ? bytes - at : period_bytes);
}

static ncclResult_t call(ncclComm_t comm, const struct trial *t, const void *in, void *out, ncclRedOp_t op) {
  cudaStream_t stream = (cudaStream_t)(void *)&comm;  // meaningless, as programs may pass
#define EITHER(name, ...)                                                                    \
  (t->config != NULL ? name##Config(in, out, t->count, __VA_ARGS__, comm, stream, t->config) \
                     : name(in, out, t->count, __VA_ARGS__, comm, stream))
  switch (t->kind) {
    case BROADCAST:
      return t->in_place && t->config == NULL ? ncclBcast(out, t->count, t->type, t->root, comm, stream)
                                              : EITHER(ncclBroadcast, t->type, t->root);
    case REDUCE: return EITHER(ncclReduce, t->type, op, t->root);
    case ALL_GATHER: return EITHER(ncclAllGather, t->type);
    case REDUCE_SCATTER: return EITHER(ncclReduceScatter, t->type, op);
    case ALL_REDUCE: return EITHER(ncclAllReduce, t->type, op);
    case ALL_TO_ALL: return EITHER(ncclAlltoAll, t->type);
    case GATHER: return EITHER(ncclGather, t->type, t->root);
    default: return EITHER(ncclScatter, t->type, t->root);
  }
}

static void call_with_operator(ncclComm_t comm, const struct context *context, const void *in, void *out) {
  const struct trial *trial = context->trial;
  ncclRedOp_t op = (ncclRedOp_t)trial->op;
  uint64_t factor = factor_of(context, context->rank);
  ncclScalarResidence_t residence = trial->seed % 2 ? ncclScalarDevice : ncclScalarHostImmediate;
  if (trial->op == PRE_MUL_SUM) CHECK_OK(ncclRedOpCreatePreMulSum(&op, &factor, trial->type, residence, comm));
  CHECK_OK(call(comm, trial, in, out, op));
  if (trial->op == PRE_MUL_SUM) CHECK_OK(ncclRedOpDestroy(op, comm));
}

void trial_run(ncclComm_t comm, const struct trial *trial) {
  struct context context = {.trial = trial};
  CHECK_OK(ncclCommUserRank(comm, &context.rank));
  CHECK_OK(ncclCommCount(comm, &context.ranks));
  enum trial_kind kind = trial->kind;
  bool is_root = context.rank == trial->root;
  bool has_input = is_root || (kind != BROADCAST && kind != SCATTER),
       has_output = is_root || (kind != REDUCE && kind != GATHER);
  int parts_in = kind == REDUCE_SCATTER || kind == ALL_TO_ALL || kind == SCATTER ? context.ranks : 1;
  int parts_out = kind == ALL_GATHER || kind == ALL_TO_ALL || kind == GATHER ? context.ranks : 1;
  size_t element = element_bytes(trial->type), part = trial->count * element, own = (size_t)context.rank * part;

  // Both buffers lie in one arena, of which a copy says what every byte must be afterwards.
  size_t in_at = GUARD_BYTES + trial->shift * element, out_at = in_at + (size_t)parts_in * part + GUARD_BYTES + element;
  if (trial->in_place) {
    out_at = in_at + (parts_in > parts_out ? own : 0);
    in_at += parts_out > parts_in ? own : 0;
  }
  size_t bytes = out_at + (size_t)(parts_in + parts_out) * part + GUARD_BYTES;
  char *memory = malloc(bytes), *wanted = malloc(bytes);
  CHECK(memory != NULL && wanted != NULL);
  memset(memory, UNTOUCHED, bytes);
  for (size_t i = 0; has_input && i < PERIOD && i < (size_t)parts_in * trial->count; i++) {
    element_store(trial->type, memory + in_at, i, input_at(&context, context.rank, i));
  }
  if (has_input) repeat_period(memory + in_at, PERIOD * element, (size_t)parts_in * part);
  memcpy(wanted, memory, bytes);
  for (int p = 0; has_output && p < parts_out; p++) {
    char *start = wanted + out_at + (size_t)p * part;
    for (size_t i = 0; i < PERIOD && i < trial->count; i++)
      element_store(trial->type, start, i, output_at(&context, p, i));
    repeat_period(start, PERIOD * element, part);
  }

  call_with_operator(comm, &context, has_input ? memory + in_at : NULL, has_output ? memory + out_at : NULL);
  if (memcmp(memory, wanted, bytes) != 0) {
    size_t at = 0;
    while (memory[at] == wanted[at]) at++;
    tuttiCallInfo_t ran = TUTTI_CALL_INFO_INITIALIZER;
    CHECK_OK(tuttiCommGetLastCall(comm, &ran));
    check_failed(__FILE__, __LINE__,
                 "rank %d of %d: %s by %s/%s on %d channels, count %zu, type %d, op %d, root %d, in place %d: byte %td "
                 "of the output is wrong",
                 context.rank, context.ranks, ran.collective, ran.algorithm, ran.protocol, ran.channels, trial->count,
                 trial->type, trial->op, trial->root, trial->in_place, (ptrdiff_t)at - (ptrdiff_t)out_at);
  }
  free(memory);
  free(wanted);
}

struct trial trial_random(uint64_t *seed, int ranks, size_t most_count) {
  struct trial trial = {.seed = next_random(seed)};
  trial.kind = (enum trial_kind)random_below(seed, TRIAL_KINDS);
  trial.count = next_random(seed) % (most_count + 1);
  trial.count >>= random_below(seed, 18);
  trial.type = (ncclDataType_t)random_below(seed, ncclNumTypes);
  trial.op = random_below(seed, TRIAL_OPS);
  trial.root = random_below(seed, ranks);
  trial.in_place = random_below(seed, 2) && trial.kind != ALL_TO_ALL;
  trial.shift = (size_t)random_below(seed, 9);
  return trial;
}
