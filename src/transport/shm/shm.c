#include "transport/shm/shm.h"

#include <stdlib.h>
#include <string.h>

#include "transport/shm/host.h"

// A header's word, from the lowest bits up. A receipt is its upper two fields.
enum { STAMP_MASK = 0xff, SLOT_SHIFT = 8, SLOT_MASK = 0x7, IS_ZCOPY = 1 << 11, GIVEN_SHIFT = 12, TAKEN_SHIFT = 20 };
_Static_assert(2 * SLOTS_PER_WRITER <= 8 && HEADERS < (int)STAMP_MASK, "slots fit `given`, and no lap repeats a stamp");

static uint64_t own_receipt(const struct shm_link *link) {
  return link->taken << TAKEN_SHIFT | (uint64_t)link->given << GIVEN_SHIFT;
}

// How many more frames a receipt covers than are acknowledged. An outdated one gives a huge number.
static uint64_t receipt_gain(const struct shm_link *link, uint64_t receipt) {
  return ((receipt >> TAKEN_SHIFT) - link->acknowledged) & (UINT64_MAX >> TAKEN_SHIFT);
}

static void accept_receipt(struct shm_link *link, uint64_t receipt) {
  uint64_t gain = receipt_gain(link, receipt);
  if (gain == 0 || gain > link->sent - link->acknowledged) return;
  link->acknowledged += gain;
  uint8_t given = (uint8_t)(receipt >> GIVEN_SHIFT);
  for (unsigned returned = given ^ link->seen_given; returned != 0; returned &= returned - 1) {
    memmove(link->free_slots + 1, link->free_slots, SLOTS_PER_WRITER - 1);
    link->free_slots[0] = (uint8_t)__builtin_ctz(returned);
    link->free_count++;
  }
  link->warm_slots &= (uint8_t) ~(given ^ link->seen_given);
  link->seen_given = given;
}

static void read_receipts(struct shm_link *link) {
  if (link->is_pair) {
    accept_receipt(link, atomic_load_explicit(link->receipts, memory_order_acquire));
    return;
  }
  uint64_t least = UINT64_MAX;
  for (int reader = 0; reader < link->readers; reader++) {
    if (reader == link->own_index) continue;
    const _Atomic uint64_t *receipt = link->receipts + (size_t)reader * link->receipt_stride;
    uint64_t gain = receipt_gain(link, atomic_load_explicit(receipt, memory_order_acquire));
    if (gain < least) link->slowest_reader = reader;
    if (gain < least) least = gain;
  }
  link->acknowledged += least;
}

static bool has_room(const struct shm_link *link, const struct frame *frame) {
  uint64_t unread = link->sent - link->acknowledged;
  if (frame->protocol == PROTOCOL_SIMPLE) {
    return link->is_pair ? link->free_count > 0 && unread < HEADERS : unread < SLOTS_PER_WRITER;
  }
  return unread < (frame->protocol == PROTOCOL_LL && frame->bytes <= INLINE_BYTES ? HEADERS : STAMPED_BODIES);
}

enum readiness shm_poll_send(struct link *base, const struct frame *frame) {
  struct shm_link *link = shm_of(base);
  for (int reader = 0; reader < link->readers; reader++) {
    if (!rank_state_is_gone(&link->peers[reader])) continue;
    link->slowest_reader = reader;
    return LINK_PEER_CLOSED;
  }
  if (has_room(link, frame)) return LINK_READY;
  read_receipts(link);
  return has_room(link, frame) ? LINK_READY : LINK_BLOCKED;
}

static unsigned next_slot(const struct shm_link *link) {
  return link->is_pair ? link->free_slots[link->free_count - 1] : (unsigned)(link->sent % SLOTS_PER_WRITER);
}

static size_t slot_offset(const struct shm_link *link, unsigned slot) { return slot * link->slot_bytes; }

char *shm_slot(struct shm_link *link, bool answering) {
  if (answering && link->is_pair) {
    uint8_t *top = &link->free_slots[link->free_count - 1], spare = *top;
    *top = link->read_slot;
    link->read_slot = spare;
  }
  return link->out_slots + slot_offset(link, next_slot(link));
}

