// Kernels for NEON, which every AArch64 processor has. The guard is for linters on other processors.
#ifdef __aarch64__
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "reduce/vector.h"

LANEWISE vector_f32 load_halves(const void *in) { return (vector_f32)vcvt_f32_f16((float16x4_t)vld1_u8(in)); }

LANEWISE void store_halves(void *out, vector_f32 floats) { vst1_u8(out, (uint8x8_t)vcvt_f16_f32((float32x4_t)floats)); }

LANEWISE vector_u16 narrow_to_halves(vector_f32 low, vector_f32 high) {
  return (vector_u16)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)low), (float32x4_t)high);
}

LANEWISE vector_u8 select_bytes(vector_u8 mask, vector_u8 yes, vector_u8 no) {
  return (vector_u8)vbslq_u8((uint8x16_t)mask, (uint8x16_t)yes, (uint8x16_t)no);
}

LANEWISE vector_u16 smaller_shorts(vector_u16 x, vector_u16 y) {
  return (vector_u16)vminq_u16((uint16x8_t)x, (uint16x8_t)y);
}

LANEWISE vector_u64 multiply_low_words(vector_u64 x, vector_u64 y) {
  return (vector_u64)vmull_u32(vmovn_u64((uint64x2_t)x), vmovn_u64((uint64x2_t)y));
}

const struct kernels neon_kernels = {.name = "neon",
                                     .types = ALL_TYPE_KERNELS,
                                     .copy = copy_plainly,
                                     .copy_and_refill = copy_and_refill,
                                     .copy_nontemporal = copy_plainly,
                                     .fence_nontemporal = nothing_to_finish,
                                     .divide = divide};
#endif
