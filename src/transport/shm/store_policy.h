// Whether a sender writes what its readers will fetch through the cache or past it. Taking a line back from a reader
// that shares no cache with the sender costs over twice as much as going through memory, and between neighbours it is
// the reverse. Threads and virtual processors move, so the sender keeps timing both ways. Readers cannot tell the
// difference.
#pragma once
#include <stdbool.h>

#include "base/clock.h"

// Of every period's frames, the first few go the other way and the next few are timed beside them.
enum { STORE_POLICY_PERIOD = 256, STORE_POLICY_TRIALS = 4, STORE_POLICY_LEAST_BYTES = 16 << 10 };

// Zeroed at first.
struct store_policy {
  unsigned frames;
  bool bypasses_cache;
  float best_ns_per_byte[2];  // through the cache, then past it
};

static inline bool store_policy_bypasses_cache(const struct store_policy *policy) {
  return policy->bypasses_cache != (policy->frames % STORE_POLICY_PERIOD < STORE_POLICY_TRIALS);
}

static inline bool store_policy_is_timing(const struct store_policy *policy) {
  return policy->frames % STORE_POLICY_PERIOD < 2 * STORE_POLICY_TRIALS;
}

// Counts a frame. Its time matters only if store_policy_is_timing.
static inline void store_policy_note(struct store_policy *policy, int64_t ns, size_t bytes) {
  // Readers pay for the way through memory too, so it has to win clearly. On Zen 3 the sender alone gains up to 1.8
  // times between neighbours, where calls are slower for it, and from 2.5 times between distant cores.
  const float margin = 2;
  unsigned place = policy->frames % STORE_POLICY_PERIOD;
  float *best = &policy->best_ns_per_byte[store_policy_bypasses_cache(policy)], cost = (float)ns / (float)bytes;
  if (store_policy_is_timing(policy) && (place % STORE_POLICY_TRIALS == 0 || cost < *best)) *best = cost;
  if (place == 2 * STORE_POLICY_TRIALS - 1)
    policy->bypasses_cache = margin * policy->best_ns_per_byte[1] < policy->best_ns_per_byte[0];
  policy->frames++;
}
