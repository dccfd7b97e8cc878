#include "cuda/ferry.h"

// A copy costs microseconds however short it is, while long ones delay the start and the end of the pipeline.
enum { LEAST_GOOD_SLOT_BYTES = 256 << 10, SEGMENTS_WANTED = 8, DEPTH_WANTED = 4 };

static uint32_t segment_at(const struct ferry *ferry, size_t offset) {
  return (uint32_t)(offset / ferry->share_bytes * ferry->segments_per_share +
                    offset % ferry->share_bytes / ferry->segment_bytes);
}

size_t ferry_segment_offset(const struct ferry *ferry, uint32_t segment) {
  if (segment == ferry->segments) return ferry->bytes;
  return segment / ferry->segments_per_share * ferry->share_bytes +
         segment % ferry->segments_per_share * ferry->segment_bytes;
}

static size_t slot_bytes(const struct ferry *ferry, size_t segment_bytes) {
  return round_up((size_t)ferry->parts * segment_bytes, CACHE_LINE_BYTES);
}

char *ferry_staged(const struct ferry *ferry, const struct ferry_buffer *buffer, uint32_t segment) {
  char *slot = ferry->slots + segment % ferry->depth * slot_bytes(ferry, ferry->segment_bytes);
  return ferry->parts > 1 && !buffer->has_all ? slot + (size_t)ferry->rank * ferry->segment_bytes : slot;
}

bool ferry_is_filled(const struct ferry *ferry, uint32_t segment) {
  return (int32_t)(atomic_load_explicit(&ferry->counters->filled, memory_order_acquire) - ferry->number - segment) > 0;
}

bool ferry_awaits_stream(const struct ferry *ferry) {
  uint32_t processed = atomic_load_explicit(&ferry->counters->processed, memory_order_relaxed) - ferry->number;
  return !ferry_is_filled(ferry, (uint32_t)min_size((size_t)processed + ferry->depth, ferry->segments) - 1);
}

static void point_at_slot(const struct ferry *ferry, uint32_t segment, struct op *op, enum buffer which) {
  const struct ferry_buffer *buffer = which == BUFFER_INPUT ? &ferry->input : &ferry->output;
  if (buffer->start == NULL) return;
  uintptr_t origin = (uintptr_t)ferry_staged(ferry, buffer, segment) - ferry_segment_offset(ferry, segment);
  op->buffers[which] = (char *)origin;  // NOLINT(performance-no-int-to-ptr)
  op->pitches[which] = buffer->has_all ? ferry->segment_bytes : 0;
}

static bool show_tile(const struct window *window, struct op *op, size_t offset) {
  const struct ferry *ferry = (const struct ferry *)window;
  uint32_t segment = segment_at(ferry, offset);
  if (!ferry_is_filled(ferry, segment)) return false;
  point_at_slot(ferry, segment, op, BUFFER_INPUT);
  point_at_slot(ferry, segment, op, BUFFER_OUTPUT);
  // A counter would not order such stores. Only the last one comes after the fence that ends the op.
  if (ferry->output.start != NULL) op->streaming = false;
  return true;
}

static struct ferry_buffer describe_buffer(const void *start, enum memory_kind kind, enum extent extent) {
  bool is_staged = memory_needs_staging(kind);
  return (struct ferry_buffer){is_staged ? (char *)start : NULL, is_staged && extent_is_all(extent)};
}

void ferry_describe(struct ferry *out, const struct op *op, const struct placement *placement, int rank, int ranks,
                    int blocks) {
  const struct collective_traits *traits = &collective_traits[op->collective];
  *out = (struct ferry){
      .window = {show_tile},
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

size_t ferry_least_room(const struct ferry *ferry) {
  return slot_bytes(ferry, min_size(ferry->tile_bytes, ferry->bytes));
}

static size_t choose_segment_bytes(const struct ferry *ferry, size_t room_bytes) {
  if (ferry->parts == 0) return ferry->bytes;
  size_t parts = (size_t)ferry->parts;
  size_t wanted = max_size(ferry->bytes / SEGMENTS_WANTED, LEAST_GOOD_SLOT_BYTES / parts);
  size_t most = min_size(wanted, (room_bytes / DEPTH_WANTED & ~(size_t)(CACHE_LINE_BYTES - 1)) / parts);
  if (most >= ferry->bytes) return ferry->bytes;
  return min_size(max_size(most / ferry->tile_bytes, 1) * ferry->tile_bytes, ferry->bytes);
}

void ferry_plan(struct ferry *ferry, char *room, size_t room_bytes, struct counters *counters) {
  ferry->segment_bytes = choose_segment_bytes(ferry, room_bytes);
  if (ferry->segment_bytes == ferry->bytes) ferry->share_bytes = ferry->bytes;
  ferry->segments_per_share = (uint32_t)divide_up(ferry->share_bytes, ferry->segment_bytes);
  ferry->segments = segment_at(ferry, ferry->bytes - 1) + 1;
  ferry->depth =
      ferry->parts == 0 ? 1 : (uint32_t)min_size(room_bytes / slot_bytes(ferry, ferry->segment_bytes), ferry->segments);
  ferry->slots = room;
  ferry->counters = counters;
  ferry->number = counters->issued;
  counters->issued += ferry->segments;
}

static void pass_on(const struct ferry *ferry, uint32_t segments) {
  if (atomic_load_explicit(&ferry->counters->processed, memory_order_relaxed) != ferry->number + segments)
    atomic_store_explicit(&ferry->counters->processed, ferry->number + segments, memory_order_release);
}

// The last segment is left to ferry_release, so that a program whose stream is idle finds the call recorded.
void ferry_pass_on_finished(const struct ferry *ferry, const struct op *op) {
  size_t offset = ferry->bytes - 1;
  for (const struct cursor *cursor = op->cursors; cursor < op->cursors + op->cursor_count; cursor++) {
    if (cursor->step != NULL) offset = min_size(offset, cursor->offset);
  }
  pass_on(ferry, segment_at(ferry, offset));
}

void ferry_release(const struct ferry *ferry) { pass_on(ferry, ferry->segments); }
