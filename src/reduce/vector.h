// The vector kernels, written once in the compiler's vector types. A file for an instruction set defines
// VECTOR_BYTES, includes this, and implements the six conversions declared below.
#pragma once
#include <stdint.h>
#include <string.h>

#include "reduce/kernels.h"
#include "reduce/minifloat.h"

#define VECTOR_OF(element) element __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(int8_t) vector_i8;
typedef VECTOR_OF(uint8_t) vector_u8;
typedef VECTOR_OF(int32_t) vector_i32;
typedef VECTOR_OF(uint32_t) vector_u32;
typedef VECTOR_OF(int64_t) vector_i64;
typedef VECTOR_OF(uint64_t) vector_u64;
typedef VECTOR_OF(float) vector_f32;
typedef VECTOR_OF(double) vector_f64;

enum { FLOAT_LANES = VECTOR_BYTES / sizeof(float) };

// Each moves FLOAT_LANES elements between memory and 32-bit lanes.
static inline vector_u32 load_bytes(const void *in);
static inline void store_bytes(void *out, vector_u32 lanes);
static inline vector_u32 load_shorts(const void *in);
static inline void store_shorts(void *out, vector_u32 lanes);
static inline vector_f32 load_halves(const void *in);
static inline void store_halves(void *out, vector_f32 lanes);

// Comparisons give a lane of all ones or all zeroes.
#define SELECT(mask, yes, no) \
  ((__typeof__(no))(((mask) & (__typeof__(mask))(yes)) | (~(mask) & (__typeof__(mask))(no))))

#define PLAIN_ACCESS(vector)                           \
  static inline vector load_##vector(const void *in) { \
    vector value;                                      \
    memcpy(&value, in, sizeof value);                  \
    return value;                                      \
  }                                                    \
  static inline void store_##vector(void *out, vector value) { memcpy(out, &value, sizeof value); }

PLAIN_ACCESS(vector_i8)
PLAIN_ACCESS(vector_u8)
PLAIN_ACCESS(vector_i32)
PLAIN_ACCESS(vector_u32)
PLAIN_ACCESS(vector_i64)
PLAIN_ACCESS(vector_u64)
PLAIN_ACCESS(vector_f32)
PLAIN_ACCESS(vector_f64)

#define IS_NAN(value) ((value) != (value))  // NOLINT(misc-redundant-expression)

static inline vector_f32 with_one_nan(vector_f32 value) {
  vector_u32 is_nan = (vector_u32)IS_NAN(value);
  return (vector_f32)(((vector_u32)value | is_nan) ^ is_nan << 31);
}

static inline void store_f32(void *out, vector_f32 value) { store_vector_f32(out, with_one_nan(value)); }

static inline void store_f64(void *out, vector_f64 value) {
  vector_u64 is_nan = (vector_u64)IS_NAN(value);
  store_vector_u64(out, ((vector_u64)value | is_nan) ^ is_nan << 63);
}

static inline void store_f16(void *out, vector_f32 value) { store_halves(out, with_one_nan(value)); }

static inline vector_f32 load_bf16(const void *in) { return (vector_f32)(load_shorts(in) << 16); }

static inline void store_bf16(void *out, vector_f32 value) {
  vector_u32 bits = (vector_u32)value;
  vector_u32 rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  store_shorts(out, SELECT(IS_NAN(value), (vector_u32){0} + 0x7fff, rounded));
}

// The next two are minifloat_widen and minifloat_narrow without branches.
static inline vector_f32 load_fp8(struct minifloat format, const void *in) {
  vector_u32 code = load_bytes(in);
  vector_i32 magnitude = (vector_i32)code & 0x7f;
  vector_f32 value = (vector_f32)(magnitude << (FLOAT_MANTISSA_BITS - format.mantissa_bits));
  value *= power_of_two(FLOAT_BIAS - format.bias);
  vector_i32 special = FLOAT_NAN ^ ((magnitude == (int32_t)format.infinity) & (FLOAT_NAN ^ FLOAT_INFINITY));
  return (vector_f32)((vector_u32)SELECT(magnitude > (int32_t)format.largest, special, value) | code >> 7 << 31);
}

static inline void store_fp8(struct minifloat format, void *out, vector_f32 value) {
  int dropped = FLOAT_MANTISSA_BITS - format.mantissa_bits;
  float rounder = power_of_two(1 - format.bias + dropped);
  vector_u32 magnitude = (vector_u32)value & FLOAT_NAN;
  vector_u32 subnormal = (vector_u32)((vector_f32)magnitude + rounder) - float_to_bits(rounder);
  vector_u32 rebiased = magnitude - ((uint32_t)(FLOAT_BIAS - format.bias) << FLOAT_MANTISSA_BITS);
  vector_u32 normal = (rebiased + ((1U << (dropped - 1)) - 1) + (rebiased >> dropped & 1)) >> dropped;
  vector_u32 code = SELECT((vector_f32)magnitude < power_of_two(1 - format.bias), subnormal, normal);
  code = SELECT((vector_i32)code > (int32_t)format.largest, (vector_u32){0} + format.overflow, code);
  store_bytes(out, SELECT(IS_NAN(value), (vector_u32){0} + 0x7f, code | (vector_u32)value >> 31 << 7));
}

