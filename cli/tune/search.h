// This module finds the few ranges of sizes in which a setting is worth a rule. The caller owns the ranges.
#pragma once
#include "cli/tune/grid.h"

// One rule. Gains are logarithms of ratios, as in a grid.
struct range {
  const struct grid *grid;
  size_t setting, first, last;  // places in the grid
  size_t min_bytes, max_bytes;
  double gain;           // the mean over its sizes
  double verified_gain;  // NaN unless it was measured again
};

struct ranges {
  struct range *items;  // owned
  size_t count;
};

// Appends the grid's ranges, in ascending order. Each gains at least `least_gain`.
void search_ranges(const struct grid *grid, double least_gain, struct ranges *out);

// Whether a setting's gain over some sizes exceeds the noise by `sigmas` standard errors.
bool search_is_beyond_noise(const struct grid *grid, size_t setting, size_t first, size_t last, double sigmas);

// 0 if the measurements rule out a gain of `least_gain` that has no rule. Otherwise about how many more runs of the
// default and of each setting would settle it.
size_t search_runs_needed(const struct grid *grid, double least_gain);

// NULL where the default stays.
const struct range *ranges_find(const struct ranges *ranges, const struct grid *grid, size_t size);

static inline struct setting range_setting(const struct range *range) { return range->grid->settings[range->setting]; }
