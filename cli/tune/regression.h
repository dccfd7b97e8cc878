// This module fits the model's terms by least squares. It keeps every coefficient at 0 or more, so that a fit can be
// extended safely.
#pragma once
#include "plugins/readers/model_file.h"

// The normal equations. Start from zero.
struct regression {
  double products[FIT_TERMS][FIT_TERMS], moments[FIT_TERMS];
};

// A weight of 1 / time_us squared makes the error relative.
void regression_add(struct regression *regression, const double terms[FIT_TERMS], double time_us, double weight);

// `allowed` has a bit for each term that may be used. Of equally good solutions, gives one with the fewest terms.
void regression_solve(const struct regression *regression, unsigned allowed, double out[FIT_TERMS]);
