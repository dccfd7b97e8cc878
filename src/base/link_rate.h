// The rate of the link by which a host reaches the others. It is stated and never timed, so that a job makes the same
// choices, and gets the same bits, on every run.
// Threads: any.
#pragma once
#include <net/if.h>

#include "base/address.h"

enum { DEFAULT_LINK_MBITS = 10000 };

// From the most trusted.
enum rate_origin { RATE_FROM_SETTING, RATE_FROM_INTERFACE, RATE_BY_DEFAULT, RATE_OF_LOOPBACK };

// Ranks send these to each other.
struct link_rate {
  int32_t mbits;   // 0 for loopback, which has no limit but the processor
  int32_t origin;  // enum rate_origin
  char interface[IF_NAMESIZE];
};

// For the interface that has the address.
MUST_USE enum status link_rate_find(const union address *address, struct link_rate *out);

// Whether a job goes by `a` sooner than by `b`: it is more trusted, or as trusted and slower.
static inline bool link_rate_overrides(const struct link_rate *a, const struct link_rate *b) {
  return a->origin != b->origin ? a->origin < b->origin : a->mbits < b->mbits;
}

struct link_rate_text {
  char text[160];
};

// The rate, and where it came from.
struct link_rate_text link_rate_describe(const struct link_rate *rate);
