// Compares a table of kernels with the scalar one, bit for bit. It needs only memcpy, memset and memcmp, so that it
// also runs on an emulated processor with no operating system.
#pragma once
#include "reduce/kernels.h"
#include "support/testing.h"

enum { COUNT = 1 << 16, SLACK = 128 };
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
enum { SCALING = COMBINERS, DIVIDING };

// Works in place. `operand` is the divisor, or the index of the factor in b.
static void run_kernel(const struct kernels *table, enum datatype type, int kernel, int operand, char *values,
                       size_t bytes) {
  const struct type_kernels *own = &table->types[type];
  if (kernel < COMBINERS) own->combine[kernel](values, values, b, bytes);
  if (kernel == SCALING) own->scale(values, values, b + (size_t)operand * datatype_traits[type].bytes, bytes);
  if (kernel == DIVIDING) table->divide(type, values, operand, bytes);
}

struct difference {
  bool found;
  enum datatype type;
  int kernel, operand;
  size_t count;
};

// Keeps the first difference, which may be in the bytes around the elements.
static void compare(const struct kernels *table, struct difference trial, size_t first, struct difference *difference) {
  size_t element = datatype_traits[trial.type].bytes, extent = (first + trial.count) * element + SLACK;
  memcpy(got, a, extent);
  memcpy(wanted, a, extent);
  run_kernel(table, trial.type, trial.kernel, trial.operand, got + first * element, trial.count * element);
  run_kernel(&scalar_kernels, trial.type, trial.kernel, trial.operand, wanted + first * element, trial.count * element);
  trial.found = memcmp(got, wanted, extent) != 0;
  if (!difference->found) *difference = trial;
}

static void compare_division(const struct kernels *table, enum datatype type, struct difference *difference) {
  enum { SMALL_DIVISORS = 300, VALUES = 512 };
  for (int divisor = 1; divisor <= SMALL_DIVISORS; divisor++)
    compare(table, (struct difference){false, type, DIVIDING, divisor, VALUES}, (size_t)divisor, difference);
  for (int64_t power = 512; power <= INT64_C(1) << 31; power *= 2) {
    for (int64_t divisor = power - 1; divisor <= power + 1 && divisor <= INT32_MAX; divisor++) {
      // A reciprocal that is slightly off shows first beside the largest multiples of the divisor.
      size_t element = datatype_traits[type].bytes;
      for (uint64_t i = 0; i < 4 && element > 1; i++) {
        uint64_t largest = UINT64_MAX >> (64 - 8 * element) >> i / 2,
                 value = largest - largest % (uint64_t)divisor - i % 2;
        memcpy(a + i * element, &value, element);
      }
      compare(table, (struct difference){false, type, DIVIDING, (int)divisor, VALUES}, 0, difference);
    }
  }
}

static struct difference find_difference(const struct kernels *table, uint64_t seeds) {
  struct difference difference = {0};
  for (enum datatype type = 0; type < DATATYPES; type++) {
    for (uint64_t seed = 0; seed < seeds; seed++) {
      fill(type, seed);
      for (int kernel = 0; kernel <= SCALING; kernel++)
        compare(table, (struct difference){false, type, kernel, (int)seed, COUNT}, 0, &difference);
    }
    // Every length and alignment around a few vectors, and with 8-bit types every factor for every value.
    for (int i = 0; i < 256; i++) {
      for (int kernel = 0; kernel <= (datatype_is_float(type) ? SCALING : DIVIDING); kernel++)
        compare(table, (struct difference){false, type, kernel, 1 + i, (size_t)i}, (size_t)i % 7, &difference);
      compare(table, (struct difference){false, type, SCALING, 256 * i, 256}, 0, &difference);
    }
    if (!datatype_is_float(type)) compare_division(table, type, &difference);
  }
  return difference;
}
