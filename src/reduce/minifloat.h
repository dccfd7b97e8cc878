// Conversions between float and the formats narrower than it.
#pragma once
#include <stdint.h>
#include <string.h>

struct minifloat {
  int bits, mantissa_bits, bias;
  uint32_t largest;   // the code of the largest finite value
  uint32_t overflow;  // the code that larger values become: infinity, or `largest` to saturate
  uint32_t infinity;  // 0 if the format has none
};

#define FORMAT_F16 ((struct minifloat){16, 10, 15, 0x7bff, 0x7c00, 0x7c00})
#define FORMAT_BF16 ((struct minifloat){16, 7, 127, 0x7f7f, 0x7f80, 0x7f80})
#define FORMAT_E4M3 ((struct minifloat){8, 3, 7, 0x7e, 0x7e, 0})
#define FORMAT_E5M2 ((struct minifloat){8, 2, 15, 0x7b, 0x7b, 0x7c})

enum { FLOAT_MANTISSA_BITS = 23, FLOAT_BIAS = 127, FLOAT_INFINITY = 0x7f800000, FLOAT_NAN = 0x7fffffff };

static inline float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t float_to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float power_of_two(int exponent) {
  return float_from_bits((uint32_t)(exponent + FLOAT_BIAS) << FLOAT_MANTISSA_BITS);
}

static inline float minifloat_widen(struct minifloat format, uint32_t code) {
  uint32_t sign = code >> (format.bits - 1) << 31, magnitude = code & ((1U << (format.bits - 1)) - 1);
  if (magnitude > format.largest)
    return float_from_bits(magnitude == format.infinity ? sign | FLOAT_INFINITY : FLOAT_NAN);
  // With the fields lined up, only the bias is wrong, for subnormals too.
  float unscaled = float_from_bits(sign | magnitude << (FLOAT_MANTISSA_BITS - format.mantissa_bits));
  return unscaled * power_of_two(FLOAT_BIAS - format.bias);
}

static inline uint32_t minifloat_narrow(struct minifloat format, float value) {
  uint32_t bits = float_to_bits(value), magnitude = bits & FLOAT_NAN;
  if (magnitude > FLOAT_INFINITY) return (1U << (format.bits - 1)) - 1;

  int dropped = FLOAT_MANTISSA_BITS - format.mantissa_bits;
  uint32_t code;
  if (float_from_bits(magnitude) < power_of_two(1 - format.bias)) {
    // Adding a number whose last place is the subnormals' spacing makes the hardware round.
    float rounder = power_of_two(1 - format.bias + dropped);
    code = float_to_bits(float_from_bits(magnitude) + rounder) - float_to_bits(rounder);
  } else {
    uint32_t rebiased = magnitude - ((uint32_t)(FLOAT_BIAS - format.bias) << FLOAT_MANTISSA_BITS);
    code = (rebiased + (1U << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
  }
  return bits >> 31 << (format.bits - 1) | (code > format.largest ? format.overflow : code);
}
