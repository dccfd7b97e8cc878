// A trial is one collective call on seeded data, checked against a reference that knows nothing of the library's
// algorithms. A rank's body runs it; every rank must run the same one.
#pragma once
#include "support/job.h"
#include "support/pattern_call.h"

enum { TRIAL_KINDS = SCATTER + 1, TRIAL_OPS = PATTERN_OPS };

struct trial {
  enum pattern_kind kind;
  size_t count;
  ncclDataType_t type;
  int op, root;
  bool in_place;
  size_t shift;  // elements by which the buffers miss a cache line
  uint64_t seed;
  const ncclCollConfig_t *config;
  bool is_from_library;  // its memory
};

// Also checks that the input and the bytes around the output are untouched.
void trial_run(ncclComm_t comm, const struct trial *trial);

// The same on every rank that starts from the same seed.
struct trial trial_random(uint64_t *seed, int ranks, size_t most_count);
