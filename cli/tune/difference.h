// This module compares two sets of runs, size by size. The caller decides which runs belong together, and owns the
// differences.
#pragma once
#include "cli/results/measurement.h"

// Some of the measurements in a list.
struct selection {
  const struct measurement **items;  // owned
  size_t count;
};

void selection_add(struct selection *selection, const struct measurement *one);

// Of one collective, cluster, type, operator and size.
struct difference {
  const struct measurement *before, *after;  // one of each side
  double before_us;
  double change;  // ln(the time after / the time before)
  double error;   // the standard error of that
  bool is_repeated;
};

struct differences {
  struct difference *items;  // owned
  size_t count;
  double correlation;  // of the noise at two sizes of one run
};

// By collective, cluster, type and operator.
int measurement_compare_tests(const struct measurement *a, const struct measurement *b);

// Appends one for each test and size that both sides have. It sorts the selections.
void differences_add(struct differences *out, struct selection before, struct selection after);
