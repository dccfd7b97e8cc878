// Kernels for AVX-512 F, BW and DQ. Only this file is compiled for them.
#include <immintrin.h>

#define VECTOR_BYTES 64
#include "reduce/vector.h"

LANEWISE vector_f32 load_halves(const void *in) { return _mm512_cvtph_ps(_mm256_loadu_si256(in)); }

LANEWISE __m256i narrow(vector_f32 floats) {
  return _mm512_maskz_cvtps_ph(UINT16_MAX, floats, _MM_FROUND_TO_NEAREST_INT);
}

LANEWISE void store_halves(void *out, vector_f32 floats) { _mm256_storeu_si256(out, narrow(floats)); }

LANEWISE vector_u16 narrow_to_halves(vector_f32 low, vector_f32 high) {
  return (vector_u16)_mm512_inserti64x4(_mm512_castsi256_si512(narrow(low)), narrow(high), 1);
}

// The compiler makes this one instruction.
LANEWISE vector_u8 select_bytes(vector_u8 mask, vector_u8 yes, vector_u8 no) { return (mask & yes) | (~mask & no); }

LANEWISE vector_u16 smaller_shorts(vector_u16 x, vector_u16 y) {
  return (vector_u16)_mm512_min_epu16((__m512i)x, (__m512i)y);
}

LANEWISE vector_u64 multiply_low_words(vector_u64 x, vector_u64 y) {
  return (vector_u64)_mm512_mul_epu32((__m512i)x, (__m512i)y);
}

const struct kernels avx512_kernels = {.name = "avx512",
                                       .types = ALL_TYPE_KERNELS,
                                       .copy = avx2_copy,
                                       .copy_and_refill = copy_and_refill,
                                       .copy_nontemporal = avx2_copy_nontemporal,
                                       .fence_nontemporal = avx2_fence_nontemporal,
                                       .divide = divide};
