#include "reduce/reduction.h"

#include <string.h>

#include "base/arithmetic.h"
#include "reduce/float_mode.h"
#include "reduce/minifloat.h"

// Partial results of this size stay in the first-level cache.
enum { STRIP_BYTES = 4096 };

// 1/ranks as an element of the type.
static uint64_t reciprocal(enum datatype type, int ranks) {
  float single = 1.0F / (float)ranks;
  switch (type) {
    case TYPE_F16: return minifloat_narrow(FORMAT_F16, single);
    case TYPE_BF16: return minifloat_narrow(FORMAT_BF16, single);
    case TYPE_E4M3: return minifloat_narrow(FORMAT_E4M3, single);
    case TYPE_E5M2: return minifloat_narrow(FORMAT_E5M2, single);
    case TYPE_F32: return float_to_bits(single);
    default: break;
  }
  uint64_t bits;
  memcpy(&bits, &(double){1.0 / ranks}, sizeof bits);
  return bits;
}
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element sits in the first bytes of a uint64_t");

void reduction_init(struct reduction *out, const struct kernels *kernels, enum datatype type, enum redop op, int ranks,
                    uint64_t factor) {
  const struct type_kernels *own = &kernels->types[type];
  *out = (struct reduction){.kernels = kernels, .combine = own->combine[op < REDOP_AVG ? op : REDOP_SUM], .type = type};
  if (op == REDOP_PRE_MUL_SUM) {
    out->scale = own->scale;
    out->factor = factor;
  } else if (op == REDOP_AVG && ranks > 1 && datatype_is_float(type)) {
    struct float_mode mode = float_mode_enter();
    out->scale = own->scale;
    out->factor = reciprocal(type, ranks);
    float_mode_leave(mode);
  } else if (op == REDOP_AVG && ranks > 1) {
    out->divisor = ranks;
  }
}

static void keep(const struct reduction *reduction, const struct reduce_args *reduce_args, size_t at,
                 const char *result, size_t bytes) {
  if (reduce_args->kept == NULL || reduce_args->kept + at == result) return;
  (reduce_args->streaming ? reduction->kernels->copy_streaming : reduction->kernels->copy)(reduce_args->kept + at,
                                                                                           result, bytes);
}

static void reduce_strip(const struct reduction *reduction, const struct reduce_args *reduce_args, size_t at,
                         size_t bytes) {
  _Alignas(CACHE_LINE_BYTES) char partial[STRIP_BYTES], scaled[STRIP_BYTES];
  // Only the last operation may write to an output, since that may be an input too.
  char *result = reduce_args->sent != NULL ? reduce_args->sent + at
                 : reduce_args->streaming  ? partial
                                           : reduce_args->kept + at;
  const char *total = NULL;
  for (int i = 0; i < reduce_args->count; i++) {
    const char *input = reduce_args->inputs[i] + at;
    if (i == reduce_args->raw && reduction->scale != NULL) {
      reduction->scale(scaled, input, &reduction->factor, bytes);
      input = scaled;
    }
    if (i > 0) {
      char *out = i == reduce_args->count - 1 ? result : partial;
      reduction->combine(out, total, input, bytes);
      input = out;
    }
    total = input;
  }
  if (total != result) reduction->kernels->copy(result, total, bytes);
  if (reduce_args->finishes && reduction->divisor != 0)
    reduction->kernels->divide(reduction->type, result, reduction->divisor, bytes);
  keep(reduction, reduce_args, at, result, bytes);
}

static __attribute__((noinline)) void reduce_in_strips(const struct reduction *reduction,
                                                       const struct reduce_args *reduce_args) {
  for (size_t at = 0; at < reduce_args->bytes; at += STRIP_BYTES)
    reduce_strip(reduction, reduce_args, at, min_size(STRIP_BYTES, reduce_args->bytes - at));
}

void reduction_apply(const struct reduction *reduction, const struct reduce_args *reduce_args) {
  if (reduce_args->bytes == 0) return;
  bool adjusts =
      (reduce_args->raw >= 0 && reduction->scale != NULL) || (reduce_args->finishes && reduction->divisor != 0);
  if (reduce_args->count == 1 && !adjusts) {
    if (reduce_args->sent != NULL && reduce_args->sent != reduce_args->inputs[0]) {
      const struct kernels *kernels = reduction->kernels;
      (reduce_args->streams_sent ? kernels->copy_streaming : kernels->copy)(reduce_args->sent, reduce_args->inputs[0],
                                                                            reduce_args->bytes);
    }
    keep(reduction, reduce_args, 0, reduce_args->inputs[0], reduce_args->bytes);
    return;
  }
  struct float_mode mode = float_mode_enter();
  if (reduce_args->count == 2 && !adjusts &&
      (reduce_args->kept == NULL || (reduce_args->sent == NULL && !reduce_args->streaming))) {
    reduction->combine(reduce_args->kept != NULL ? reduce_args->kept : reduce_args->sent, reduce_args->inputs[0],
                       reduce_args->inputs[1], reduce_args->bytes);
  } else {
    reduce_in_strips(reduction, reduce_args);
  }
  float_mode_leave(mode);
}
