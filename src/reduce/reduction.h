// Reduces several inputs into one result, in a fixed order. Stateless: any thread may call it.
#pragma once
#include <stdint.h>

#include "base/status.h"
#include "reduce/kernels.h"

// The fastest kernels that the processor and TUTTI_SIMD allow.
MUST_USE enum status kernels_choose(const struct kernels **out);

// Adapts a copy of such a table to the processor and TUTTI_COPY.
MUST_USE enum status kernels_choose_copy(struct kernels *kernels);

// The arithmetic of one call. A call that only moves data needs just `kernels`.
struct reduction {
  const struct kernels *kernels;
  combine_fn *combine;
  sum_to_both_fn *sum_to_both;        // NULL unless the operator is Sum
  sum_and_refill_fn *sum_and_refill;  // the same
  scale_fn *scale;                    // applied to each rank's own input; may be NULL
  uint64_t factor;                    // an element, in the first bytes
  int divisor;                        // applied to the finished value; 0 for none
  enum datatype type;
};

// `factor` is PreMulSum's scalar, and is ignored for other operators.
void reduction_init(struct reduction *out, const struct kernels *kernels, enum datatype type, enum redop op, int ranks,
                    uint64_t factor);

// out = ((inputs[0] op inputs[1]) op inputs[2])...; one input is a copy. An output may be exactly one of the inputs.
struct reduce_args {
  const char **inputs;
  int count;
  int raw;                 // the input to scale, or -1
  bool finishes;           // the result is final, so divide it
  bool is_nontemporal;     // write `kept` past the cache
  bool sends_nontemporal;  // the same for `sent`, in a plain copy. The caller fences
  char *sent;              // where a peer will read the result, or NULL
  char *kept;              // where this rank keeps it, or NULL
  size_t bytes;
};

void reduction_apply(const struct reduction *reduction, const struct reduce_args *args);
