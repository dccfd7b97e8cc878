// This module estimates how far the timings of one type and operator can be trusted.
#pragma once
#include "cli/results/measurement.h"

enum { PLACEMENTS = 3 };  // out of place, in place, and not known

// The repeats of one setting at one size. Times are logarithms, so that differences are relative.
struct sample {
  const double *times;  // in the order of the runs
  size_t count;
  struct setting ran;
  double median;
  double spread;    // a variance, from the repeats that were faster than the median
  double variance;  // of the median
};

struct samples {
  struct sample *items;  // by setting, then placement, then size
  size_t setting_count, size_count;
  const size_t *sizes;
};

static inline struct sample *samples_at(const struct samples *samples, size_t setting, int placement, size_t size) {
  return &samples->items[(setting * PLACEMENTS + (size_t)placement) * samples->size_count + size];
}

// Fills in each sample's median, spread and variance. Returns the correlation of the noise at neighbouring sizes.
double noise_estimate(const struct samples *samples);

// Sorts the values, and returns the one that `share` of them lie below; NaN if there are none.
double noise_quantile(double *values, size_t count, double share);