static inline vector_f32 load_e4m3(const void *in) { return load_fp8(FORMAT_E4M3, in); }
static inline vector_f32 load_e5m2(const void *in) { return load_fp8(FORMAT_E5M2, in); }
static inline void store_e4m3(void *out, vector_f32 value) { store_fp8(FORMAT_E4M3, out, value); }
static inline void store_e5m2(void *out, vector_f32 value) { store_fp8(FORMAT_E5M2, out, value); }

// A vector covers `stride` bytes of memory. The scalar kernels finish what is left.
#define COMBINE(name, type, op, vector, stride, load, store, expression)                                        \
  static void name##_##type(void *out, const void *a, const void *b, size_t bytes) {                            \
    size_t at = 0;                                                                                              \
    _Pragma("GCC unroll 4") for (; at + (stride) <= bytes; at += (stride)) {                                    \
      vector x = load((const char *)a + at);                                                                    \
      vector y = load((const char *)b + at);                                                                    \
      store((char *)out + at, expression);                                                                      \
    }                                                                                                           \
    if (at == bytes) return;                                                                                    \
    scalar_kernels.types[TYPE_##type].combine[op]((char *)out + at, (const char *)a + at, (const char *)b + at, \
                                                  bytes - at);                                                  \
  }

#define SCALE(type, vector, stride, load, store)                                                             \
  static void scale_##type(void *out, const void *in, const void *factor, size_t bytes) {                    \
    char factors[VECTOR_BYTES];                                                                              \
    size_t element = datatype_traits[TYPE_##type].bytes;                                                     \
    for (size_t i = 0; i < sizeof factors; i++) factors[i] = ((const char *)factor)[i & (element - 1)];      \
    vector y = load(factors);                                                                                \
    size_t at = 0;                                                                                           \
    for (; at + (stride) <= bytes; at += (stride)) store((char *)out + at, load((const char *)in + at) * y); \
    scalar_kernels.types[TYPE_##type].scale((char *)out + at, (const char *)in + at, factor, bytes - at);    \
  }

#define INTEGER_KERNELS(type, ordered, wrapping)                                                             \
  COMBINE(sum, type, REDOP_SUM, wrapping, VECTOR_BYTES, load_##wrapping, store_##wrapping, x + y)            \
  COMBINE(prod, type, REDOP_PROD, wrapping, VECTOR_BYTES, load_##wrapping, store_##wrapping, (x * y))        \
  COMBINE(max, type, REDOP_MAX, ordered, VECTOR_BYTES, load_##ordered, store_##ordered, SELECT(y > x, y, x)) \
  COMBINE(min, type, REDOP_MIN, ordered, VECTOR_BYTES, load_##ordered, store_##ordered, SELECT(y < x, y, x)) \
  SCALE(type, wrapping, VECTOR_BYTES, load_##wrapping, store_##wrapping)

#define FLOAT_KERNELS(type, vector, stride, load, store)                                        \
  COMBINE(sum, type, REDOP_SUM, vector, stride, load, store, x + y)                             \
  COMBINE(prod, type, REDOP_PROD, vector, stride, load, store, (x * y))                         \
  COMBINE(max, type, REDOP_MAX, vector, stride, load, store, SELECT((y > x) | IS_NAN(x), y, x)) \
  COMBINE(min, type, REDOP_MIN, vector, stride, load, store, SELECT((y < x) | IS_NAN(x), y, x)) \
  SCALE(type, vector, stride, load, store)

INTEGER_KERNELS(I8, vector_i8, vector_u8)
INTEGER_KERNELS(U8, vector_u8, vector_u8)
INTEGER_KERNELS(I32, vector_i32, vector_u32)
INTEGER_KERNELS(U32, vector_u32, vector_u32)
INTEGER_KERNELS(I64, vector_i64, vector_u64)
INTEGER_KERNELS(U64, vector_u64, vector_u64)
FLOAT_KERNELS(F32, vector_f32, VECTOR_BYTES, load_vector_f32, store_f32)
FLOAT_KERNELS(F64, vector_f64, VECTOR_BYTES, load_vector_f64, store_f64)
FLOAT_KERNELS(F16, vector_f32, VECTOR_BYTES / 2, load_halves, store_f16)
FLOAT_KERNELS(BF16, vector_f32, VECTOR_BYTES / 2, load_bf16, store_bf16)
FLOAT_KERNELS(E4M3, vector_f32, FLOAT_LANES, load_e4m3, store_e4m3)
FLOAT_KERNELS(E5M2, vector_f32, FLOAT_LANES, load_e5m2, store_e5m2)
