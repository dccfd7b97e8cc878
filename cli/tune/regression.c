#include "cli/tune/regression.h"

#include <string.h>

static const double ROUNDING = 1e-9;

void regression_add(struct regression *regression, const double terms[FIT_TERMS], double time_us, double weight) {
  for (int i = 0; i < FIT_TERMS; i++) {
    regression->moments[i] += weight * terms[i] * time_us;
    for (int j = 0; j < FIT_TERMS; j++) regression->products[i][j] += weight * terms[i] * terms[j];
  }
}

// By Gauss-Jordan elimination. False if the data cannot tell the terms apart, or a coefficient is negative.
static bool solve_for(const struct regression *original, unsigned terms, double out[FIT_TERMS]) {
  struct regression system = *original;
  for (int pivot = 0; pivot < FIT_TERMS; pivot++) {
    if (!(terms >> pivot & 1)) continue;
    if (!(system.products[pivot][pivot] > ROUNDING * original->products[pivot][pivot])) return false;
    for (int row = 0; row < FIT_TERMS; row++) {
      if (row == pivot || !(terms >> row & 1)) continue;
      double factor = system.products[row][pivot] / system.products[pivot][pivot];
      system.moments[row] -= factor * system.moments[pivot];
      for (int column = 0; column < FIT_TERMS; column++)
        system.products[row][column] -= factor * system.products[pivot][column];
    }
  }
  for (int term = 0; term < FIT_TERMS; term++) {
    out[term] = terms >> term & 1 ? system.moments[term] / system.products[term][term] : 0;
    if (out[term] < 0) return false;
  }
  return true;
}

// The best solution without negative coefficients is the plain one of some subset of the terms, and there are few.
void regression_solve(const struct regression *regression, unsigned allowed, double out[FIT_TERMS]) {
  double most_explained = 0, solution[FIT_TERMS];
  memset(out, 0, sizeof solution);
  for (int count = 1; count <= __builtin_popcount(allowed); count++) {
    for (unsigned terms = allowed; terms != 0; terms = (terms - 1) & allowed) {
      if (__builtin_popcount(terms) != count || !solve_for(regression, terms, solution)) continue;
      double explained = 0;
      for (int term = 0; term < FIT_TERMS; term++) explained += solution[term] * regression->moments[term];
      if (explained <= most_explained * (1 + ROUNDING)) continue;
      most_explained = explained;
      memcpy(out, solution, sizeof solution);
    }
  }
}
