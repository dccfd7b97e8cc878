// Running a program's steps on real memory. A resolved step is one round of one step on one tile, with its links found
// and its blocks turned into bytes. It holds no address in the caller's buffers, so it serves any call of its plan.
// Threads: whoever drives the engine.
#pragma once
#include "engine/op.h"

// A shorter frame is copied sooner than a receipt for it comes back.
enum { LEAST_ZCOPY_BYTES = 8 << 10 };

struct engine;

// Neighbouring blocks that are also neighbours in every buffer and frame of the step.
struct piece {
  size_t bytes;
  size_t src_offset, dst_offset;  // in the buffers
  size_t in_offset, out_offset;   // in the frames
};

struct resolved_step {
  struct link **sources;  // in the order of reduction, with NULL for this rank's own blocks
  struct link *targets[MAX_TARGETS];
  struct piece *pieces;
  size_t in_bytes, out_bytes;  // of each frame
  struct link *from, *to;      // for a short step; either may be NULL
  struct piece piece;          // the same
  unsigned link_count;         // how many of `from` and `to` it has
  int source_count, target_count, piece_count;
  int raw;           // the source that is the caller's input, or -1
  uint8_t src, dst;  // enum buffer
  bool finishes;
  bool receives;
  bool is_plain_receive;   // the one frame that comes is what `dst` is to hold
  bool answers;            // the first target is a source too
  bool is_flat;            // the one piece fills the frames that go
  bool is_short;           // one piece by LL, from at most one pair of this host and to at most one
  bool src_is_like_frame;  // the pieces lie in `src` as they do in those frames

  // If this step ends a tile by reading a pair's slot, and the next tile begins by sending input to that pair, that
  // input. Otherwise it has no bytes.
  struct piece answer;
  bool answer_is_kept;  // in the output too
};

// Measures the tile at the cursor's offset, and goes to the first step.
void cursor_begin_tile(const struct plan *plan, struct cursor *cursor);

// Opens links as needed. The caller provides `sources` and `pieces`, each with room for one more than the ranks.
MUST_USE enum status step_resolve(struct link_table *links, const struct op *op, const struct cursor *cursor,
                                  struct resolved_step *resolved);

// Moves the cursor's resolved step on towards `end`. If it stops short, the cursor says what it waits for. Sets *moved
// if a step ran or part of a frame came.
MUST_USE enum status step_run(struct engine *engine, struct op *op, struct cursor *cursor,
                              const struct resolved_step *end, bool *moved);