bool shm_slot_is_warm(const struct shm_link *link) { return link->warm_slots >> next_slot(link) & 1; }

// Quicker than a call to memcpy for a cell's worth or less.
static inline void copy_short(char *to, const char *from, size_t bytes) {
  if (bytes >= 8) {
    for (size_t at = 0; at + 8 < bytes; at += 8) {
      memcpy(to + at, from + at, 8);
      __asm__("");  // keeps the compiler from turning the loop back into that call
    }
    memcpy(to + bytes - 8, from + bytes - 8, 8);
  } else if (bytes >= 4) {
    memcpy(to, from, 4);
    memcpy(to + bytes - 4, from + bytes - 4, 4);
  } else if (bytes > 0) {
    to[0] = from[0];
    to[bytes / 2] = from[bytes / 2];
    to[bytes - 1] = from[bytes - 1];
  }
}

static inline _Atomic uint64_t *stamp_of(char *line, size_t line_bytes) {
  return (_Atomic uint64_t *)(void *)(line + line_bytes - STAMP_BYTES);
}

static inline void write_lines(char *line, size_t line_bytes, uint64_t stamp, const char *payload, size_t bytes) {
  size_t room = line_bytes - STAMP_BYTES;
  for (; bytes > room; bytes -= room, payload += room, line += line_bytes) {
    memcpy(line, payload, room);
    atomic_store_explicit(stamp_of(line, line_bytes), stamp, memory_order_release);
  }
  if (bytes == 0) return;
  copy_short(line, payload, bytes);
  atomic_store_explicit(stamp_of(line, line_bytes), stamp, memory_order_release);
}

// Carries on from the last call. True once every cell is in.
static inline bool read_lines(struct shm_link *link, char *body, size_t line_bytes, char *payload, size_t bytes) {
  size_t room = line_bytes - STAMP_BYTES, index = link->lines_read;
  for (; index * room < bytes; index++) {
    char *line = body + index * line_bytes;
    if (atomic_load_explicit(stamp_of(line, line_bytes), memory_order_acquire) != link->taken + 1) break;
    if (bytes - index * room >= room) {
      memcpy(payload + index * room, line, room);
    } else {
      copy_short(payload + index * room, line, bytes - index * room);
    }
  }
  link->lines_read = index;
  return index * room >= bytes;
}

