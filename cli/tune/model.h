// This module fits the model tuner's terms to each setting, piece by piece along the sizes, and tests the result on
// sizes that it left out.
#pragma once
#include "cli/tune/grid.h"

// On sizes that the fits had not seen.
struct model_quality {
  double median_error, high_error;  // of the predicted times, relative; the second is the 90th percentile
  double gain, worst_gain;          // of what the plugin would choose there, as in a grid: the mean, and the least
};

// Writes the file, and the quality for each grid. The plugin will not act on less than `least_gain`. A grid that the
// model cannot describe gets a gain of NaN.
void model_write(FILE *stream, const struct grids *grids, double least_gain, struct model_quality *qualities);
