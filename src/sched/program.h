// What one rank does for one tile of a collective. A program names ranks and blocks, never bytes, pointers or
// transports, and is a pure function of its request.
// Threads: any. Programs are plain values.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/arithmetic.h"
#include "base/types.h"

enum {
  MAX_STAGES = 4,
  MAX_STEPS = 92,   // halving and doubling take four per bit of MAX_RANKS
  LINK_FRAMES = 2,  // every link holds at least this many frames, and no program may need more
  MAX_TARGETS = 2,  // that one step sends to
  NO_STAGE = -1,
};

enum buffer { BUFFER_NONE, BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_SCRATCH, BUFFERS };

// The ranks first, first + gap, and so on. As a destination, a broadcast FIFO is this rank's own and reaches the whole
// host.
struct peers {
  int32_t first, count, gap;
  uint8_t medium;   // enum medium
  bool whole_tile;  // the frame has room for every block, and the step fills or reads only its own
};

// Reduces the frames `from` peers with the blocks in `src`, and delivers the result to `dst` and `to` peers. Where
// `from` includes this rank, `src` takes that place in the reduce; otherwise it comes last. Whatever is read from the
// input gets PreMulSum's scaling.
struct step {
  struct peers from, to;
  uint8_t src, dst;       // enum buffer
  bool finishes;          // the result has every rank's contribution, for the first time
  int32_t block, blocks;  // a range that may wrap around
  // The step runs `rounds` times, moving its blocks by `block_stride` and its peers by `peer_stride` each time.
  int32_t rounds, block_stride, peer_stride;
};

// Steps that run in order. Stages advance independently, but start a tile only when the stage `after` has finished it.
struct stage {
  int first_step, steps;
  int after;
  int lane;                      // one direction of a link may serve only one stage
  int first_block, block_count;  // ranges of blocks wrap around within these
};

// What must be known to cut tiles. It is the same on every rank and for every root.
struct footprint {
  int blocks;             // in a tile; for a collective with a part per rank, block b lies in rank b's part
  int widest[MEDIA];      // the most blocks in one frame
  bool uses_scratch;      // only a program of one stage may
  bool pairs_are_remote;  // no pair link stays within a host
};

struct program {
  struct footprint footprint;
  int stage_count, step_count;
  struct stage stages[MAX_STAGES];
  struct step steps[MAX_STEPS];
};

// Numbered host by host, the ranks of host h are starts[h] up to starts[h + 1].
struct shape {
  int ranks, hosts;
  const int *starts;
};

struct request {
  enum collective collective;
  struct shape shape;
  int rank, root;
};

// The block `index` places into a step's range.
static inline int step_block(const struct stage *stage, const struct step *step, int round, int index) {
  int first = wrap(step->block - stage->first_block + round * step->block_stride, stage->block_count);
  return stage->first_block + wrap(first + index, stage->block_count);
}

static inline int step_peer(const struct step *step, const struct peers *peers, int index, int round) {
  return peers->first + index * peers->gap + round * step->peer_stride;
}

static inline int shape_host_size(const struct shape *shape, int host) {
  return shape->starts[host + 1] - shape->starts[host];
}

int shape_host_of(const struct shape *shape, int rank);
int shape_smallest_host(const struct shape *shape);
int shape_largest_host(const struct shape *shape);
