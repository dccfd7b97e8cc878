// This module finds the rules of the csv tuner that would never act.
#pragma once
#include "cli/plugin/plugin.h"

// Warns of those for the options' cluster, and of a file that has none for it. The tuner itself warns of bad rows.
void warn_of_unused_rules(const struct plugin_options *options, const struct release *release);
