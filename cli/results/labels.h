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
struct labels labels_from_name(const char *name);

// What a run's environment is said to have. Texts are interned, and NULL if nothing is said.
struct assignments {
  const char *algorithms, *protocols;  // NCCL_ALGO and NCCL_PROTO
  int channels;                        // from a label such as CHANNELS=8
  const char *variables;               // see variables.h
};
#define NO_ASSIGNMENTS ((struct assignments){.channels = UNKNOWN})

// Takes in NCCL_ALGO=Ring, PROTO=LL, "NCCL_BUFFSIZE set by environment to 1" and the like. False if there is none.
bool assignments_read(struct assignments *assignments, const char *text);
void assignments_merge(struct assignments *assignments, const struct assignments *overriding);

struct forcing {
  struct setting setting;
  const char *variables;  // those that do not make up the setting
  bool is_unclear;        // NCCL_ALGO or NCCL_PROTO leaves several choices, and so is among the variables
};

// What the assignments mean for a collective, which may be UNKNOWN.
struct forcing assignments_resolve(const struct assignments *assignments, int collective);

// Takes the options with the codes 'C', 'n', 'N', 'A', 'P' and 'H': the collective, ranks, nodes, algorithm, protocol
// and channels. Prints an error for a bad value.
bool labels_parse_option(struct labels *labels, int code, const char *value);
