// The compiler's vector types at a width of VECTOR_BYTES, and the few operations that each instruction set supplies
// because C has no operator for them. An operator that an instruction set lacks is left to the compiler.
#pragma once
#include <stdint.h>
#include <string.h>

#define VECTOR_OF(element) element __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(int8_t) vector_i8;
typedef VECTOR_OF(uint8_t) vector_u8;
typedef VECTOR_OF(int16_t) vector_i16;
typedef VECTOR_OF(uint16_t) vector_u16;
typedef VECTOR_OF(int32_t) vector_i32;
typedef VECTOR_OF(uint32_t) vector_u32;
typedef VECTOR_OF(int64_t) vector_i64;
typedef VECTOR_OF(uint64_t) vector_u64;
typedef VECTOR_OF(float) vector_f32;
typedef VECTOR_OF(double) vector_f64;

// For functions whose constant arguments must reduce away.
#define LANEWISE static inline __attribute__((always_inline))

// Half precision to and from half a vector of memory. Rounding is to nearest, with ties to even.
LANEWISE vector_f32 load_halves(const void *in);
LANEWISE void store_halves(void *out, vector_f32 floats);
LANEWISE vector_u16 narrow_to_halves(vector_f32 low, vector_f32 high);

LANEWISE vector_u8 select_bytes(vector_u8 mask, vector_u8 yes, vector_u8 no);  // each mask is 0 or 0xff
LANEWISE vector_u16 smaller_shorts(vector_u16 x, vector_u16 y);
LANEWISE vector_u64 multiply_low_words(vector_u64 x, vector_u64 y);  // 32 by 32 bits, giving 64

// Comparisons give a lane of all ones or all zeroes.
#define SELECT(mask, yes, no) ((__typeof__(no))select_bytes((vector_u8)(mask), (vector_u8)(yes), (vector_u8)(no)))
#define SPLAT(vector, value) ((vector){0} + (value))

LANEWISE vector_u8 load_vector(const void *in) {
  vector_u8 value;
  memcpy(&value, in, sizeof value);
  return value;
}

LANEWISE void store_vector(void *out, vector_u8 value) { memcpy(out, &value, sizeof value); }
