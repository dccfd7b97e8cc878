// One call's passage through staging, as the progress thread sees it. The call's count is cut into segments of whole
// tiles, which take turns in a few slots. The engine works on a segment in place, so its frames are those of a rank
// that has no GPU. Pinned and pageable buffers are used where they lie, but they too wait for the stream. Threads:
// constant once planned, except for the counters.
#pragma once
#include "cuda/memory.h"
#include "cuda/staging_pool.h"
#include "engine/op.h"

struct staged_buffer {
  char *start;   // the caller's; NULL if it is not staged
  bool has_all;  // a part for each rank
};

struct staged_op {
  struct tile_source tile_source;  // first, so that it leads to its staged op
  struct staged_buffer input, output;
  int rank, parts;  // a slot has this many
  size_t bytes, tile_bytes;

  size_t share_bytes, segment_bytes;  // no segment crosses the end of a channel's share
  uint32_t segments_per_share, segments, depth;
  char *slots;
  struct counters *counters;  // NULL if the call has nothing to do with CUDA
  uint32_t number;            // of the segment before its first
};

void staged_op_describe(struct staged_op *out, const struct call *call, const struct placement *placement, int rank,
                        int ranks);

// The least staging with which it can run.
size_t staged_op_least_room(const struct staged_op *staged);

// The staging in which all its segments have a slot at once.
size_t staged_op_whole_room(const struct staged_op *staged);

// Cuts it into segments, and numbers them.
void staged_op_plan(struct staged_op *staged, char *room, size_t room_bytes, struct counters *counters);

// The same, in the room that staged_op_whole_room has given.
void staged_op_plan_whole(struct staged_op *staged, char *room, struct counters *counters);

// Within the call's count. For `segments`, that is its end.
size_t staged_op_segment_offset(const struct staged_op *staged, uint32_t segment);

// Where the buffer's first part lies while the segment is staged. The parts are `segment_bytes` apart.
char *staged_op_address(const struct staged_op *staged, const struct staged_buffer *buffer, uint32_t segment);

// For the progress thread:
bool staged_op_is_filled(const struct staged_op *staged, uint32_t segment);
bool staged_op_awaits_stream(const struct staged_op *staged);  // a slot is free, and the stream has yet to fill it
void staged_op_pass_on_finished(const struct staged_op *staged, const struct op *op);

// Lets the stream go on past the call, after which nothing may use the staging pool for it.
void staged_op_release(const struct staged_op *staged);
