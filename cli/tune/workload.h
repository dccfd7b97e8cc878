// A workload is what a job asks of the collectives that a tuner is asked about: their shapes and sizes, and the time
// that each takes. This module reads one from the job's traces, and weighs rules by it. The caller owns it.
#pragma once
#include "cli/results/labels.h"
#include "cli/tune/search.h"

// Sizes are as a tuner is told them. Ranks and nodes may be UNKNOWN.
struct demand {
  int collective, ranks, nodes;
  size_t bytes, least_bytes, most_bytes;
  double calls;    // for one process
  double time_us;  // the same, without the waiting for late ranks where that is known; 0 for a log
};

struct workload {
  struct demand *demands;  // owned; by collective, ranks, nodes and size
  size_t count;
  double span_us;  // of the job; 0 for a log
  bool is_tutti;   // the job ran on this library
};

// The flags stand in for the counts of ranks and nodes that the traces lack. Prints its own errors.
bool workload_read(char **paths, int count, const struct labels *flags, struct workload *out);

static inline bool demand_is_for(const struct demand *demand, int collective, int ranks, int nodes) {
  return demand->collective == collective && demand->ranks == ranks &&
         (demand->nodes == UNKNOWN || demand->nodes == nodes);
}

// What the job's calls of about that size weigh: their time, or for a log what they would take at `time_us` each.
double workload_weight(const struct workload *workload, const struct measurement *one, double time_us);

// Drops the measurements of other collectives and clusters, and then the rules that serve none of the job's sizes.
void workload_keep_measurements(const struct workload *workload, struct measurements *measurements);
void workload_keep_ranges(const struct workload *workload, struct ranges *ranges);

// Sentences on what the rules would save, to be freed.
char *workload_verdict(const struct workload *workload, const struct grids *grids, const struct ranges *ranges);
