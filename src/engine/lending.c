#include "engine/lending.h"

void lending_examine_buffers(struct op *op, int ranks) {
  // A send that fits the link does not wait for its receiver, and programs rely on that.
  bool must_not_wait =
      op->collective == COLLECTIVE_SEND && op->plan.bytes <= (size_t)SLOTS_PER_WRITER * LEAST_PAIR_FRAME_BYTES;
  if (ranks == 1 || must_not_wait || op->plan.protocol != PROTOCOL_SIMPLE || op->window != NULL ||
      !schedule_keeps_what_it_sends(op->plan.schedule, op->collective, op->input == op->output))
    return;
  op->loans[BUFFER_NONE] = op->loans[BUFFER_SCRATCH] = (struct loan){0};
  op->loans[BUFFER_INPUT] = heap_locate(op->input);
  op->loans[BUFFER_OUTPUT] = heap_locate(op->output);
  op->may_lend = op->loans[BUFFER_INPUT].inode != 0 || op->loans[BUFFER_OUTPUT].inode != 0;
}

unsigned lending_send(struct op *op, enum buffer buffer, const char *payload, struct link *link,
                      const struct frame *frame) {
  struct loan loan = op->loans[buffer];
  loan.offset += (size_t)(payload - op->buffers[buffer]);
  if (!link->is_lending) {
    link->is_lending = true;
    link->next_lending = op->lending;
    op->lending = link;
  }
  return link_lend(link, frame, &loan);
}

bool lending_is_over(struct op *op) {
  struct cursor *cursor = op->cursors;
  for (struct link *link; (link = op->lending) != NULL; op->lending = link->next_lending) {
    enum readiness readiness = link_poll_loans(link);
    if (cursor_is_blocked(cursor, link, readiness, true)) return false;
    link->is_lending = false;
  }
  cursor->blocker = NULL;
  return true;
}
