// This module measures the default and the rules again, in alternating runs, and drops the rules that do not hold up.
// A command that prints no measurements is timed as a whole.
#pragma once
#include "cli/sweep/trial.h"
#include "cli/tune/report.h"

struct verification {
  char *const *command;
  struct labels flags;
  int repeats, timeout_s;
  const char *beside;  // a path in a folder that every rank sees
};

// Returns the exit status. Call trials_begin first.
int verify_ranges(const struct verification *verification, struct tuning *tuning);
