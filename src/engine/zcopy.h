// Frames that peers read straight from the caller's buffers. The sender decides frame by frame, so no other rank needs
// to know where its buffers lie.
#pragma once
#include "engine/op.h"
#include "transport/link.h"

// A shorter frame is copied sooner than a receipt for it comes back.
enum { LEAST_ZCOPY_BYTES = 8 << 10 };

void zcopy_examine_buffers(struct op *op, int ranks);

// Sets `may_zcopy`, once the op has its buffers.
static inline void zcopy_prepare(struct op *op, int ranks) {
  if (op->plan.bytes >= LEAST_ZCOPY_BYTES) zcopy_examine_buffers(op, ranks);
}

// Sends the frame that lies at `payload` in one of the op's buffers. Returns the framing.
unsigned zcopy_send(struct op *op, enum buffer buffer, const char *payload, struct link *link,
                    const struct frame *frame);

// After the op's last step. While zero-copy sends are out, its first cursor tells what it waits for.
bool zcopy_is_over(struct op *op);
