// This module finds who is slow, across communicators. A rank that waits in one communicator comes late to the next,
// and a slow link makes all of its ranks late elsewhere. Both spend that time inside calls, so a process is to blame
// only for as much of its lateness as it spent outside calls, beyond what its peers did.
#pragma once
#include "cli/trace/comm_traces.h"

// How far a rank came after the others, in sum.
struct lateness {
  double total_ns, squared_ns, worst_ns;
  uint64_t calls, worst_call;
};

// One rank of one communicator. The first call is kept apart, since processes and profilers start at different times.
struct member {
  struct trace_heading heading;
  int run;
  size_t process;
  int64_t first_ns, last_ns;  // of its calls, on the common time axis
  bool has_calls;
  double busy_ns;  // inside calls
  int64_t busy_until_ns;
  struct lateness collectives, transfers;
  double first_late_ns;
};

// What is kept of a communicator after its traces were read.
struct comm_record {
  char title[TITLE_BYTES];
  struct member *members;  // owned; one for each trace
  size_t count;
  bool is_whole;       // no rank lacks a trace
  uint64_t judged;     // collectives whose arrivals could be compared
  double moving_ns;    // of those, after the last rank had come
  struct tally kinds;  // owned; of those, without the first
};

// It starts zeroed.
struct blame {
  struct comm_record **comms;  // owned
  size_t count;
};

// The record lives until blame_end.
struct comm_record *blame_add_comm(struct blame *blame, const struct comm_traces *comm);

// Adds the findings, and the count and the span of the processes, and frees the records.
void blame_end(struct blame *blame, struct diagnosis *diagnosis);

// Compares communicators of one shape with each other. It is part of blame_end.
void blame_slow_links(const struct blame *blame, struct diagnosis *diagnosis);

// Less lateness or slowness than this is no finding, in all and for each call.
#define LEAST_COST_NS 1e5

// Nor is a cost below this share of the job's time.
#define LEAST_COST_SHARE 0.02
