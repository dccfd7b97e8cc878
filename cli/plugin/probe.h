// This module asks a tuner plugin about one call, which is a probe, and lists the faults in the answer. It runs the
// plugin's code, so only a child process calls it.
#pragma once
#include "cli/plugin/release.h"

enum finding {
  FAULT_ENDS,  // crashes, hangs or exits
  FAULT_POINTERS,
  FAULT_INIT_ERROR,
  FAULT_ERROR,
  FAULT_CHUNK_ERROR,
  FAULT_END_ERROR,
  FAULT_BEYOND_TABLE,
  FAULT_REVIVED,
  FAULT_NEGATIVE,
  FAULT_NAN,
  FAULT_CEILING,
  FAULT_NO_PAIR,
  FAULT_UNAVAILABLE,
  FAULT_CHANNELS,
  FAULT_UNCHECKED_CHANNELS,
  FAULT_CHUNK,
  FAULT_RANKS_DIFFER,
  FAULT_HOSTS_DIFFER,
  FAULT_TIMES_DIFFER,
  FIRST_WARNING,
  WARNING_IGNORED = FIRST_WARNING,
  WARNING_LL128,
  WARNING_MANY_CHANNELS,
  WARNING_UNCHECKED_CHANNELS,
  WARNING_NOT_ZERO,
  WARNING_FORCED_CHANNELS,
  WARNING_SHARED_STATE,
  FINDINGS,
};

// Worded to follow "it".
extern const char *const finding_texts[FINDINGS];

struct probe {
  size_t bytes;
  enum collective collective;
  int pipe_ops;
  bool is_registered;
  unsigned features;
};

struct answer {
  size_t chunk_bytes;  // 0 if left alone
  int cell;            // that would run
  int channels;        // 0 if left alone
  bool has_chosen;     // otherwise the cell is the host's own choice
  int flawed_cell;     // of the first finding about a cell, or NO_CELL
  unsigned findings;   // a bit for each
};

struct answer probe_ask(const struct tuner *tuner, const struct cluster *cluster, const struct probe *probe);

// Calls `visit` with the first size and the answer of each range of sizes that get one answer, from 1 byte to 1 TiB, or
// until it returns false. The host's own choices count as one answer. It asks about 1,024 round sizes in each doubling,
// those with three decimal digits, and the neighbours of the roundest, and bisects where the answer changes.
// probe->bytes is always the size being asked about.
void probe_scan(const struct tuner *tuner, const struct cluster *cluster, struct probe *probe,
                bool (*visit)(size_t first_bytes, const struct answer *answer, void *context), void *context);

// Asks with the table of row pointers that the interface's type suggests and no host passes.
void probe_ask_with_pointers(const struct tuner *tuner, const struct cluster *cluster, const struct probe *probe);

static inline bool answers_agree(const struct answer *a, const struct answer *b) {
  return a->cell == b->cell && a->channels == b->channels && a->chunk_bytes == b->chunk_bytes;
}

// As in "AllReduce of 4096 bytes, 8 ranks on 1 nodes".
void probe_describe(const struct probe *probe, int ranks, int nodes, char *text, size_t text_bytes);
