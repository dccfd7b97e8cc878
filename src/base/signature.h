// Everything about a call on which the ranks must agree, packed into two words that travel with each frame.
// sched/call_fields.h packs and unpacks it.
// Threads: any.
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct signature {
  uint64_t what, how;
};

static inline bool signature_equal(struct signature a, struct signature b) {
  return a.what == b.what && a.how == b.how;
}
