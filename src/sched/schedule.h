// The catalogue of schedules. An algorithm is a row of the cost table, and may have several schedules.
// docs/architecture.md says how to add one.
// Threads: any.
#pragma once
#include "sched/program.h"

enum schedule {
  SCHEDULE_TREE,
  SCHEDULE_RING,
  SCHEDULE_ONE_SHOT,
  SCHEDULE_TWO_SHOT,
  SCHEDULE_DOUBLING,
  SCHEDULE_HALVING,
  SCHEDULE_LEADERS,
  SCHEDULE_RAILS,
  SCHEDULE_EXCHANGE,
  SCHEDULE_COPY,
  SCHEDULE_CHAIN,
  SCHEDULE_NESTED,
  SCHEDULE_SHARED_EXCHANGE,
  SCHEDULES,
};

const char *schedule_name(enum schedule schedule);
enum algorithm schedule_algorithm(enum schedule schedule);
bool schedule_serves(enum schedule schedule, enum collective collective, const struct shape *shape);

// The longest chain of frames in one tile, each of which waits for the one before.
struct critical_path {
  float local_hops, remote_hops;
  bool is_pipelined;  // a tile need not wait for the one before it to come back
};

// For two ranks or more.
struct critical_path schedule_critical_path(enum schedule schedule, enum collective collective,
                                            const struct shape *shape);

// If so, every element is ((rank 0 op rank 1) op rank 2) and so on, whatever the count and the hosts.
bool schedule_reduces_in_rank_order(enum schedule schedule);

// If so, requests and programs number the ranks host by host. That keeps neighbours on one host.
bool schedule_is_by_host(enum schedule schedule);

// The schedule must serve the request. For Send and Recv the root is the peer; without a root, pass 0.
void schedule_generate(enum schedule schedule, const struct request *request, struct program *out);

// Whether peers may read frames straight from the caller's buffers, because no block is overwritten before its readers
// have finished with it. The verifier proves each such claim.
bool schedule_allows_zcopy(enum schedule schedule, enum collective collective, bool is_in_place);
