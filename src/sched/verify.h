// Proves that the programs of all ranks together compute their collective, and cannot deadlock.
//
// It runs one tile on symbolic values, over links that hold LINK_FRAMES frames. One interleaving settles them all:
// links are FIFOs read in a fixed order, and a step that can run stays able to. One tile settles any number, and any
// sequence of calls, because it must leave every link empty. Sets of contributions are exact up to 192 ranks, and
// 64-bit fingerprints above.
// Threads: any.
#pragma once
#include <stddef.h>

#include "base/status.h"
#include "sched/program.h"

enum { ZCOPY_PROOF_RANKS = 64 };

// What else the proof found. Counts are the most that any one rank needs, for one channel.
struct schedule_needs {
  size_t steps;         // per tile
  size_t remote_links;  // each is a socket
  size_t local_links, bcast_fifos;
  bool reduces_in_rank_order;  // on all ranks

  // Out of place and in place: whether every block that is sent is overwritten only after a chain of frames from each
  // of its readers, in any interleaving. It is worked out up to ZCOPY_PROOF_RANKS, and is false above.
  bool zcopy_is_safe[2];
};

// `programs` has one entry per rank. The failure's message says what is wrong and where. `out` may be NULL.
MUST_USE enum status verify_programs(enum collective collective, const struct shape *shape, int root,
                                     const struct program *programs, struct schedule_needs *out);
