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
  MAX_STEPS = 112,  // halving and doubling take four per bit of MAX_RANKS, and a few more for each level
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
  // Unless this is 0, the frame has so many blocks, all of one size, and the step reads the one at `picked`.
  int32_t frame_blocks, picked;
};

struct range {
  int32_t first, count;
};

// The groups that ranks form, from the smallest: they share a last-level cache, a NUMA node, or a host. A group of the
// first two levels is a domain.
enum level { LEVEL_CACHE, LEVEL_NUMA, LEVEL_HOST, LEVELS };

// Reduces the frames `from` peers with the blocks in `src`, and delivers the result to `dst` and `to` peers. Where
// `from` includes this rank, `src` takes that place in the reduce; otherwise it comes last. Whatever is read from the
// input gets PreMulSum's scaling.
struct step {
  struct peers from, to;
  uint8_t src, dst;       // enum buffer
  bool finishes;          // the result has every rank's contribution, for the first time
  int32_t block, blocks;  // these may wrap around,
  struct range within;    // at the ends of this range of blocks
  // The step runs `rounds` times, moving its blocks by `block_stride` and its peers by `peer_stride` each time.
  int32_t rounds, block_stride, peer_stride;
};

// Steps that run in order. Stages advance independently, but start a tile only when the stage `after` has finished it.
struct stage {
  int first_step, steps;
  int after;
  int lane;  // one direction of a link may serve only one stage
};

// What must be known to cut tiles. It is the same on every rank and for every root.
struct footprint {
  int blocks;             // in a tile; for a collective with a part per rank, each lies in the part of footprint_owner
  int widest[MEDIA];      // the most blocks in one frame
  bool uses_scratch;      // only a program of one stage may
  bool pairs_are_remote;  // no pair link stays within a host
  // Unless the first is 0, the sizes of nested teams from the innermost, each of which divides its blocks among its
  // members. The rest are 0.
  int team_sizes[LEVELS + 1];
};

static inline int footprint_owner(const struct footprint *footprint, int block) {
  int owner = 0, gap = 1, share = footprint->blocks;
  for (int i = 0; i <= LEVELS && footprint->team_sizes[i] != 0; gap *= footprint->team_sizes[i++]) {
    share /= footprint->team_sizes[i];
    owner += block / share * gap;
    block %= share;
  }
  return owner + block;
}

struct program {
  struct footprint footprint;
  int stage_count, step_count;
  struct stage stages[MAX_STAGES];
  struct step steps[MAX_STEPS];
};

// Names a rank's domains within its host.
struct domains {
  int32_t ids[LEVEL_HOST];
};

// Numbered host by host, the ranks of host h are starts[h] up to starts[h + 1]. A domain's ranks are neighbours too.
struct shape {
  int ranks, hosts;
  const int *starts;
  const struct domains *domains;  // by rank; NULL if each host is one domain
};

struct request {
  enum collective collective;
  struct shape shape;
  int rank, root;
};

// The block `index` places into a step's range.
static inline int step_block(const struct step *step, int round, int index) {
  int first = wrap(step->block - step->within.first + round * step->block_stride, step->within.count);
  return step->within.first + wrap(first + index, step->within.count);
}

// How many blocks each frame from or to the peers has room for.
static inline int step_frame_blocks(const struct step *step, const struct peers *peers, int tile_blocks) {
  return peers->whole_tile ? tile_blocks : max_int(step->blocks, peers->frame_blocks);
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

// The ranks of this one's group at a level, itself included.
struct range shape_group_of(const struct shape *shape, enum level level, int rank);

// Fills in a footprint's `team_sizes` from the levels at which all groups have one size, and returns their number.
int shape_nest_teams(const struct shape *shape, int sizes[LEVELS + 1]);
