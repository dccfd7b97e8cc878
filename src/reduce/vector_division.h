// Integer division without a division per element, which none of the instruction sets has in vectors. The method is
// Granlund and Montgomery's: multiply by a reciprocal of one bit more than the element, rounded up, and shift.
#pragma once
#include "reduce/kernels.h"
#include "reduce/vector_types.h"

// The upper half of each product.
LANEWISE vector_u8 upper_product8(vector_u8 x, uint8_t y) {
  vector_u16 pairs = (vector_u16)x;
  return (vector_u8)((pairs & 0xff) * y >> 8 | ((pairs >> 8) * y & 0xff00));
}

LANEWISE vector_u32 upper_product32(vector_u32 x, uint32_t y) {
  vector_u64 pairs = (vector_u64)x, factor = SPLAT(vector_u64, y);
  return (vector_u32)(multiply_low_words(pairs, factor) >> 32 |
                      (multiply_low_words(pairs >> 32, factor) & ~(uint64_t)UINT32_MAX));
}

LANEWISE vector_u64 upper_product64(vector_u64 x, uint64_t y) {
  vector_u64 low = SPLAT(vector_u64, y), high = low >> 32;
  vector_u64 first = multiply_low_words(x >> 32, low) + (multiply_low_words(x, low) >> 32);
  vector_u64 second = multiply_low_words(x, high) + (first & UINT32_MAX);
  return multiply_low_words(x >> 32, high) + (first >> 32) + (second >> 32);
}

// For whole vectors, and a divisor from 2 to the largest unsigned element. Signed values are divided as magnitudes.
#define DIVISION(bits)                                                                              \
  LANEWISE void divide##bits(char *values, bool is_signed, uint32_t divisor, size_t bytes) {        \
    int shift = 31 - __builtin_clz(divisor - 1);                                                    \
    uint##bits##_t reciprocal = (uint##bits##_t)(((__uint128_t)2 << (bits + shift)) / divisor + 1); \
    for (size_t at = 0; at < bytes; at += VECTOR_BYTES) {                                           \
      vector_u##bits value = (vector_u##bits)load_vector(values + at), is_negative = {0};           \
      if (is_signed) is_negative = (vector_u##bits)((vector_i##bits)value < 0);                     \
      vector_u##bits magnitude = (value ^ is_negative) - is_negative;                               \
      vector_u##bits product = upper_product##bits(magnitude, reciprocal);                          \
      vector_u##bits quotient = (product + ((magnitude - product) >> 1)) >> shift;                  \
      store_vector(values + at, (vector_u8)((quotient ^ is_negative) - is_negative));               \
    }                                                                                               \
  }
DIVISION(8)
DIVISION(32)
DIVISION(64)

static void divide(enum datatype type, void *values, int divisor, size_t bytes) {
  size_t whole = bytes - bytes % VECTOR_BYTES;
  if (divisor == 1) return;
  if (whole < bytes) divide_integers(type, (char *)values + whole, divisor, bytes - whole);
  if (whole == 0) return;
  if (datatype_traits[type].bytes == 1 && divisor > UINT8_MAX) {
    memset(values, 0, whole);
    return;
  }
  switch (type) {
    case TYPE_I8: divide8(values, true, (uint32_t)divisor, whole); break;
    case TYPE_U8: divide8(values, false, (uint32_t)divisor, whole); break;
    case TYPE_I32: divide32(values, true, (uint32_t)divisor, whole); break;
    case TYPE_U32: divide32(values, false, (uint32_t)divisor, whole); break;
    case TYPE_I64: divide64(values, true, (uint32_t)divisor, whole); break;
    case TYPE_U64: divide64(values, false, (uint32_t)divisor, whole); break;
    default: break;
  }
}
