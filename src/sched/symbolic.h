// The verifier's values: what a block holds, in terms of the ranks' inputs.
// Threads: any.
#pragma once
#include <string.h>

#include "base/hash.h"
#include "sched/program.h"

enum { EXACT_WORDS = 3, EXACT_RANKS = EXACT_WORDS * 64 };

struct value {
  uint64_t ranks[EXACT_WORDS];  // who contributed
  uint64_t order;               // a hash of the whole expression, which fixes the rounding
  int32_t part;                 // the input block that the contributions come from
  bool is_set, is_finished;
};

static inline struct value value_of_input(int ranks, int rank, int part) {
  struct value value = {.order = hash_mix(1, (uint64_t)rank), .part = part, .is_set = true};
  if (ranks <= EXACT_RANKS) {
    value.ranks[rank / 64] = UINT64_C(1) << rank % 64;
  } else {
    value.ranks[0] = value.order;
  }
  return value;
}

// Returns NULL, or why the two may not be combined.
static inline const char *value_combine(int ranks, struct value *total, const struct value *next) {
  if (total->part != next->part) return "combines different blocks";
  if (total->is_finished || next->is_finished) return "adds to a finished value";
  for (int word = 0; word < EXACT_WORDS; word++) {
    if (ranks <= EXACT_RANKS && (total->ranks[word] & next->ranks[word])) return "counts a rank twice";
    total->ranks[word] += next->ranks[word];
  }
  total->order = hash_mix(hash_mix(2, total->order), next->order);
  return NULL;
}

static inline bool value_has_same_ranks(const struct value *a, const struct value *b) {
  return memcmp(a->ranks, b->ranks, sizeof a->ranks) == 0;
}
