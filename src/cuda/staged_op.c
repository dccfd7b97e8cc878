#include "cuda/staged_op.h"

// A copy costs microseconds however short it is, while long ones delay the start and the end of the pipeline.
enum { LEAST_GOOD_SLOT_BYTES = 256 << 10, SEGMENTS_WANTED = 8, DEPTH_WANTED = 4 };

static uint32_t segment_at(const struct staged_op *staged, size_t offset) {
  return (uint32_t)(offset / staged->share_bytes * staged->segments_per_share +
                    offset % staged->share_bytes / staged->segment_bytes);
}

size_t staged_op_segment_offset(const struct staged_op *staged, uint32_t segment) {
  if (segment == staged->segments) return staged->bytes;
  return segment / staged->segments_per_share * staged->share_bytes +
         segment % staged->segments_per_share * staged->segment_bytes;
}

static size_t slot_bytes(const struct staged_op *staged, size_t segment_bytes) {
  return round_up((size_t)staged->parts * segment_bytes, CACHE_LINE_BYTES);
}

char *staged_op_address(const struct staged_op *staged, const struct staged_buffer *buffer, uint32_t segment) {
  char *slot = staged->slots + segment % staged->depth * slot_bytes(staged, staged->segment_bytes);
  return staged->parts > 1 && !buffer->has_all ? slot + (size_t)staged->rank * staged->segment_bytes : slot;
}

bool staged_op_is_filled(const struct staged_op *staged, uint32_t segment) {
  return (int32_t)(atomic_load_explicit(&staged->counters->filled, memory_order_acquire) - staged->number - segment) >
         0;
}

bool staged_op_awaits_stream(const struct staged_op *staged) {
  uint32_t processed = atomic_load_explicit(&staged->counters->processed, memory_order_relaxed) - staged->number;
  return !staged_op_is_filled(staged, (uint32_t)min_size((size_t)processed + staged->depth, staged->segments) - 1);
}

static void point_at_slot(const struct staged_op *staged, uint32_t segment, struct op *op, enum buffer which) {
  const struct staged_buffer *buffer = which == BUFFER_INPUT ? &staged->input : &staged->output;
  if (buffer->start == NULL) return;
  uintptr_t origin = (uintptr_t)staged_op_address(staged, buffer, segment) - staged_op_segment_offset(staged, segment);
  op->buffers[which] = (char *)origin;  // NOLINT(performance-no-int-to-ptr)
  op->pitches[which] = buffer->has_all ? staged->segment_bytes : 0;
}

static bool show_tile(const struct tile_source *tile_source, struct op *op, size_t offset) {
  const struct staged_op *staged = (const struct staged_op *)tile_source;
  uint32_t segment = segment_at(staged, offset);
  if (!staged_op_is_filled(staged, segment)) return false;
  point_at_slot(staged, segment, op, BUFFER_INPUT);
  point_at_slot(staged, segment, op, BUFFER_OUTPUT);
  op->is_nontemporal = false;  // the counters would not order such stores
  return true;
}

static struct staged_buffer describe_buffer(const void *start, enum memory_kind kind, enum extent extent) {
  bool is_staged = memory_needs_staging(kind);
  return (struct staged_buffer){is_staged ? (char *)start : NULL, is_staged && extent_is_all(extent)};
}

void staged_op_describe(struct staged_op *out, const struct call *call, const struct placement *placement, int rank,
                        int ranks) {
  const struct plan *plan = call->plan;
  const struct collective_traits *traits = &collective_traits[plan->collective];
  *out = (struct staged_op){
      .tile_source = {show_tile},
      .input = describe_buffer(call->input, placement->input, traits->input),
      .output = describe_buffer(call->output, placement->output, traits->output),
      .rank = rank,
      .bytes = plan->bytes,
      .tile_bytes = plan->chunk_bytes * (plan->has_parts ? 1 : (size_t)plan->footprint.blocks),
      .share_bytes = plan->share_bytes,
  };
  bool is_staged = out->input.start != NULL || out->output.start != NULL;
  out->parts = out->input.has_all || out->output.has_all ? ranks : is_staged;
}

size_t staged_op_least_room(const struct staged_op *staged) {
  return slot_bytes(staged, min_size(staged->tile_bytes, staged->bytes));
}

static size_t choose_segment_bytes(const struct staged_op *staged, size_t room_bytes) {
  if (staged->parts == 0) return staged->bytes;
  size_t parts = (size_t)staged->parts;
  size_t wanted = max_size(staged->bytes / SEGMENTS_WANTED, LEAST_GOOD_SLOT_BYTES / parts);
  size_t most = min_size(wanted, (room_bytes / DEPTH_WANTED & ~(size_t)(CACHE_LINE_BYTES - 1)) / parts);
  if (most >= staged->bytes) return staged->bytes;
  return min_size(max_size(most / staged->tile_bytes, 1) * staged->tile_bytes, staged->bytes);
}

static void cut(struct staged_op *staged, size_t room_bytes) {
  staged->segment_bytes = choose_segment_bytes(staged, room_bytes);
  if (staged->segment_bytes == staged->bytes) staged->share_bytes = staged->bytes;
  staged->segments_per_share = (uint32_t)divide_up(staged->share_bytes, staged->segment_bytes);
  staged->segments = segment_at(staged, staged->bytes - 1) + 1;
  staged->depth = staged->parts == 0
                      ? 1
                      : (uint32_t)min_size(room_bytes / slot_bytes(staged, staged->segment_bytes), staged->segments);
}

size_t staged_op_whole_room(const struct staged_op *staged) {
  struct staged_op trial = *staged;
  cut(&trial, SIZE_MAX);
  return trial.segments * slot_bytes(&trial, trial.segment_bytes);
}

void staged_op_plan(struct staged_op *staged, char *room, size_t room_bytes, struct counters *counters) {
  cut(staged, room_bytes);
  staged->slots = room;
  staged->counters = counters;
  staged->number = counters->issued;
  counters->issued += staged->segments;
}

void staged_op_plan_whole(struct staged_op *staged, char *room, struct counters *counters) {
  staged_op_plan(staged, room, SIZE_MAX, counters);
}

static void pass_on(const struct staged_op *staged, uint32_t segments) {
  if (atomic_load_explicit(&staged->counters->processed, memory_order_relaxed) != staged->number + segments)
    atomic_store_explicit(&staged->counters->processed, staged->number + segments, memory_order_release);
}

// The last segment is left to staged_op_release, so that a program whose stream is idle finds the call recorded.
void staged_op_pass_on_finished(const struct staged_op *staged, const struct op *op) {
  size_t offset = staged->bytes - 1;
  for (const struct cursor *cursor = op->cursors; cursor < op->cursors + op->cursor_count; cursor++) {
    if (cursor->step != NULL) offset = min_size(offset, cursor->offset);
  }
  pass_on(staged, segment_at(staged, offset));
}

void staged_op_release(const struct staged_op *staged) { pass_on(staged, staged->segments); }