static inline void prefetch_for_writing(const char *line) {
#ifdef __x86_64__
  __asm__("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// The next frame is likely to be like this one, and its lines are still in the reader's cache. Fetching them while
// waiting anyway took an 8-byte AllReduce from 0.43 to 0.35 us between distant cores.
static inline void claim_next_lines(const struct shm_link *link, const struct frame *frame) {
  prefetch_for_writing((const char *)&link->out->headers[link->sent % HEADERS]);
  if (frame->protocol != PROTOCOL_LL) return;
  const char *line = link->out->ll[link->sent % STAMPED_BODIES];
  for (size_t at = INLINE_BYTES; at < frame->bytes; at += LL_LINE_BYTES - STAMP_BYTES, line += LL_LINE_BYTES)
    prefetch_for_writing(line);
}

static inline uint64_t take_slot(struct shm_link *link) {
  uint64_t bits = next_slot(link) << SLOT_SHIFT;
  link->free_count = (uint8_t)(link->free_count - link->is_pair);
  return bits;
}

static inline void publish_header(const struct shm_link *link, const struct frame *frame, uint64_t bits) {
  struct header *header = &link->out->headers[link->sent % HEADERS];
  header->signature = frame->signature;
  atomic_store_explicit(&header->word, own_receipt(link) | ((link->sent + 1) & STAMP_MASK) | bits,
                        memory_order_release);
}

static inline void finish_sending(struct shm_link *link, const struct frame *frame) {
  link->sent++;
  claim_next_lines(link, frame);
  for (int reader = 0; reader < link->readers; reader++) rank_state_wake(&link->peers[reader], link->doorbell);
}

bool shm_send(struct link *base, const struct frame *frame, const char *payload) {
  struct shm_link *link = shm_of(base);
  struct header *header = &link->out->headers[link->sent % HEADERS];
  size_t body = link->sent % STAMPED_BODIES, inlined = 0;
  uint64_t stamp = link->sent + 1, bits = 0;
  if (frame->protocol == PROTOCOL_SIMPLE) {
    char *slot = shm_slot(link, false);
    if (payload != slot && frame->bytes > 0) memcpy(slot, payload, frame->bytes);
    bits = take_slot(link);
  } else if (frame->protocol == PROTOCOL_LL) {
    inlined = min_size(frame->bytes, INLINE_BYTES);
    copy_short(header->payload, payload, inlined);
  }
  publish_header(link, frame, bits);
  if (frame->protocol == PROTOCOL_LL && frame->bytes > inlined) {
    write_lines(link->out->ll[body], LL_LINE_BYTES, stamp, payload + inlined, frame->bytes - inlined);
  } else if (frame->protocol == PROTOCOL_LL128) {
    write_lines(link->out->ll128[body], LL128_LINE_BYTES, stamp, payload, frame->bytes);
  }
  finish_sending(link, frame);
  return false;
}

void shm_send_zcopy(struct shm_link *link, const struct frame *frame, const struct zcopy_source *source) {
  _Static_assert(sizeof *source <= INLINE_BYTES, "it travels in the header");
  memcpy(link->out->headers[link->sent % HEADERS].payload, source, sizeof *source);
  publish_header(link, frame, take_slot(link) | IS_ZCOPY);
  finish_sending(link, frame);
  link->last_zcopy = link->sent;
}

enum readiness shm_complete(struct link *base, bool *moved) {
  struct shm_link *link = shm_of(base);
  (void)moved;
  if (link->acknowledged < link->last_zcopy) read_receipts(link);
  if (link->acknowledged >= link->last_zcopy) return LINK_READY;
  int slowest_reader = link->slowest_reader;
  if (!rank_state_is_gone(&link->peers[slowest_reader])) return LINK_BLOCKED;
  read_receipts(link);  // it may have read the zero-copy send just before it left
  return link->acknowledged < link->last_zcopy && link->slowest_reader == slowest_reader ? LINK_PEER_CLOSED
                                                                                         : LINK_BLOCKED;
}

static bool is_next(const struct shm_link *link, uint64_t word) {
  return ((word ^ (link->taken + 1)) & STAMP_MASK) == 0;
}

bool shm_is_quiet(const struct shm_link *link) {
  uint64_t word = atomic_load_explicit(&link->in->headers[link->taken % HEADERS].word, memory_order_relaxed);
  return !is_next(link, word) && !rank_state_is_gone(link->peers);
}

static __attribute__((noinline)) enum readiness receive_zcopy(struct shm_link *link, const struct header *header,
                                                              size_t bytes) {
  struct zcopy_source source;
  memcpy(&source, header->payload, sizeof source);
  if (peer_mapping_find(&link->peer_mapping, &source, bytes) == NULL &&
      peer_mapping_extend(&link->peer_mapping, link->peers->pid, &source, bytes) != STATUS_OK)
    return status_errnum() == ENOENT || status_errnum() == ESRCH || rank_state_has_revoked_zcopy(link->peers)
               ? LINK_PEER_CLOSED
               : LINK_FAILED;
  link->base.payload = peer_mapping_find(&link->peer_mapping, &source, bytes);
  link->is_zcopy = true;
  return LINK_READY;
}

static enum readiness try_receive(struct shm_link *link, const struct frame *frame, char *destination) {
  struct header *header = &link->in->headers[link->taken % HEADERS];
  size_t body = link->taken % STAMPED_BODIES;
  uint64_t word = atomic_load_explicit(&header->word, memory_order_acquire);
  if (!is_next(link, word)) return LINK_BLOCKED;
  if (!signature_equal(header->signature, frame->signature)) return LINK_MISMATCH;
  if (link->is_pair) accept_receipt(link, word);

  char *payload = destination != NULL ? destination : link->staging;
  if (frame->protocol == PROTOCOL_SIMPLE) {
    link->read_slot = word >> SLOT_SHIFT & SLOT_MASK;
    if (word & IS_ZCOPY) return receive_zcopy(link, header, frame->bytes);
    link->warm_slots |= (uint8_t)(link->is_pair << link->read_slot);
    payload = link->in_slots + slot_offset(link, link->read_slot);
  } else if (frame->protocol == PROTOCOL_LL128) {
    if (!read_lines(link, link->in->ll128[body], LL128_LINE_BYTES, payload, frame->bytes)) return LINK_BLOCKED;
  } else if (frame->bytes <= INLINE_BYTES) {
    payload = header->payload;
  } else {
    if (!read_lines(link, link->in->ll[body], LL_LINE_BYTES, payload + INLINE_BYTES, frame->bytes - INLINE_BYTES)) {
      return LINK_BLOCKED;
    }
    memcpy(payload, header->payload, INLINE_BYTES);
  }
  link->base.payload = payload;
  return LINK_READY;
}

enum readiness shm_poll_receive(struct link *base, const struct frame *frame, char *destination, bool *moved) {
  struct shm_link *link = shm_of(base);
  (void)moved;
  if (link->base.payload != NULL) return LINK_READY;
  bool was_gone = rank_state_is_gone(link->peers);  // first, so that its last frame is not missed
  enum readiness readiness = try_receive(link, frame, destination);
  return readiness == LINK_BLOCKED && was_gone ? LINK_PEER_CLOSED : readiness;
}

static struct signature next_signature(const struct link *link) {
  return shm_of(link)->in->headers[shm_of(link)->taken % HEADERS].signature;
}

void shm_release(struct link *base, const struct frame *frame) {
  struct shm_link *link = shm_of(base);
  if (link->is_pair && frame->protocol == PROTOCOL_SIMPLE) {
    uint8_t coldest = link->read_slot;
    if (link->free_count > 0) {
      coldest = link->free_slots[0];
      memmove(link->free_slots, link->free_slots + 1, SLOTS_PER_WRITER - 1);
      link->free_slots[link->free_count - 1] = link->read_slot;
    }
    link->given ^= (uint8_t)(1U << coldest);
  }
  link->taken++;
  link->base.payload = NULL;
  link->is_zcopy = false;
  link->lines_read = 0;
  atomic_store_explicit(link->own_receipt, own_receipt(link), memory_order_release);
  rank_state_wake(link->peers, link->doorbell);
}

static size_t frame_bytes(enum medium medium, enum protocol protocol, int host_ranks) {
  if (protocol == PROTOCOL_SIMPLE) return medium == MEDIUM_BCAST ? BCAST_FRAME_BYTES : pair_frame_bytes(host_ranks);
  return protocol == PROTOCOL_LL ? LL_FRAME_BYTES : LL128_FRAME_BYTES;
}

static void close_link(struct link *link) {
  free(shm_of(link)->staging);
  peer_mapping_close(&shm_of(link)->peer_mapping);
}

// The costs are round figures fitted to `make bench-model`. A broadcast FIFO is a shade cheaper to write than a pair,
// so that it takes over long one-way messages. An answer goes into the slot that was just read, which is in the cache.
const struct transport shm_transport = {
    .name = "SHM",
    .costs = {.hop = {130, 200, 300},
              .frame = {15, 65},
              .byte_in = {0.05F, 0.05F},
              .byte_out = {0.05F, 0.049F},
              .byte_answered = 0.02F,
              .protocol_scale = {3.0F, 2.6F, 1}},
    .link_bytes = sizeof(struct shm_link),
    .frame_bytes = frame_bytes,
    .open = shm_open_link,
    .close = close_link,
    .poll_send = shm_poll_send,
    .send = shm_send,
    .complete = shm_complete,
    .poll_receive = shm_poll_receive,
    .release = shm_release,
    .next_signature = next_signature,
};
