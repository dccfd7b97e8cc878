// Whether a sender writes what its readers will fetch through the cache or past it. Taking a line back from a reader
// that shares no cache with the sender costs over twice as much as going through memory, and between neighbours it is
// the reverse. Threads and virtual processors move, so the sender keeps timing both ways. Readers cannot tell the
// difference.
#pragma once
#include <stdbool.h>

#include "base/clock.h"

// Of every period's frames, the first few go the other way and the next few are timed beside them.
enum { PACE_PERIOD = 256, PACE_TRIALS = 4, PACE_LEAST_BYTES = 16 << 10 };

// Zeroed at first.
struct pace {
  unsigned frames;
  bool bypasses_cache;
  float best_ns_per_byte[2];  // through the cache, then past it
};

static inline bool pace_bypasses_cache(const struct pace *pace) {
  return pace->bypasses_cache != (pace->frames % PACE_PERIOD < PACE_TRIALS);
}

static inline bool pace_is_timing(const struct pace *pace) { return pace->frames % PACE_PERIOD < 2 * PACE_TRIALS; }

// Counts a frame. Its time matters only if pace_is_timing.
static inline void pace_note(struct pace *pace, int64_t ns, size_t bytes) {
  // Readers pay for the way through memory too, so it has to win clearly.
  const float margin = 1.2F;
  unsigned place = pace->frames % PACE_PERIOD;
  float *best = &pace->best_ns_per_byte[pace_bypasses_cache(pace)], cost = (float)ns / (float)bytes;
  if (pace_is_timing(pace) && (place % PACE_TRIALS == 0 || cost < *best)) *best = cost;
  if (place == 2 * PACE_TRIALS - 1)
    pace->bypasses_cache = margin * pace->best_ns_per_byte[1] < pace->best_ns_per_byte[0];
  pace->frames++;
}
