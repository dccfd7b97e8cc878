// This header connects the parts of tutti plugin: command.c reads the options, and check.c or explain.c acts on them.
#pragma once
#include "cli/plugin/release.h"

struct plugin_options {
  const char *library;            // as NCCL_TUNER_PLUGIN would name it
  const struct release *release;  // NULL unless one was asked for
  int ranks, nodes;               // 0 unless asked for
  int pipe_ops, seconds;
  bool is_registered, is_verbose;
  unsigned features;
  const char *only_for_explain;  // the name of the last option given that check does not take
};

// These return the exit status.
int plugin_check(const struct plugin_options *options);
int plugin_explain(const struct plugin_options *options);
