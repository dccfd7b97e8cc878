// The vector kernels, written once in the compiler's vector types. A file for an instruction set defines VECTOR_BYTES,
// includes this, and implements the operations that vector_types.h declares.
#pragma once
#include "reduce/kernels.h"
#include "reduce/vector_division.h"
#include "reduce/vector_floats.h"
#include "reduce/vector_loop.h"

// Sums and products are unsigned, so that they wrap.
#define INTEGER(type, bits, ordered)                                                                  \
  LANEWISE vector_u##bits apply_##type(enum redop op, vector_u##bits x, vector_u##bits y) {           \
    return op <= REDOP_PROD ? ARITHMETIC(op, x, y) : SELECT(BEATS(op, (ordered)y, (ordered)x), y, x); \
  }
INTEGER(I8, 8, vector_i8)
INTEGER(U8, 8, vector_u8)
INTEGER(I32, 32, vector_i32)
INTEGER(U32, 32, vector_u32)
INTEGER(I64, 64, vector_i64)
INTEGER(U64, 64, vector_u64)

// Less than a vector is left to the scalar kernels, except where they are slower than padding it to a vector.
LANEWISE bool is_worth_padding(enum datatype type, size_t element_bytes, size_t bytes) {
  return datatype_is_float(type) && element_bytes <= 2 && bytes > 4 * element_bytes;
}

static __attribute__((noinline)) void combine_padded(combine_fn *kernel, void *out, const void *a, const void *b,
                                                     size_t bytes) {
  char x[VECTOR_BYTES] = {0}, y[VECTOR_BYTES] = {0};
  kernel(x, memcpy(x, a, bytes), memcpy(y, b, bytes), VECTOR_BYTES);
  memcpy(out, x, bytes);
}

static __attribute__((noinline)) void scale_padded(scale_fn *kernel, void *out, const void *in, const void *factor,
                                                   size_t bytes) {
  char x[VECTOR_BYTES] = {0};
  kernel(x, memcpy(x, in, bytes), factor, VECTOR_BYTES);
  memcpy(out, x, bytes);
}

