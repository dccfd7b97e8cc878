// This module splits the time of one communicator's calls into moving data and waiting for the rank that arrives last.
// timing_end hands the result to the findings.
#pragma once
#include "cli/trace/comm_traces.h"

struct timing {
  const struct comm_traces *comm;
  struct findings *findings;
  struct arrivals arrivals;
  struct late_rank *late_ranks;  // owned; one for each file
};

void timing_begin(struct timing *timing, const struct comm_traces *comm, struct findings *findings);

// The ranks agree on the call, and all have finished it.
void timing_add_matched(struct timing *timing, const struct matched_calls *matched);

// Counts the file's current call by itself.
void timing_add_alone(struct timing *timing, struct rank_file *file);
void timing_end(struct timing *timing);
