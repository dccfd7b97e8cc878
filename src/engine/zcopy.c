#include "engine/zcopy.h"

void zcopy_examine_buffers(struct op *op, int ranks) {
  // A send that fits the link does not wait for its receiver, and programs rely on that.
  bool must_not_wait =
      op->collective == COLLECTIVE_SEND && op->plan.bytes <= (size_t)SLOTS_PER_WRITER * LEAST_PAIR_FRAME_BYTES;
  if (ranks == 1 || must_not_wait || op->plan.protocol != PROTOCOL_SIMPLE || op->tile_source != NULL ||
      !schedule_keeps_what_it_sends(op->plan.schedule, op->collective, op->input == op->output))
    return;
  op->zcopy_sources[BUFFER_NONE] = op->zcopy_sources[BUFFER_SCRATCH] = (struct zcopy_source){0};
  op->zcopy_sources[BUFFER_INPUT] = heap_locate(op->input);
  op->zcopy_sources[BUFFER_OUTPUT] = heap_locate(op->output);
  op->may_zcopy = op->zcopy_sources[BUFFER_INPUT].inode != 0 || op->zcopy_sources[BUFFER_OUTPUT].inode != 0;
}

unsigned zcopy_send(struct op *op, enum buffer buffer, const char *payload, struct link *link,
                    const struct frame *frame) {
  struct zcopy_source zcopy_source = op->zcopy_sources[buffer];
  zcopy_source.offset += (size_t)(payload - op->buffers[buffer]);
  if (!link->has_zcopy_sends) {
    link->has_zcopy_sends = true;
    link->next_with_zcopy = op->zcopy_links;
    op->zcopy_links = link;
  }
  return link_send_zcopy(link, frame, &zcopy_source);
}

bool zcopy_is_over(struct op *op) {
  struct cursor *cursor = op->cursors;
  for (struct link *link; (link = op->zcopy_links) != NULL; op->zcopy_links = link->next_with_zcopy) {
    enum readiness readiness = link_poll_zcopy(link);
    if (cursor_is_blocked(cursor, link, readiness, true)) return false;
    link->has_zcopy_sends = false;
  }
  cursor->blocker = NULL;
  return true;
}
