// This module splits the time of one communicator's calls into moving data and waiting for the rank that arrives last.
// It adds the calls to the diagnosis, and each rank's sums to the communicator's record.
#pragma once
#include "cli/trace/blame.h"

struct timing {
  const struct comm_traces *comm;
  struct comm_record *record;
  struct diagnosis *diagnosis;
  struct arrivals arrivals;
  struct late_rank *late_ranks;  // owned; one for each file
  double *scratch;               // owned; the same
  uint64_t collectives;          // so far
};

void timing_begin(struct timing *timing, const struct comm_traces *comm, struct blame *blame,
                  struct diagnosis *diagnosis);

// The ranks agree on the call, and all have finished it.
void timing_add_matched(struct timing *timing, const struct matched_calls *matched);

// Counts the file's current call by itself.
void timing_add_alone(struct timing *timing, const struct rank_file *file);

// Compares the arrivals at the two finished halves of a transfer.
void timing_add_halves(struct timing *timing, const struct rank_file *files[2], const struct traced_call *calls[2]);
void timing_end(struct timing *timing);
