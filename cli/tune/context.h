// A run's context is its library's release and its variables, other than those that force its setting. Runs are pooled
// and compared only within one context. This module settles which context each measurement has.
#pragma once
#include "cli/results/measurement.h"

// Edits the measurements:
// - The variables in `ignored`, a list of them, are taken out. So is the release if the list has "library".
// - A run that does not tell its release gets the one that all others have.
// - Where the environment forces the same on every run, those in which nothing else is forced are the default's.
void contexts_settle(struct measurements *measurements, const char *ignored);

static inline bool context_equals(const struct measurement *a, const struct measurement *b) {
  return a->release == b->release && a->variables == b->variables;
}

// The latest release first, and then the fewest variables.
int context_compare(const struct measurement *a, const struct measurement *b);

// What `own` has in place of `usual`, to be freed.
char *context_describe_change(const struct measurement *usual, const struct measurement *own);
