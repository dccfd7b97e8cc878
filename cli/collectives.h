// These functions find a collective by the name that traces and logs give it, and tell how its bandwidth is counted.
#pragma once
#include <string.h>

#include "base/types.h"

// COLLECTIVES if there is none of that name.
static inline enum collective collective_from_log_name(const char *name) {
  enum collective collective = 0;
  while (collective < COLLECTIVES &&
         (collective_traits[collective].name == NULL || strcmp(collective_traits[collective].name, name) != 0))
    collective++;
  return collective;
}

// nccl-tests' ratio of bus bandwidth to algorithm bandwidth, which makes different rank counts comparable.
static inline double collective_bus_factor(enum collective collective, int ranks) {
  double others = (double)(ranks - 1) / ranks;
  return collective == COLLECTIVE_ALL_REDUCE ? 2 * others : collective_has_parts(collective) ? others : 1;
}
