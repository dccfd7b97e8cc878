// This module runs a benchmark under the default and under each setting, in rounds of shuffled order.
#pragma once
#include "cli/sweep/trial.h"

enum { MAX_LIST_ITEMS = 64 };

// Empty for what suits the library and the collective that the first run shows.
struct choice_list {
  int items[MAX_LIST_ITEMS];
  int count;
};

struct sweep_options {
  const char *folder;
  char *const *command;
  struct labels flags;
  struct choice_list algorithms, protocols, channels;
  int repeats, timeout_s, seed;
  double budget_s;           // if not 0, channels and repeats are cut to fit about that time
  const char **assignments;  // each NAME=VALUE gets runs of its own, with nothing forced
  size_t assignment_count;
  bool retries;   // settings that failed before
  bool is_brief;  // a line for each round instead of each run
};

// Returns the exit status. Call trials_begin first.
int sweep_run(const struct sweep_options *options);
