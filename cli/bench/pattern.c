#include "cli/bench/pattern.h"

#include <string.h>

// Data repeats with a prime period, which keeps the reference quick and still shows any misplaced block.
enum { PERIOD = 251 };

static uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 31) * UINT64_C(0x7fb5d329728ea185) + 1;
  x = (x ^ x >> 27) * UINT64_C(0x81dadef4bc2dd44d);
  return x ^ x >> 33;
}

bool pattern_reduces(enum pattern_kind kind) { return kind == REDUCE || kind == REDUCE_SCATTER || kind == ALL_REDUCE; }

static bool has_input_parts(enum pattern_kind kind) {
  return kind == REDUCE_SCATTER || kind == ALL_TO_ALL || kind == SCATTER;
}
static bool has_output_parts(enum pattern_kind kind) {
  return kind == ALL_GATHER || kind == ALL_TO_ALL || kind == GATHER;
}
bool pattern_has_parts(enum pattern_kind kind) { return has_input_parts(kind) || has_output_parts(kind); }

struct layout pattern_layout(const struct pattern *pattern) {
  enum pattern_kind kind = pattern->kind;
  size_t part = pattern->count * element_bytes(pattern->type), all = part * (size_t)pattern->ranks,
         own = part * (size_t)pattern->rank;
  bool is_root = pattern->rank == pattern->root, many_in = has_input_parts(kind), many_out = has_output_parts(kind);
  return (struct layout){
      .input_bytes = !is_root && (kind == BROADCAST || kind == SCATTER) ? 0
                     : many_in                                          ? all
                                                                        : part,
      .output_bytes = !is_root && (kind == REDUCE || kind == GATHER) ? 0
                      : many_out                                     ? all
                                                                     : part,
      .input_in_place = many_out && !many_in ? own : 0,
      .output_in_place = many_in && !many_out ? own : 0,
  };
}

// Floats are chosen so that every order of operations gives the same result, even in 8 bits: for each element, at most
// two ranks hold a value other than the operator's neutral one. Everything else is random bits.
static uint64_t input_at(const struct pattern *pattern, int rank, size_t index) {
  uint64_t shared = scramble(pattern->seed * PERIOD + index % PERIOD), bits = scramble(shared + (uint64_t)rank);
  bool reduces = pattern_reduces(pattern->kind);
  if (!element_is_float(pattern->type) || !reduces)
    return element_load(pattern->type, &bits, 0) | (reduces && pattern->op == ncclProd);
  double value = ((double)(bits % 2000) - 999.5) / 128;
  uint64_t ranks = (uint64_t)pattern->ranks;
  bool is_chosen = (uint64_t)rank == (pattern->seed + index % PERIOD) % ranks || (uint64_t)rank == shared % ranks;
  if (pattern->op != ncclMax && pattern->op != ncclMin && !is_chosen) value = pattern->op == ncclProd;
  return element_encode(pattern->type, value);
}

uint64_t pattern_factor(const struct pattern *pattern, int rank) {
  if (!element_is_float(pattern->type)) return pattern->op == PRE_MUL_SUM ? (uint64_t)rank % 100 + 2 : 1;
  return element_encode(pattern->type, pattern->op == PRE_MUL_SUM ? 0.5 + rank % 3 : 1.0 / pattern->ranks);
}

static uint64_t reduced_at(const struct pattern *pattern, size_t index) {
  bool scales = pattern->op >= ncclAvg;
  uint64_t total = 0;
  for (int rank = 0; rank < pattern->ranks; rank++) {
    uint64_t value = input_at(pattern, rank, index);
    if (scales) value = element_combine(pattern->type, ncclProd, value, pattern_factor(pattern, rank));
    total =
        rank == 0 ? value : element_combine(pattern->type, scales ? ncclSum : (ncclRedOp_t)pattern->op, total, value);
  }
  return pattern->op == ncclAvg && !element_is_float(pattern->type)
             ? element_divide(pattern->type, total, pattern->ranks)
             : total;
}

static uint64_t output_at(const struct pattern *pattern, int part, size_t index) {
  size_t in_own_part = (size_t)pattern->rank * pattern->count + index;
  switch (pattern->kind) {
    case BROADCAST: return input_at(pattern, pattern->root, index);
    case SCATTER: return input_at(pattern, pattern->root, in_own_part);
    case ALL_GATHER:
    case GATHER: return input_at(pattern, part, index);
    case ALL_TO_ALL: return input_at(pattern, part, in_own_part);
    case SEND_RECV: return input_at(pattern, (pattern->rank + pattern->ranks - 1) % pattern->ranks, index);
    default: return reduced_at(pattern, pattern->kind == REDUCE_SCATTER ? in_own_part : index);
  }
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static void repeat_period(char *array, size_t period_bytes, size_t bytes) {
  for (size_t at = period_bytes; at < bytes; at += period_bytes)
    memcpy(array + at, array, smaller(period_bytes, bytes - at));
}

void pattern_write_input(const struct pattern *pattern, void *input) {
  size_t bytes = pattern_layout(pattern).input_bytes, element = element_bytes(pattern->type);
  for (size_t i = 0; i < smaller(PERIOD, bytes / element); i++)
    element_store(pattern->type, input, i, input_at(pattern, pattern->rank, i));
  repeat_period(input, PERIOD * element, bytes);
}

static void write_period(const struct pattern *pattern, int part, void *out) {
  for (size_t i = 0; i < smaller(PERIOD, pattern->count); i++)
    element_store(pattern->type, out, i, output_at(pattern, part, i));
}

void pattern_write_output(const struct pattern *pattern, void *output) {
  size_t element = element_bytes(pattern->type), part = pattern->count * element;
  for (size_t at = 0, bytes = pattern_layout(pattern).output_bytes; at < bytes; at += part) {
    write_period(pattern, (int)(at / part), (char *)output + at);
    repeat_period((char *)output + at, PERIOD * element, part);
  }
}

size_t pattern_count_wrong(const struct pattern *pattern, const void *output) {
  size_t element = element_bytes(pattern->type), part = pattern->count * element, wrong = 0;
  char wanted[PERIOD * sizeof(uint64_t)];
  for (size_t start = 0, bytes = pattern_layout(pattern).output_bytes; start < bytes; start += part) {
    write_period(pattern, (int)(start / part), wanted);
    for (size_t at = 0; at < part; at += PERIOD * element) {
      const char *got = (const char *)output + start + at;
      size_t length = smaller(PERIOD * element, part - at);
      if (memcmp(got, wanted, length) == 0) continue;
      for (size_t i = 0; i < length; i += element) wrong += memcmp(got + i, wanted + i, element) != 0;
    }
  }
  return wrong;
}