#define COMBINE(name, op, type, bits)                                                                        \
  static void name##_##type(void *out, const void *a, const void *b, size_t bytes) {                         \
    char *to = out;                                                                                          \
    const char *left = a, *right = b;                                                                        \
    size_t whole = whole_vectors(bytes);                                                                     \
    FOR_EACH_VECTOR(at, whole, step_##type(op, to + at, left + at, right + at))                              \
    if (is_worth_padding(TYPE_##type, bits / 8, bytes - whole))                                              \
      combine_padded(name##_##type, to + whole, left + whole, right + whole, bytes - whole);                 \
    else if (whole < bytes)                                                                                  \
      scalar_kernels.types[TYPE_##type].combine[op](to + whole, left + whole, right + whole, bytes - whole); \
  }

// For a result that is both sent and kept. Its second store overlaps the reads from the peer, as a copy would not.
#define SUM_TO_BOTH(type, bits)                                                                        \
  static void sum_to_both_##type(void *out, void *other, const void *a, const void *b, size_t bytes) { \
    char *to = out, *also = other;                                                                     \
    const char *left = a, *right = b;                                                                  \
    size_t whole = whole_vectors(bytes);                                                               \
    FOR_EACH_VECTOR(at, whole, {                                                                       \
      vector_u8 sum = (vector_u8)apply_##type(REDOP_SUM, (vector_u##bits)load_vector(left + at),       \
                                              (vector_u##bits)load_vector(right + at));                \
      store_vector(to + at, sum);                                                                      \
      store_vector(also + at, sum);                                                                    \
    })                                                                                                 \
    if (whole == bytes) return;                                                                        \
    sum_##type(to + whole, left + whole, right + whole, bytes - whole);                                \
    memcpy(also + whole, to + whole, bytes - whole);                                                   \
  }

// The refill runs while the reads of the slot wait for the peer's cache, and finds each line in this core's.
#define SUM_AND_REFILL(type)                                                                                  \
  static void sum_and_refill_##type(void *out, void *slot, const void *own, const void *next, size_t bytes) { \
    char *to = out, *frame = slot;                                                                            \
    const char *addend = own, *from = next;                                                                   \
    size_t whole = whole_vectors(bytes);                                                                      \
    FOR_EACH_VECTOR(at, whole, {                                                                              \
      vector_u8 coming = load_vector(from + at);                                                              \
      step_##type(REDOP_SUM, to + at, frame + at, addend + at);                                               \
      store_vector(frame + at, coming);                                                                       \
    })                                                                                                        \
    sum_##type(to + whole, frame + whole, addend + whole, bytes - whole);                                     \
    memcpy(frame + whole, from + whole, bytes - whole);                                                       \
  }

LANEWISE void refill_vectors(char *out, char *slot, const char *next, char *kept, size_t bytes, bool reads,
                             bool keeps) {
  size_t whole = whole_vectors(bytes);
  FOR_EACH_VECTOR(at, whole, {
    vector_u8 coming = load_vector(next + at);
    if (reads) store_vector(out + at, load_vector(slot + at));
    store_vector(slot + at, coming);
    if (keeps) store_vector(kept + at, coming);
  })
  copy_and_refill_plainly(reads ? out + whole : NULL, slot + whole, next + whole, keeps ? kept + whole : NULL,
                          bytes - whole);
}

static void copy_and_refill(void *out, void *slot, const void *next, void *kept, size_t bytes) {
  if (out == NULL) {
    refill_vectors(out, slot, next, kept, bytes, false, true);
  } else if (kept == NULL) {
    refill_vectors(out, slot, next, kept, bytes, true, false);
  } else {
    refill_vectors(out, slot, next, kept, bytes, true, true);
  }
}

#define SCALE(type, bits)                                                                       \
  static void scale_##type(void *out, const void *in, const void *factor, size_t bytes) {       \
    char *to = out;                                                                             \
    const char *from = in;                                                                      \
    uint##bits##_t scalar;                                                                      \
    memcpy(&scalar, factor, sizeof scalar);                                                     \
    vector_u##bits factors = SPLAT(vector_u##bits, scalar);                                     \
    size_t whole = whole_vectors(bytes);                                                        \
    _Pragma("GCC unroll 2") for (size_t at = 0; at < whole; at += VECTOR_BYTES) {               \
      step_##type(REDOP_PROD, to + at, from + at, (const char *)&factors);                      \
    }                                                                                           \
    if (is_worth_padding(TYPE_##type, bits / 8, bytes - whole))                                 \
      scale_padded(scale_##type, to + whole, from + whole, factor, bytes - whole);              \
    else if (whole < bytes)                                                                     \
      scalar_kernels.types[TYPE_##type].scale(to + whole, from + whole, factor, bytes - whole); \
  }

#define LOOPS(type, bits)               \
  COMBINE(sum, REDOP_SUM, type, bits)   \
  COMBINE(prod, REDOP_PROD, type, bits) \
  COMBINE(max, REDOP_MAX, type, bits)   \
  COMBINE(min, REDOP_MIN, type, bits)   \
  SUM_TO_BOTH(type, bits)               \
  SUM_AND_REFILL(type)                  \
  SCALE(type, bits)

// A step combines one vector of memory. Only F16 has one of its own.
#define KERNELS(type, bits)                                                                                         \
  LANEWISE void step_##type(enum redop op, char *out, const char *a, const char *b) {                               \
    store_vector(out, (vector_u8)apply_##type(op, (vector_u##bits)load_vector(a), (vector_u##bits)load_vector(b))); \
  }                                                                                                                 \
  LOOPS(type, bits)
KERNELS(I8, 8)
KERNELS(U8, 8)
KERNELS(I32, 32)
KERNELS(U32, 32)
KERNELS(I64, 64)
KERNELS(U64, 64)
LOOPS(F16, 16)
KERNELS(F32, 32)
KERNELS(F64, 64)
KERNELS(BF16, 16)
KERNELS(E4M3, 8)
KERNELS(E5M2, 8)
