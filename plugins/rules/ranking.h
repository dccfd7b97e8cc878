// This module turns a model into rules for one cluster, so that no arithmetic is left for the calls. The caller owns
// both the fits and the rules.
#pragma once
#include "plugins/readers/model_file.h"
#include "plugins/readers/rule_file.h"

// The fits that apply to the cluster, and those among them that are the default's.
struct coverage {
  size_t covered, defaults;
};

// For each range of sizes, appends the settings that beat the default by more than the model's error, fastest first.
// False if memory runs out.
bool rank_fits(const struct fits *fits, size_t ranks, size_t nodes, struct rules *rules, struct coverage *coverage);
