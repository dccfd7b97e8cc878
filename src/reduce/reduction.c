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
  if (op == REDOP_SUM) {
    out->sum_to_both = own->sum_to_both;
    out->sum_and_refill = own->sum_and_refill;
  } else if (op == REDOP_PRE_MUL_SUM) {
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

static void keep(const struct reduction *reduction, const struct reduce_args *args, size_t at, const char *result,
                 size_t bytes) {
  if (args->kept == NULL || args->kept + at == result) return;
  (args->is_nontemporal ? reduction->kernels->copy_nontemporal : reduction->kernels->copy)(args->kept + at, result,
                                                                                           bytes);
}

static void reduce_strip(const struct reduction *reduction, const struct reduce_args *args, size_t at, size_t bytes) {
  _Alignas(CACHE_LINE_BYTES) char partial[STRIP_BYTES], scaled[STRIP_BYTES];
  // Only the last operation may write to an output, since that may be an input too.
  char *result = args->sent != NULL ? args->sent + at : args->is_nontemporal ? partial : args->kept + at;
  const char *total = NULL;
  for (int i = 0; i < args->count; i++) {
    const char *input = args->inputs[i] + at;
    if (i == args->raw && reduction->scale != NULL) {
      reduction->scale(scaled, input, &reduction->factor, bytes);
      input = scaled;
    }
    if (i > 0) {
      char *out = i == args->count - 1 ? result : partial;
      reduction->combine(out, total, input, bytes);
      input = out;
    }
    total = input;
  }
  if (total != result) reduction->kernels->copy(result, total, bytes);
  if (args->finishes && reduction->divisor != 0)
    reduction->kernels->divide(reduction->type, result, reduction->divisor, bytes);
  keep(reduction, args, at, result, bytes);
}

static __attribute__((noinline)) void reduce_in_strips(const struct reduction *reduction,
                                                       const struct reduce_args *args) {
  for (size_t at = 0; at < args->bytes; at += STRIP_BYTES)
    reduce_strip(reduction, args, at, min_size(STRIP_BYTES, args->bytes - at));
}

// Both copies of the one input go through the cache, so one pass can make them.
static bool is_copied_twice(const struct reduce_args *args) {
  return args->sent != NULL && args->kept != NULL && args->sent != args->inputs[0] && args->kept != args->inputs[0] &&
         !args->is_nontemporal && !args->sends_nontemporal;
}

void reduction_apply(const struct reduction *reduction, const struct reduce_args *args) {
  if (args->bytes == 0) return;
  bool adjusts = (args->raw >= 0 && reduction->scale != NULL) || (args->finishes && reduction->divisor != 0);
  if (args->count == 1 && !adjusts) {
    if (is_copied_twice(args) && !reduction->kernels->copies_as_string) {
      reduction->kernels->copy_and_refill(NULL, args->sent, args->inputs[0], args->kept, args->bytes);
      return;
    }
    if (args->sent != NULL && args->sent != args->inputs[0]) {
      const struct kernels *kernels = reduction->kernels;
      (args->sends_nontemporal ? kernels->copy_nontemporal : kernels->copy)(args->sent, args->inputs[0], args->bytes);
    }
    keep(reduction, args, 0, args->inputs[0], args->bytes);
    return;
  }
  struct float_mode mode = float_mode_enter();
  if (args->count == 2 && !adjusts && (args->kept == NULL || (args->sent == NULL && !args->is_nontemporal))) {
    reduction->combine(args->kept != NULL ? args->kept : args->sent, args->inputs[0], args->inputs[1], args->bytes);
  } else if (args->count == 2 && reduction->sum_to_both != NULL && !args->is_nontemporal) {
    reduction->sum_to_both(args->sent, args->kept, args->inputs[0], args->inputs[1], args->bytes);
  } else {
    reduce_in_strips(reduction, args);
  }
  float_mode_leave(mode);
}
