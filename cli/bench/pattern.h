// This module makes seeded inputs for a collective, and the one output that is right for them. It knows nothing of the
// library's algorithms, and the tests use it too. The caller owns the buffers.
// Threads: any.
#pragma once
#include "cli/bench/elements.h"

// In SEND_RECV, each rank sends to the next.
enum pattern_kind { BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE, ALL_TO_ALL, GATHER, SCATTER, SEND_RECV };
enum { PRE_MUL_SUM = ncclNumOps, PATTERN_OPS };

struct pattern {
  enum pattern_kind kind;
  size_t count;  // as passed to the call
  ncclDataType_t type;
  int op, root;
  int rank, ranks;
  uint64_t seed;
};

// Where a rank's buffers are, in bytes. A buffer that it does not use has no bytes.
struct layout {
  size_t input_bytes, output_bytes;
  size_t input_in_place, output_in_place;  // offsets within the one buffer
};

bool pattern_reduces(enum pattern_kind kind);
bool pattern_has_parts(enum pattern_kind kind);
struct layout pattern_layout(const struct pattern *pattern);

// A rank's scalar for PreMulSum.
uint64_t pattern_factor(const struct pattern *pattern, int rank);

void pattern_write_input(const struct pattern *pattern, void *input);
void pattern_write_output(const struct pattern *pattern, void *output);
size_t pattern_count_wrong(const struct pattern *pattern, const void *output);
