#include "cuda/staged_op.h"

// A copy costs microseconds however short it is, while long ones delay the start and the end of the pipeline.
enum { LEAST_GOOD_SLOT_BYTES = 256 << 10, SEGMENTS_WANTED = 8, DEPTH_WANTED = 4 };

static uint32_t segment_at(const struct staged_op *staged_op, size_t offset) {
  return (uint32_t)(offset / staged_op->share_bytes * staged_op->segments_per_share +
                    offset % staged_op->share_bytes / staged_op->segment_bytes);
}

size_t staged_op_segment_offset(const struct staged_op *staged_op, uint32_t segment) {
  if (segment == staged_op->segments) return staged_op->bytes;
  return segment / staged_op->segments_per_share * staged_op->share_bytes +
         segment % staged_op->segments_per_share * staged_op->segment_bytes;
}

static size_t slot_bytes(const struct staged_op *staged_op, size_t segment_bytes) {
  return round_up((size_t)staged_op->parts * segment_bytes, CACHE_LINE_BYTES);
}

char *staged_op_address(const struct staged_op *staged_op, const struct staged_buffer *buffer, uint32_t segment) {
  char *slot = staged_op->slots + segment % staged_op->depth * slot_bytes(staged_op, staged_op->segment_bytes);
  return staged_op->parts > 1 && !buffer->has_all ? slot + (size_t)staged_op->rank * staged_op->segment_bytes : slot;
}

bool staged_op_is_filled(const struct staged_op *staged_op, uint32_t segment) {
  return (int32_t)(atomic_load_explicit(&staged_op->counters->filled, memory_order_acquire) - staged_op->number -
                   segment) > 0;
}

bool staged_op_awaits_stream(const struct staged_op *staged_op) {
  uint32_t processed = atomic_load_explicit(&staged_op->counters->processed, memory_order_relaxed) - staged_op->number;
  return !staged_op_is_filled(staged_op,
                              (uint32_t)min_size((size_t)processed + staged_op->depth, staged_op->segments) - 1);
}

static void point_at_slot(const struct staged_op *staged_op, uint32_t segment, struct op *op, enum buffer which) {
  const struct staged_buffer *buffer = which == BUFFER_INPUT ? &staged_op->input : &staged_op->output;
  if (buffer->start == NULL) return;
  uintptr_t origin =
      (uintptr_t)staged_op_address(staged_op, buffer, segment) - staged_op_segment_offset(staged_op, segment);
  op->buffers[which] = (char *)origin;  // NOLINT(performance-no-int-to-ptr)
  op->pitches[which] = buffer->has_all ? staged_op->segment_bytes : 0;
}

static bool show_tile(const struct tile_source *tile_source, struct op *op, size_t offset) {
  const struct staged_op *staged_op = (const struct staged_op *)tile_source;
  uint32_t segment = segment_at(staged_op, offset);
  if (!staged_op_is_filled(staged_op, segment)) return false;
  point_at_slot(staged_op, segment, op, BUFFER_INPUT);
  point_at_slot(staged_op, segment, op, BUFFER_OUTPUT);
  // A counter would not order such stores. Only the last one comes after the fence that ends the op.
  if (staged_op->output.start != NULL) op->streaming = false;
  return true;
}

static struct staged_buffer describe_buffer(const void *start, enum memory_kind kind, enum extent extent) {
  bool is_staged = memory_needs_staging(kind);
  return (struct staged_buffer){is_staged ? (char *)start : NULL, is_staged && extent_is_all(extent)};
}

void staged_op_describe(struct staged_op *out, const struct op *op, const struct placement *placement, int rank,
                        int ranks, int blocks) {
  const struct collective_traits *traits = &collective_traits[op->collective];
  *out = (struct staged_op){
      .tile_source = {show_tile},
      .input = describe_buffer(op->input, placement->input, traits->input),
      .output = describe_buffer(op->output, placement->output, traits->output),
      .rank = rank,
      .bytes = op->plan.bytes,
      .tile_bytes = op->plan.chunk_bytes * (collective_has_parts(op->collective) ? 1 : (size_t)max_int(blocks, 1)),
      .share_bytes = op->plan.share_bytes,
  };
  bool is_staged = out->input.start != NULL || out->output.start != NULL;
  out->parts = out->input.has_all || out->output.has_all ? ranks : is_staged;
}

size_t staged_op_least_room(const struct staged_op *staged_op) {
  return slot_bytes(staged_op, min_size(staged_op->tile_bytes, staged_op->bytes));
}

static size_t choose_segment_bytes(const struct staged_op *staged_op, size_t room_bytes) {
  if (staged_op->parts == 0) return staged_op->bytes;
  size_t parts = (size_t)staged_op->parts;
  size_t wanted = max_size(staged_op->bytes / SEGMENTS_WANTED, LEAST_GOOD_SLOT_BYTES / parts);
  size_t most = min_size(wanted, (room_bytes / DEPTH_WANTED & ~(size_t)(CACHE_LINE_BYTES - 1)) / parts);
  if (most >= staged_op->bytes) return staged_op->bytes;
  return min_size(max_size(most / staged_op->tile_bytes, 1) * staged_op->tile_bytes, staged_op->bytes);
}

void staged_op_plan(struct staged_op *staged_op, char *room, size_t room_bytes, struct counters *counters) {
  staged_op->segment_bytes = choose_segment_bytes(staged_op, room_bytes);
  if (staged_op->segment_bytes == staged_op->bytes) staged_op->share_bytes = staged_op->bytes;
  staged_op->segments_per_share = (uint32_t)divide_up(staged_op->share_bytes, staged_op->segment_bytes);
  staged_op->segments = segment_at(staged_op, staged_op->bytes - 1) + 1;
  staged_op->depth =
      staged_op->parts == 0
          ? 1
          : (uint32_t)min_size(room_bytes / slot_bytes(staged_op, staged_op->segment_bytes), staged_op->segments);
  staged_op->slots = room;
  staged_op->counters = counters;
  staged_op->number = counters->issued;
  counters->issued += staged_op->segments;
}

static void pass_on(const struct staged_op *staged_op, uint32_t segments) {
  if (atomic_load_explicit(&staged_op->counters->processed, memory_order_relaxed) != staged_op->number + segments)
    atomic_store_explicit(&staged_op->counters->processed, staged_op->number + segments, memory_order_release);
}

// The last segment is left to staged_op_release, so that a program whose stream is idle finds the call recorded.
void staged_op_pass_on_finished(const struct staged_op *staged_op, const struct op *op) {
  size_t offset = staged_op->bytes - 1;
  for (const struct cursor *cursor = op->cursors; cursor < op->cursors + op->cursor_count; cursor++) {
    if (cursor->step != NULL) offset = min_size(offset, cursor->offset);
  }
  pass_on(staged_op, segment_at(staged_op, offset));
}

void staged_op_release(const struct staged_op *staged_op) { pass_on(staged_op, staged_op->segments); }
