// Compares two tables of kernels, bit for bit. It needs only memcpy, memset and memcmp, so that it
// also runs on an emulated processor with no operating system.
#pragma once
#include "reduce/kernels.h"
#include "support/testing.h"

enum { COUNT = 1 << 16, WIDEST_VECTOR = 64, SLACK = 2 * WIDEST_VECTOR };
static _Alignas(64) char a[8 * COUNT + SLACK], b[sizeof a], got[sizeof a], wanted[sizeof a];

// Zero, the extremes and their neighbours, as integers and as floats.
static uint64_t special_value(enum datatype type, uint64_t *seed) {
  int mantissa_bits = type == TYPE_F16 ? 10 : type == TYPE_BF16 ? 7 : type == TYPE_F32 ? 23 : type == TYPE_F64 ? 52 : 1;
  uint64_t sign = UINT64_C(1) << (8 * datatype_traits[type].bytes - 1), smallest_normal = UINT64_C(1) << mantissa_bits;
  uint64_t landmarks[] = {0, smallest_normal, sign / 2 - smallest_normal, sign - smallest_normal};
  uint64_t value = landmarks[random_below(seed, 4)];
  value += (uint64_t)random_below(seed, 3) - 1;
  return random_below(seed, 2) ? value ^ sign : value;
}

// Every pair of 8-bit values, every 16-bit value against a random one, and for wider types random and special values.
static void fill(enum datatype type, uint64_t seed) {
  size_t element = datatype_traits[type].bytes;
  for (size_t i = 0; i < COUNT; i++) {
    uint64_t x = element <= 2 ? i : next_random(&seed), y = element == 1 ? i >> 8 : next_random(&seed);
    if (element > 1 && i % 3 == 0) y = x ^ (y & y >> 9 & 0x80ff8000007f80ff);  // close
    if (element > 2 && random_below(&seed, 6) == 0) x = special_value(type, &seed);
    if (element > 1 && random_below(&seed, 6) == 0) y = special_value(type, &seed);
    memcpy(a + i * element, &x, element);
    memcpy(b + i * element, &y, element);
  }
}

// The kernels after the combiners.
enum { SUMMING_TO_BOTH = COMBINERS, SUMMING_AND_REFILLING, SCALING, DIVIDING };

// Works in place. `operand` is the divisor, or the index in b of the factor or the second input.
static void run_kernel(const struct kernels *table, enum datatype type, int kernel, int operand, char *values,
                       size_t bytes) {
  const struct type_kernels *own = &table->types[type];
  const char *second = kernel == DIVIDING ? NULL : b + (size_t)operand * datatype_traits[type].bytes;
  if (kernel < COMBINERS) own->combine[kernel](values, values, second, bytes);
  if (kernel == SUMMING_TO_BOTH) {
    static char other[sizeof a];
    memcpy(other, second, bytes);
    own->sum_to_both(values, other, values, other, bytes);
    own->combine[REDOP_SUM](values, values, other, bytes);  // so that both outputs show
  }
  if (kernel == SUMMING_AND_REFILLING) {
    static char slot[sizeof a];
    own->sum_and_refill(values, memcpy(slot, second, bytes), values, a, bytes);
    own->combine[REDOP_SUM](values, values, slot, bytes);
  }
  if (kernel == SCALING) own->scale(values, values, second, bytes);
  if (kernel == DIVIDING) table->divide(type, values, operand, bytes);
}

struct comparison {
  const struct kernels *table, *reference;
  enum datatype type;
  bool whole_vectors_only;
  bool differs;  // if so, the rest describes the first call that did
  int kernel, operand;
  size_t count;
};

// The bytes around the elements must be equal too.
static void compare(struct comparison *comparison, int kernel, int operand, size_t first, size_t count) {
  enum datatype type = comparison->type;
  size_t element = datatype_traits[type].bytes, extent = (first + count) * element + SLACK;
  if (comparison->differs || (comparison->whole_vectors_only && count * element % WIDEST_VECTOR != 0)) return;
  memcpy(got, a, extent);
  memcpy(wanted, a, extent);
  run_kernel(comparison->table, type, kernel, operand, got + first * element, count * element);
  run_kernel(comparison->reference, type, kernel, operand, wanted + first * element, count * element);
  comparison->differs = memcmp(got, wanted, extent) != 0;
  comparison->kernel = kernel;
  comparison->operand = operand;
  comparison->count = count;
}

static void compare_division(struct comparison *comparison) {
  enum { SMALL_DIVISORS = 300, VALUES = 256 };
  size_t element = datatype_traits[comparison->type].bytes;
  for (int divisor = 1; divisor <= SMALL_DIVISORS; divisor++)
    compare(comparison, DIVIDING, divisor, (size_t)divisor, VALUES);
  for (int64_t power = 8; power <= INT64_C(1) << 31; power *= 2) {
    for (int64_t divisor = power - 1; divisor <= power + 1 && divisor <= INT32_MAX; divisor++) {
      // A reciprocal that is slightly off shows first beside the largest multiples of the divisor.
      for (uint64_t i = 0; i < 4; i++) {
        uint64_t largest = UINT64_MAX >> (64 - 8 * element) >> i / 2;
        uint64_t value = largest - largest % (uint64_t)divisor - i % 2;
        memcpy(a + i * element, &value, element);
      }
      compare(comparison, DIVIDING, (int)divisor, 0, VALUES);
    }
  }
}

static void compare_kernels(struct comparison *comparison, uint64_t seeds) {
  bool divides = !datatype_is_float(comparison->type);
  for (uint64_t seed = 0; seed < seeds; seed++) {
    fill(comparison->type, seed);
    for (int kernel = 0; kernel <= SCALING; kernel++) compare(comparison, kernel, 0, 0, COUNT);
  }
  // Every length around a few vectors, at several alignments, and with 8-bit types every factor for every value.
  for (int i = 0; i < 256; i++) {
    for (int kernel = 0; kernel <= (divides ? DIVIDING : SCALING); kernel++)
      compare(comparison, kernel, kernel == DIVIDING ? 3 : 255 * i, (size_t)i % 7, (size_t)i);
    compare(comparison, SCALING, 256 * i, 0, 256);
  }
  if (divides) compare_division(comparison);
}
