// This module reads the model tuner's files: a version line, a header that names the columns, and one fit per row. A
// fit is a formula for the time of one algorithm, protocol and channel count. The caller owns the fits.
#pragma once
#include "plugins/readers/csv.h"

enum { MODEL_FILE_VERSION = 1 };

// A time is the sum of each coefficient times its term.
enum fit_term {
  TERM_US,                  // 1
  TERM_US_PER_RANK,         // ranks - 1
  TERM_US_PER_ROUND,        // log2(ranks), rounded up
  TERM_US_PER_NODE,         // nodes - 1
  TERM_NS_PER_BYTE,         // bytes
  TERM_NS_PER_RANK_BYTE,    // bytes * (ranks - 1)
  TERM_NS_PER_PEER_BYTE,    // bytes * (ranks - 1) / ranks
  TERM_NS_PER_REMOTE_BYTE,  // bytes * (nodes - 1) / nodes
  FIT_TERMS,
};

// The time of one setting, over a range of sizes and clusters; all bounds are inclusive.
struct fit {
  int collective;
  int algorithm, protocol, channels;  // all TUTTI_ANY for the host's default
  size_t min_bytes, max_bytes, min_ranks, max_ranks, min_nodes, max_nodes;
  double error;  // relative
  double coefficients[FIT_TERMS];
  int line;
};

struct fits {
  struct fit *items;  // owned
  size_t count;
};

// What each coefficient is multiplied by to give microseconds.
void fit_terms(size_t bytes, size_t ranks, size_t nodes, double out[FIT_TERMS]);

// Skips bad rows with a warning. False, after a warning and with no fits, if the file cannot be read at all.
bool model_file_read(const char *path, struct warner warner, struct fits *out);
void fits_destroy(struct fits *fits);
