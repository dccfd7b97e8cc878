// The reference kernels: an element at a time, on any processor.
#include <stdint.h>
#include <string.h>

#include "reduce/kernels.h"
#include "reduce/minifloat.h"

// `widen` turns a stored element into a number, and `narrow` turns the result back.
#define COMBINE(name, stored, number, widen, narrow, expression)            \
  static void name(void *out, const void *a, const void *b, size_t bytes) { \
    for (size_t i = 0; i < bytes / sizeof(stored); i++) {                   \
      number x = widen(((const stored *)a)[i]);                             \
      number y = widen(((const stored *)b)[i]);                             \
      ((stored *)out)[i] = narrow(expression);                              \
    }                                                                       \
  }

#define SCALE(name, stored, number, widen, narrow)                                \
  static void name(void *out, const void *in, const void *factor, size_t bytes) { \
    stored scalar;                                                                \
    memcpy(&scalar, factor, sizeof scalar);                                       \
    number y = widen(scalar);                                                     \
    for (size_t i = 0; i < bytes / sizeof(stored); i++) {                         \
      ((stored *)out)[i] = narrow(widen(((const stored *)in)[i]) * y);            \
    }                                                                             \
  }

#define FUSED_SUMS(type)                                                                                      \
  static void sum_to_both_##type(void *out, void *other, const void *a, const void *b, size_t bytes) {        \
    sum_##type(out, a, b, bytes);                                                                             \
    memcpy(other, out, bytes);                                                                                \
  }                                                                                                           \
  static void sum_and_refill_##type(void *out, void *slot, const void *own, const void *next, size_t bytes) { \
    sum_##type(out, slot, own, bytes);                                                                        \
    memcpy(slot, next, bytes);                                                                                \
  }

// Sums and products are unsigned, so that they wrap.
#define INTEGER_KERNELS(type, stored)                                      \
  COMBINE(sum_##type, stored, uint64_t, (uint64_t), (stored), x + y)       \
  COMBINE(prod_##type, stored, uint64_t, (uint64_t), (stored), (x * y))    \
  COMBINE(max_##type, stored, stored, (stored), (stored), (y > x ? y : x)) \
  COMBINE(min_##type, stored, stored, (stored), (stored), (y < x ? y : x)) \
  SCALE(scale_##type, stored, uint64_t, (uint64_t), (stored))              \
  FUSED_SUMS(type)

#define FLOAT_KERNELS(type, stored, number, widen, narrow)                      \
  COMBINE(sum_##type, stored, number, widen, narrow, x + y)                     \
  COMBINE(prod_##type, stored, number, widen, narrow, (x * y))                  \
  COMBINE(max_##type, stored, number, widen, narrow, (y > x || x != x ? y : x)) \
  COMBINE(min_##type, stored, number, widen, narrow, (y < x || x != x ? y : x)) \
  SCALE(scale_##type, stored, number, widen, narrow)                            \
  FUSED_SUMS(type)

#define MINIFLOAT_KERNELS(type, stored)                                                               \
  static float widen_##type(stored code) { return minifloat_widen(FORMAT_##type, code); }             \
  static stored narrow_##type(float value) { return (stored)minifloat_narrow(FORMAT_##type, value); } \
  FLOAT_KERNELS(type, stored, float, widen_##type, narrow_##type)

static float narrow_f32(float value) { return value != value ? float_from_bits(FLOAT_NAN) : value; }

static double narrow_f64(double value) {
  if (value != value) memcpy(&value, &(int64_t){INT64_MAX}, sizeof value);
  return value;
}

INTEGER_KERNELS(I8, int8_t)
INTEGER_KERNELS(U8, uint8_t)
INTEGER_KERNELS(I32, int32_t)
INTEGER_KERNELS(U32, uint32_t)
INTEGER_KERNELS(I64, int64_t)
INTEGER_KERNELS(U64, uint64_t)
FLOAT_KERNELS(F32, float, float, (float), narrow_f32)
FLOAT_KERNELS(F64, double, double, (double), narrow_f64)
// float has over twice their precision, so rounding through it equals rounding once.
MINIFLOAT_KERNELS(F16, uint16_t)
MINIFLOAT_KERNELS(BF16, uint16_t)
MINIFLOAT_KERNELS(E4M3, uint8_t)
MINIFLOAT_KERNELS(E5M2, uint8_t)

void copy_plainly(void *out, const void *in, size_t bytes) { memcpy(out, in, bytes); }
void nothing_to_finish(void) {}

void copy_and_refill_plainly(void *out, void *slot, const void *next, void *kept, size_t bytes) {
  if (out != NULL) memcpy(out, slot, bytes);
  memcpy(slot, next, bytes);
  if (kept != NULL) memcpy(kept, next, bytes);
}

const struct kernels scalar_kernels = {.name = "scalar",
                                       .types = ALL_TYPE_KERNELS,
                                       .copy = copy_plainly,
                                       .copy_and_refill = copy_and_refill_plainly,
                                       .copy_nontemporal = copy_plainly,
                                       .fence_nontemporal = nothing_to_finish,
                                       .divide = divide_integers};

#define DIVIDE(stored, wide)                                                 \
  for (size_t i = 0; i < bytes / sizeof(stored); i++) {                      \
    ((stored *)values)[i] = (stored)(((stored *)values)[i] / (wide)divisor); \
  }                                                                          \
  break

void divide_integers(enum datatype type, void *values, int divisor, size_t bytes) {
  switch (type) {
    case TYPE_I8: DIVIDE(int8_t, int32_t);
    case TYPE_U8: DIVIDE(uint8_t, uint32_t);
    case TYPE_I32: DIVIDE(int32_t, int32_t);
    case TYPE_U32: DIVIDE(uint32_t, uint32_t);
    case TYPE_I64: DIVIDE(int64_t, int64_t);
    case TYPE_U64: DIVIDE(uint64_t, uint64_t);
    default: break;
  }
}
