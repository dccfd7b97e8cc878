// FIFOs of frames between this rank and any number of peers, over one endpoint and a fixed pool of slots.
//
// A frame is one message. All peers share the slots, of which there are three sizes; the tag is the size. A frame that
// finds no free slot waits in ordinary memory, and so does one that has arrived while most slots hold unread frames.
// So no FIFO can hold up another, and every send completes with no help from the receiver's program.
//
// A FIFO's window bounds what it has sent and its peer has not released. Each header carries a receipt for the other
// direction, and a header travels alone when half a window is owed or the peer has asked. Frames are numbered and
// receipts are totals, so messages may complete in any order.
// Threads: one at a time.
#pragma once
#include <stdatomic.h>

#include "transport/ofi/endpoint.h"

enum { OFI_SIZES = 3, OFI_SLOTS = 132, OFI_WINDOW_FRAMES = 64, OFI_WINDOW_BYTES = 4 * REMOTE_FRAME_BYTES };

struct ofi_header {
  struct signature signature;
  uint64_t job;  // keeps out messages for an earlier endpoint that had this address
  int32_t sender;
  uint8_t lane, has_frame, wants_receipt, reserved[5];
  uint32_t number;             // of the frame; the counts wrap
  uint32_t arrived, released;  // the receipt
};
_Static_assert(sizeof(struct ofi_header) == OFI_INJECTED_BYTES, "wire format");

// A header and a payload, in a slot or in memory of its own.
struct ofi_buffer {
  struct ofi_context2 context;  // the provider's, while it has the buffer
  struct ofi_buffer *next;
  struct ofi_header *header;  // the payload follows, at the start of a cache line
  size_t bytes;               // of the payload
  struct ofi_fifo *sender;    // while the provider is sending it
  int size;                   // which of the three
  enum { OFI_SEND_SLOT, OFI_RECEIVE_SLOT, OFI_ALLOCATED } kind;
};

struct ofi_peer {
  uint64_t address;
  int send_slots[OFI_SIZES];  // that hold frames for it
  bool has_connected;         // the provider has taken a message for it
  int64_t refused_ns;         // until then: for how long it has not,
  int64_t tried_ns;           // and when it was last asked to
  int error;                  // of the first send that failed
  int64_t error_ns;
  struct ofi_fifo *fifos[LANES];  // owned
};

// Both directions of one lane with one peer.
struct ofi_fifo {
  struct ofi_peer *peer;
  int rank, lane;  // the peer's
  bool is_listed;
  struct ofi_fifo *next;  // among those that have something to post

  struct ofi_buffer *reserved, *first_unposted, *last_unposted;
  int large_sends;  // that the provider is working on; it finishes the smallest size by itself
  uint32_t sent, posted, peer_arrived, peer_released;
  uint32_t sent_bytes[OFI_WINDOW_FRAMES];  // by number
  size_t window_bytes;
  uint32_t asked_at;  // `sent`, when it last wanted a receipt
  bool must_ask;

  struct ofi_buffer *frames[OFI_WINDOW_FRAMES];  // by number, those that have come and are not released
  uint32_t arrived, released;                    // the first counts up to any gap
  uint32_t owed_frames;
  size_t owed_bytes;
  uint32_t wanted_at;  // the peer wants a receipt once this many have arrived
  bool is_receipt_wanted;
};

struct ofi_messages {
  struct ofi_endpoint endpoint;
  int rank, ranks;
  uint64_t job;
  const atomic_bool *is_gone;       // borrowed; by rank
  struct fabric_contact *contacts;  // owned; by rank
  struct ofi_peer **peers;          // owned; by rank, from their first use
  struct ofi_buffer slots[OFI_SLOTS];
  struct ofi_buffer *free_slots[OFI_SIZES];  // for sending
  struct ofi_buffer *unposted_receives;
  int held_slots[OFI_SIZES];  // by unread frames
  struct ofi_fifo *listed;
  bool has_news;      // a message has come or gone since the user of this module cleared it
  int receive_error;  // of a receive that failed; its sender is unknown
  int64_t receive_error_ns;
  struct error failure;  // the first that leaves no FIFO usable
};

// On failure, they must still be closed. `out` is zeroed.
MUST_USE enum status ofi_messages_open(const struct fabric_setup *setup, const struct link_table *table,
                                       struct ofi_messages *out, struct fabric_contact *contact);
void ofi_messages_close(struct ofi_messages *messages);

MUST_USE static inline enum status ofi_messages_check(const struct ofi_messages *messages) {
  return messages->failure.status == STATUS_OK ? STATUS_OK : error_restore(&messages->failure);
}

// Takes in what has completed, and posts what has had to wait. The provider moves nothing between these calls.
void ofi_messages_progress(struct ofi_messages *messages);

// Whether the provider has refused something for now. No event says when to try again.
bool ofi_messages_must_retry(const struct ofi_messages *messages);

// Finds or makes it. NULL after a failure.
struct ofi_fifo *ofi_fifo_get(struct ofi_messages *messages, int rank, int lane);

static inline bool ofi_fifo_has_room(const struct ofi_fifo *fifo, size_t bytes) {
  return fifo->sent - fifo->peer_released < OFI_WINDOW_FRAMES && fifo->window_bytes + bytes <= OFI_WINDOW_BYTES;
}

static inline char *ofi_buffer_payload(const struct ofi_buffer *buffer) { return (char *)(buffer->header + 1); }

// Where to write the next frame's payload, so that sending need not copy it. NULL after a failure.
char *ofi_fifo_reserve(struct ofi_messages *messages, struct ofi_fifo *fifo, size_t bytes);
void ofi_fifo_send(struct ofi_messages *messages, struct ofi_fifo *fifo, const struct frame *frame,
                   const char *payload);

// NULL until it has arrived. It stays in place until it is released.
static inline struct ofi_buffer *ofi_fifo_next(const struct ofi_fifo *fifo) {
  return fifo->frames[fifo->released % OFI_WINDOW_FRAMES];
}
void ofi_fifo_release(struct ofi_messages *messages, struct ofi_fifo *fifo);

// Whether the peer is known to have all that was sent. If not, it is asked.
bool ofi_fifo_confirm(struct ofi_messages *messages, struct ofi_fifo *fifo);
