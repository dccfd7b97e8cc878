// This module reads a run's labels: what flags, a file's name or NAME=VALUE lines say about the run from outside its
// rows.
#pragma once
#include "cli/results/measurement.h"

// UNKNOWN where nothing is said.
struct labels {
  int collective, ranks, nodes;
  struct setting setting;
};
#define NO_LABELS ((struct labels){UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN_SETTING})

// Reads words such as all_reduce, RING_LL128, 16ch, 2x8 and baseline in a file's name, or else in its folder's.
struct labels labels_from_path(const char *path);

// The variables of NCCL that force a setting.
struct assignments {
  struct setting setting;
  int least_channels, most_channels;  // 0 if not assigned
  bool is_unclear;                    // something is forced, but not one setting
};
#define NO_ASSIGNMENTS ((struct assignments){.setting = UNKNOWN_SETTING})

// Takes in NCCL_ALGO=Ring, PROTO=LL, "NCCL_ALGO set by environment to Ring" and the like. False if there is none.
bool assignments_read(struct assignments *assignments, const char *text);

// Takes the options with the codes 'C', 'n', 'N', 'A', 'P' and 'H': the collective, ranks, nodes, algorithm, protocol
// and channels. Prints an error for a bad value.
bool labels_parse_option(struct labels *labels, int code, const char *value);
