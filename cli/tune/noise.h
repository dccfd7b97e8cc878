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

static inline int sample_placement(const struct measurement *one) {
  return one->in_place == UNKNOWN ? PLACEMENTS - 1 : one->in_place;
}

// Fills in each sample's median, spread and variance. Returns the correlation of the noise at neighbouring sizes.
double noise_estimate(const struct samples *samples);

struct comparison {
  double gain;   // ln(the usual time / the setting's); NaN if they were not both measured
  double error;  // the standard error of that
  bool is_repeated;
  size_t repeats;  // the fewest of either
};

// These come after noise_estimate, and take the mean over the placements. The time is 0 if there is none.
struct comparison noise_compare(const struct samples *samples, size_t setting, size_t usual_setting, size_t size,
                                double correlation);
double noise_time_us(const struct samples *samples, size_t setting, size_t size);

// Sorts the values, and returns the one that `share` of them lie below; NaN if there are none.
double noise_quantile(double *values, size_t count, double share);
