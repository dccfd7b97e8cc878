// This module recommends values for environment variables, from runs in which nothing was forced and that differ only
// in those. The caller owns the advice.
#pragma once
#include "cli/tune/workload.h"

// One list of variables, against the baseline's. Gains are logarithms of ratios, as in a grid.
struct variant {
  const char *variables;
  char *change;  // owned; what it has in place of the baseline's
  double gain, error, worst_gain;
  bool is_wrong, is_recommended;
};

struct advice {
  const char *baseline;      // the variables of the runs that set the fewest
  struct variant *variants;  // owned
  size_t count;
};

// With a workload, sizes count by what they weigh in it; otherwise all count alike.
struct advice advice_create(const struct measurements *measurements, const struct workload *workload,
                            double least_gain);
void advice_destroy(struct advice *advice);

// A line for each variant and then the verdict, to be freed; NULL if there are no variants.
char *advice_describe(const struct advice *advice, double least_gain);
