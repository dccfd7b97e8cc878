// This module matches one communicator's sends with its receives, to find the first transfer on which two ranks
// diverge. A transfer's halves are its send and its receive.
#pragma once
#include "cli/trace/divergence.h"
#include "cli/trace/timing.h"

struct transfers {
  const struct comm_traces *comm;
  struct timing *timing;  // gets the transfers that both ranks finish
  void *halves;           // owned; those whose other half has not been read
  size_t count;
  bool has_given_up;
  struct divergence divergence;
};

// Takes the file's current call.
void transfers_add(struct transfers *transfers, const struct rank_file *file);

// Comes once every file has ended.
void transfers_end(struct transfers *transfers, struct diagnosis *diagnosis);
