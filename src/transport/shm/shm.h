// The shared-memory transport. A link joins a pair of ranks, or is a broadcast FIFO: one writer, read by its whole
// host. Threads: as for any transport.
//
// Every frame starts with a header line. The protocols differ in where the payload goes and what shows it is there:
//   LL      40 bytes in the header, then a stamp in each 64 bytes. The reader fetches header and body at once.
//   LL128   a stamp in each 128 bytes.
//   SIMPLE  a plain slot, covered by the header's stamp, that reductions read and write directly.
// A pair's slots change owner: the reader keeps the slot that it has just read, which is in its cache now, and gives
// back one that is not. That halves the traffic between the two cores.
// A pair's reply buffers do the same for a header and its LL body. A side that holds one writes its next frame there,
// and otherwise uses its ring. They are used in the order in which they came, so the reader has two places to look. A
// SIMPLE frame may instead be a zero-copy send: its slot stays empty, and the reader takes the payload from the
// writer's heap. A writer does that only once every reader has told it that it has mapped that memory. Until then,
// frames are copied and offer the heap, so a reader that cannot reach it costs nothing but the copy.
//
// Ordering: stamps are released by the writer and acquired by the reader, so a stamp vouches for its payload. Receipts
// are released by the reader and acquired by the writer, so memory is fully read before it is written again.
#pragma once
#include "transport/shm/peer_mapping.h"
#include "transport/shm/rank_state.h"
#include "transport/shm/store_policy.h"
#include "transport/transport.h"

enum {
  INLINE_BYTES = 40,
  LL_LINE_BYTES = 64,
  LL128_LINE_BYTES = 128,
  STAMP_BYTES = 8,
  STAMPED_LINES = 64,
  LL_FRAME_BYTES = INLINE_BYTES + STAMPED_LINES * (LL_LINE_BYTES - STAMP_BYTES),
  LL128_FRAME_BYTES = STAMPED_LINES * (LL128_LINE_BYTES - STAMP_BYTES),
  LEAST_PAIR_FRAME_BYTES = 32 << 10,
  MOST_PAIR_FRAME_BYTES = 128 << 10,
  BCAST_FRAME_BYTES = 256 << 10,
  HEADERS = 16,
  STAMPED_BODIES = 8,
  SLOTS_PER_WRITER = 4,
  TAG_OF_LOW_SIDE = 0x40,
  TAG_OF_HIGH_SIDE = 0x80,
};

// Longer frames are faster, so a host with few ranks gets them, within the memory that a rank's pairs take among eight.
static inline size_t pair_frame_bytes(int host_ranks) {
  size_t bytes = MOST_PAIR_FRAME_BYTES, least = LEAST_PAIR_FRAME_BYTES;
  while (bytes > least && bytes * (size_t)(host_ranks - 1) > least * (8 - 1)) bytes /= 2;
  return bytes;
}

struct header {
  // The frame's stamp and slot, with the writer's latest receipt for frames going the other way.
  _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t word;
  struct signature signature;
  char payload[INLINE_BYTES];
};
_Static_assert(sizeof(struct header) == CACHE_LINE_BYTES, "shared between processes");

// What a reader tells a writer.
struct receipt {
  _Atomic uint64_t taken;   // as in a header's word
  _Atomic uint64_t mapped;  // the serial number of the writer's heap, and below it how many MiB of that
};

struct reply_buffer {
  _Alignas(2 * CACHE_LINE_BYTES) struct header header;
  char ll[STAMPED_LINES * LL_LINE_BYTES];
};

// One writer's part of a link. Each protocol has bodies of its own, so that old payload cannot pass for a stamp.
struct ring {
  struct header headers[HEADERS];
  _Alignas(2 * CACHE_LINE_BYTES) struct receipt receipt;  // of a pair's reader
  _Alignas(2 * CACHE_LINE_BYTES) char ll[STAMPED_BODIES][STAMPED_LINES * LL_LINE_BYTES];
  char ll128[STAMPED_BODIES][STAMPED_LINES * LL128_LINE_BYTES];
  struct reply_buffer reply_buffer;  // of a pair; at first this writer holds it
};

struct shm_link {
  struct link base;
  bool is_pair;
  const struct doorbell *doorbell;
  struct rank_state *peers;  // the other end; for a broadcast FIFO's writer, the whole host
  int readers, own_index;    // of `peers`; own_index is -1 unless the writer is among them
  size_t slot_bytes;

  struct ring *out;
  char *out_slots;
  const struct receipt *receipts;  // one per reader
  size_t receipt_stride;
  uint64_t sent, acknowledged, sent_by_ring;
  unsigned own_tag, peers_tag;             // set in every stamp, so that a side never takes its own for the other's
  struct reply_buffer *held[2], *away[2];  // oldest first, and then NULL
  uint64_t last_zcopy;                     // the value of `sent` after it
  struct zcopy_source offer;               // for the next frame, unless its serial number is 0
  uint64_t mapped_by_all;                  // as in a receipt
  struct store_policy slot_store_policy, zcopy_store_policy;
  int slowest_reader;  // the reader in the way, as an index of `peers`

  struct ring *in;
  char *in_slots;
  struct receipt *own_receipt;
  uint64_t taken, taken_by_ring;
  struct header *arrived;  // of the next frame, once that has come
  bool is_zcopy;           // the payload of the frame that has arrived
  struct peer_mapping peer_mapping;
  size_t lines_read;
  char *staging;  // owned; where stamped payload is put together

  // A pair's slots: the free ones, last read on top, and a bit for each that flips when it is given away.
  uint8_t free_slots[SLOTS_PER_WRITER], free_count, read_slot, given, seen_given;
  uint8_t warm_slots;  // a bit for each that this side has read since the peer last had it
};

static inline struct shm_link *shm_of(const struct link *link) { return (struct shm_link *)link; }

// Operations of the transport's table, which transport/link.h calls directly.
enum readiness shm_poll_send(struct link *base, const struct frame *frame);
bool shm_send(struct link *base, const struct frame *frame, const char *payload);
enum readiness shm_complete(struct link *base, bool *moved);
enum readiness shm_poll_receive(struct link *base, const struct frame *frame, char *destination, bool *moved);
void shm_release(struct link *base, const struct frame *frame);

// What transport/link.h offers beyond the table.
char *shm_slot(struct shm_link *link, bool answering);
bool shm_slot_is_warm(const struct shm_link *link);
bool shm_readers_reach(struct shm_link *link, const struct zcopy_source *source, size_t bytes);
void shm_send_zcopy(struct shm_link *link, const struct frame *frame, const struct zcopy_source *source);
bool shm_is_quiet(const struct shm_link *link);

// The same frames as above in fewer instructions, for a pair and LL. They give false or NULL if the link is not ready,
// and the operations above then say why.
bool shm_pair_has_room(struct shm_link *link, size_t bytes);
void shm_pair_send(struct shm_link *link, struct signature signature, const char *payload, size_t bytes);
const char *shm_pair_receive(struct shm_link *link, struct signature signature, char *destination, size_t bytes);
void shm_pair_release(struct shm_link *link);

// Quicker than a call to memcpy for a line's worth or less.
void shm_copy_short(char *to, const char *from, size_t bytes);
