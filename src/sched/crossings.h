// Counts the data that a schedule moves into and out of a group of ranks: a domain, or a host.
// Threads: any.
#pragma once
#include "sched/schedule.h"

// In shares of a tile. Each read of a broadcast FIFO counts at its reader alone.
struct crossings {
  float in, out;
};

// Any root is rank 0.
struct crossings crossings_count(enum schedule schedule, enum collective collective, const struct shape *shape,
                                 struct range group);
