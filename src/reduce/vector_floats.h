// Float arithmetic on a vector of stored elements. Only a sum or product itself is done in float. Rounding, saturation,
// NaNs and comparisons are done in lanes of the element's own width, of which a vector has two or four times as many.
#pragma once
#include "base/types.h"
#include "reduce/minifloat.h"
#include "reduce/vector_types.h"

enum { HALF_VECTOR = VECTOR_BYTES / 2 };

// `op` is Sum or Prod.
#define ARITHMETIC(op, x, y) ((op) == REDOP_SUM ? (x) + (y) : (x) * (y))

// `op` is Max or Min. A tie keeps x.
#define BEATS(op, y, x) ((op) == REDOP_MAX ? (y) > (x) : (y) < (x))

#define IS_NAN(value) ((value) != (value))  // NOLINT(misc-redundant-expression)

#define WIDE_FLOAT(bits)                                                                                         \
  LANEWISE vector_u##bits apply_F##bits(enum redop op, vector_u##bits a, vector_u##bits b) {                     \
    vector_f##bits x = (vector_f##bits)a, y = (vector_f##bits)b;                                                 \
    vector_f##bits result = op <= REDOP_PROD ? ARITHMETIC(op, x, y) : SELECT(BEATS(op, y, x) | IS_NAN(x), y, x); \
    vector_u##bits is_nan = (vector_u##bits)IS_NAN(result);                                                      \
    return ((vector_u##bits)result | is_nan) ^ is_nan << (bits - 1);                                             \
  }
WIDE_FLOAT(32)
WIDE_FLOAT(64)

// What the 8-bit and 16-bit formats share. With its sign bit cleared, a code is a magnitude that orders as an integer.
#define NARROW_FLOAT(bits, double_bits)                                                                               \
  LANEWISE vector_i##bits is_nan##bits(struct minifloat format, vector_u##bits code) {                                \
    return ((vector_i##bits)code & INT##bits##_MAX) > (int##bits##_t)(format.infinity ?: format.largest);             \
  }                                                                                                                   \
                                                                                                                      \
  LANEWISE vector_u##bits nan_where##bits(vector_i##bits mask, vector_u##bits code) {                                 \
    return SELECT(mask, SPLAT(vector_u##bits, INT##bits##_MAX), code);                                                \
  }                                                                                                                   \
                                                                                                                      \
  LANEWISE vector_i##bits rank##bits(vector_u##bits code) {                                                           \
    vector_i##bits is_negative = (vector_i##bits)code < 0;                                                            \
    return (((vector_i##bits)code & INT##bits##_MAX) ^ is_negative) - is_negative;                                    \
  }                                                                                                                   \
                                                                                                                      \
  LANEWISE vector_u##bits extreme##bits(struct minifloat format, enum redop op, vector_u##bits x, vector_u##bits y) { \
    vector_i##bits x_is_nan = is_nan##bits(format, x), y_is_nan = is_nan##bits(format, y);                            \
    vector_i##bits takes_y = BEATS(op, rank##bits(y), rank##bits(x)) | x_is_nan;                                      \
    return SELECT(y_is_nan, nan_where##bits(x_is_nan, x), SELECT(takes_y, y, x));                                     \
  }                                                                                                                   \
                                                                                                                      \
  /* `even` and `odd` hold the elements at those places, each in a lane of twice its width. */                        \
  LANEWISE vector_u##bits upper##bits(vector_u##double_bits even, vector_u##double_bits odd) {                        \
    return (vector_u##bits)SELECT(SPLAT(vector_u##double_bits, UINT##bits##_MAX), even >> bits, odd);                 \
  }                                                                                                                   \
                                                                                                                      \
  /* The upper halves, rounded to nearest by the lower ones. An odd upper half tips a tie over. */                    \
  LANEWISE vector_u##bits round##bits(vector_u##double_bits even, vector_u##double_bits odd) {                        \
    vector_u##bits upper = upper##bits(even, odd);                                                                    \
    vector_u##bits lower = (vector_u##bits)SELECT(SPLAT(vector_u##double_bits, UINT##bits##_MAX), even, odd << bits); \
    return upper - (vector_u##bits)((vector_i##bits)(-(lower | (upper & 1))) > 0);                                    \
  }
NARROW_FLOAT(8, 16)
NARROW_FLOAT(16, 32)

// Converting straight from and to memory spares moves between the halves of a register, which cost as much again.
LANEWISE void step_F16(enum redop op, char *out, const char *a, const char *b) {
  if (op > REDOP_PROD) {
    store_vector(out, (vector_u8)extreme16(FORMAT_F16, op, (vector_u16)load_vector(a), (vector_u16)load_vector(b)));
    return;
  }
  vector_u32 low = apply_F32(op, (vector_u32)load_halves(a), (vector_u32)load_halves(b));
  vector_u32 high = apply_F32(op, (vector_u32)load_halves(a + HALF_VECTOR), (vector_u32)load_halves(b + HALF_VECTOR));
  store_halves(out, (vector_f32)low);
  store_halves(out + HALF_VECTOR, (vector_f32)high);
}

// For a sum or product that is wanted in a register.
LANEWISE vector_u16 apply_F16(enum redop op, vector_u16 x, vector_u16 y) {
  vector_u32 low = apply_F32(op, (vector_u32)load_halves(&x), (vector_u32)load_halves(&y));
  vector_u32 high = apply_F32(op, (vector_u32)load_halves((char *)&x + HALF_VECTOR),
                              (vector_u32)load_halves((char *)&y + HALF_VECTOR));
  return narrow_to_halves((vector_f32)low, (vector_f32)high);
}

LANEWISE vector_u16 apply_BF16(enum redop op, vector_u16 x, vector_u16 y) {
  if (op > REDOP_PROD) return extreme16(FORMAT_BF16, op, x, y);
  vector_u32 a = (vector_u32)x, b = (vector_u32)y;
  vector_u32 even = (vector_u32)ARITHMETIC(op, (vector_f32)(a << 16), (vector_f32)(b << 16));
  vector_u32 odd = (vector_u32)ARITHMETIC(op, (vector_f32)(a & 0xffff0000), (vector_f32)(b & 0xffff0000));
  return nan_where16(is_nan16(FORMAT_BF16, upper16(even, odd)), round16(even, odd));
}

// An 8-bit float whose mantissa is lined up with a half's is that half times a power of two, even if it is subnormal.
// So these are computed as halves. Rounding twice is harmless for every pair of values, as the tests show.
LANEWISE int fp8_shift(struct minifloat format) { return format.mantissa_bits + 8 - FORMAT_F16.mantissa_bits; }

// x op (y * y_scale)
LANEWISE vector_u16 half_arithmetic(enum redop op, vector_u16 x, vector_u16 y, float y_scale) {
  vector_f32 low = ARITHMETIC(op, load_halves(&x), load_halves(&y) * y_scale);
  vector_f32 high =
      ARITHMETIC(op, load_halves((char *)&x + HALF_VECTOR), load_halves((char *)&y + HALF_VECTOR) * y_scale);
  return narrow_to_halves(low, high);
}

// Of the upper byte of each lane.
LANEWISE vector_u16 fp8_to_half(struct minifloat format, vector_u16 codes) {
  return (vector_u16)((vector_i16)codes >> fp8_shift(format)) & (uint16_t)(0x8000 | 0x7f00 >> fp8_shift(format));
}

// The magnitude's code in the upper byte, and what rounding will drop in the lower one.
LANEWISE vector_u16 fp8_saturate(struct minifloat format, vector_u16 halves) {
  vector_u16 magnitude = fp8_shift(format) > 0 ? halves << fp8_shift(format) : halves & INT16_MAX;
  return smaller_shorts(magnitude, SPLAT(vector_u16, (uint16_t)(format.largest << 8)));
}

LANEWISE vector_u8 apply_fp8(struct minifloat format, enum redop op, vector_u8 x, vector_u8 y) {
  if (op > REDOP_PROD) {
    vector_u8 result = extreme8(format, op, x, y);  // then an infinity steps down to the largest finite value
    return format.infinity ? result + (vector_u8)((result & INT8_MAX) == (uint8_t)format.infinity) : result;
  }
  float y_scale = op == REDOP_PROD ? (float)(1 << (FORMAT_F16.bias - format.bias)) : 1;
  vector_u16 a = (vector_u16)x, b = (vector_u16)y;
  vector_u16 even = half_arithmetic(op, fp8_to_half(format, a << 8), fp8_to_half(format, b << 8), y_scale);
  vector_u16 odd = half_arithmetic(op, fp8_to_half(format, a), fp8_to_half(format, b), y_scale);
  vector_u8 upper = upper8(even, odd);
  vector_u8 result = round8(fp8_saturate(format, even), fp8_saturate(format, odd)) | (upper & 0x80);
  // Without infinities, a NaN became a number as a half, and only a NaN gives a NaN.
  return nan_where8(format.infinity ? is_nan8(format, upper) : is_nan8(format, x) | is_nan8(format, y), result);
}

LANEWISE vector_u8 apply_E4M3(enum redop op, vector_u8 x, vector_u8 y) { return apply_fp8(FORMAT_E4M3, op, x, y); }
LANEWISE vector_u8 apply_E5M2(enum redop op, vector_u8 x, vector_u8 y) { return apply_fp8(FORMAT_E5M2, op, x, y); }
