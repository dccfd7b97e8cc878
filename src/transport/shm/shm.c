#include "transport/shm/shm.h"

#include <stdlib.h>
#include <string.h>

#include "transport/shm/host.h"

// A header's word, from the lowest bits up: the stamp, its side's tag, and then these. A receipt is its upper two
// fields.
enum { STAMP_MASK = 0x3f, SLOT_SHIFT = 8, SLOT_MASK = 0x7, HAS_SOURCE = 1 << 11, GIVEN_SHIFT = 12, TAKEN_SHIFT = 20 };
_Static_assert(2 * SLOTS_PER_WRITER <= 8 && HEADERS < (int)STAMP_MASK, "slots fit `given`, and no lap repeats a stamp");

// What a header with HAS_SOURCE holds.
struct source_note {
  struct zcopy_source source;
  uint64_t is_only_offered;  // the payload is in the slot
};
_Static_assert(sizeof(struct source_note) <= INLINE_BYTES, "it travels in the header");

static uint64_t own_receipt(const struct shm_link *link) {
  return link->taken << TAKEN_SHIFT | (uint64_t)link->given << GIVEN_SHIFT;
}

// How many more frames a receipt covers than are acknowledged. An outdated one gives a huge number.
static uint64_t receipt_gain(const struct shm_link *link, uint64_t receipt) {
  return ((receipt >> TAKEN_SHIFT) - link->acknowledged) & (UINT64_MAX >> TAKEN_SHIFT);
}

static __attribute__((noinline)) void take_back_slots(struct shm_link *link, uint8_t given) {
  for (unsigned returned = given ^ link->seen_given; returned != 0; returned &= returned - 1) {
    memmove(link->free_slots + 1, link->free_slots, SLOTS_PER_WRITER - 1);
    link->free_slots[0] = (uint8_t)__builtin_ctz(returned);
    link->free_count++;
  }
  link->warm_slots &= (uint8_t) ~(given ^ link->seen_given);
  link->seen_given = given;
}

static inline void accept_receipt(struct shm_link *link, uint64_t receipt) {
  uint64_t gain = receipt_gain(link, receipt);
  if (gain - 1 >= link->sent - link->acknowledged) return;
  link->acknowledged += gain;
  if ((uint8_t)(receipt >> GIVEN_SHIFT) != link->seen_given) take_back_slots(link, (uint8_t)(receipt >> GIVEN_SHIFT));
}

static __attribute__((noinline)) void read_receipts(struct shm_link *link) {
  if (link->is_pair) {
    accept_receipt(link, atomic_load_explicit(&link->receipts->taken, memory_order_acquire));
    return;
  }
  uint64_t least = UINT64_MAX;
  for (int reader = 0; reader < link->readers; reader++) {
    if (reader == link->own_index) continue;
    const _Atomic uint64_t *receipt = &link->receipts[(size_t)reader * link->receipt_stride].taken;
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

void shm_copy_short(char *to, const char *from, size_t bytes) {
  if (bytes - 8 <= 8) {
    uint64_t head, tail;
    memcpy(&head, from, 8), memcpy(&tail, from + bytes - 8, 8);
    memcpy(to, &head, 8), memcpy(to + bytes - 8, &tail, 8);
  } else if (bytes > 8) {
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
  shm_copy_short(line, payload, bytes);
  atomic_store_explicit(stamp_of(line, line_bytes), stamp, memory_order_release);
}

// Carries on from the last call. True once every line is in.
static inline bool read_lines(struct shm_link *link, char *body, size_t line_bytes, char *payload, size_t bytes) {
  size_t room = line_bytes - STAMP_BYTES, index = link->lines_read;
  uint64_t stamp = (link->taken + 1) << 8 | link->peers_tag;
  // The header has come, so the body has too, or is about to. Asking for all its lines at once overlaps the misses.
  for (size_t at = 0; index == 0 && at < bytes * line_bytes / room; at += CACHE_LINE_BYTES)
    __builtin_prefetch(body + at);
  for (; index * room < bytes; index++) {
    char *line = body + index * line_bytes;
    if (atomic_load_explicit(stamp_of(line, line_bytes), memory_order_acquire) != stamp) break;
    if (bytes - index * room >= room) {
      memcpy(payload + index * room, line, room);
    } else {
      shm_copy_short(payload + index * room, line, bytes - index * room);
    }
  }
  link->lines_read = index * room < bytes ? index : 0;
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
static __attribute__((noinline)) void claim_next_lines(struct shm_link *link, size_t ll_bytes) {
  prefetch_for_writing((const char *)&link->out->headers[++link->sent_by_ring % HEADERS]);
  const char *line = link->out->ll[link->sent % STAMPED_BODIES];
  for (size_t at = INLINE_BYTES; at < ll_bytes; at += LL_LINE_BYTES - STAMP_BYTES, line += LL_LINE_BYTES)
    prefetch_for_writing(line);
}

static inline uint64_t take_slot(struct shm_link *link) {
  uint64_t bits = next_slot(link) << SLOT_SHIFT;
  link->free_count = (uint8_t)(link->free_count - link->is_pair);
  return bits;
}

static inline void move_reply_buffer(struct reply_buffer *from[2], struct reply_buffer *to[2]) {
  to[to[0] != NULL] = from[0];
  from[0] = from[1];
  from[1] = NULL;
}

static inline struct header *next_header(const struct shm_link *link) {
  return link->held[0] != NULL ? &link->held[0]->header : &link->out->headers[link->sent_by_ring % HEADERS];
}

static inline void publish_header(const struct shm_link *link, struct header *header, struct signature signature,
                                  uint64_t bits) {
  header->signature = signature;
  atomic_store_explicit(&header->word, own_receipt(link) | ((link->sent + 1) & STAMP_MASK) | link->own_tag | bits,
                        memory_order_release);
}

static inline void count_sent(struct shm_link *link, size_t ll_bytes) {
  link->sent++;
  if (link->held[0] != NULL) {
    move_reply_buffer(link->held, link->away);
  } else {
    claim_next_lines(link, ll_bytes);
  }
}

static inline void wake_readers(struct shm_link *link) {
  for (int reader = 0; reader < link->readers; reader++) rank_state_wake(&link->peers[reader], link->doorbell);
}

static __attribute__((noinline)) void write_stamped_body(const struct shm_link *link, const char *payload,
                                                         size_t bytes) {
  write_lines(link->held[0] != NULL ? link->held[0]->ll : link->out->ll[link->sent % STAMPED_BODIES], LL_LINE_BYTES,
              (link->sent + 1) << 8 | link->own_tag, payload + INLINE_BYTES, bytes - INLINE_BYTES);
}

static inline void send_ll(struct shm_link *link, struct signature signature, const char *payload, size_t bytes) {
  struct header *header = next_header(link);
  if (bytes <= INLINE_BYTES) {
    shm_copy_short(header->payload, payload, bytes);
    publish_header(link, header, signature, 0);
  } else {
    memcpy(header->payload, payload, INLINE_BYTES);
    publish_header(link, header, signature, 0);
    write_stamped_body(link, payload, bytes);
  }
  count_sent(link, bytes);
}

static uint64_t note_source(const struct shm_link *link, const struct zcopy_source *source, bool is_only_offered) {
  memcpy(next_header(link)->payload, &(struct source_note){*source, is_only_offered}, sizeof(struct source_note));
  return HAS_SOURCE;
}

bool shm_send(struct link *base, const struct frame *frame, const char *payload) {
  struct shm_link *link = shm_of(base);
  if (frame->protocol == PROTOCOL_LL) {
    send_ll(link, frame->signature, payload, frame->bytes);
  } else if (frame->protocol == PROTOCOL_LL128) {
    publish_header(link, next_header(link), frame->signature, 0);
    write_lines(link->out->ll128[link->sent % STAMPED_BODIES], LL128_LINE_BYTES, (link->sent + 1) << 8 | link->own_tag,
                payload, frame->bytes);
    count_sent(link, 0);
  } else {
    char *slot = shm_slot(link, false);
    if (payload != slot && frame->bytes > 0) memcpy(slot, payload, frame->bytes);
    uint64_t offer = link->offer.serial != 0 ? note_source(link, &link->offer, true) : 0;
    link->offer.serial = 0;
    publish_header(link, next_header(link), frame->signature, take_slot(link) | offer);
    count_sent(link, 0);
  }
  wake_readers(link);
  return false;
}

bool shm_pair_has_room(struct shm_link *link, size_t bytes) {
  return link->sent - link->acknowledged < (bytes <= INLINE_BYTES ? HEADERS : STAMPED_BODIES) &&
         !rank_state_is_gone(link->peers);
}

void shm_pair_send(struct shm_link *link, struct signature signature, const char *payload, size_t bytes) {
  send_ll(link, signature, payload, bytes);
  rank_state_wake(link->peers, link->doorbell);
}

static uint64_t mapped_word(uint32_t serial, size_t bytes) { return (uint64_t)serial << 32 | bytes >> 20; }

bool shm_readers_reach(struct shm_link *link, const struct zcopy_source *source, size_t bytes) {
  uint64_t needed = mapped_word(source->serial, round_up(source->offset + bytes, 1 << 20));
  if (link->mapped_by_all >= needed) return true;
  link->mapped_by_all = UINT64_MAX;
  for (int reader = 0; reader < link->readers; reader++) {
    uint64_t mapped =
        atomic_load_explicit(&link->receipts[(size_t)reader * link->receipt_stride].mapped, memory_order_relaxed);
    if (reader != link->own_index && mapped < link->mapped_by_all) link->mapped_by_all = mapped;
  }
  if (link->mapped_by_all < needed) link->offer = *source;
  return link->mapped_by_all >= needed;
}

void shm_send_zcopy(struct shm_link *link, const struct frame *frame, const struct zcopy_source *source) {
  publish_header(link, next_header(link), frame->signature, take_slot(link) | note_source(link, source, false));
  count_sent(link, 0);
  wake_readers(link);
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

// The header of the next frame, or NULL if that has not come.
static inline struct header *find_next(const struct shm_link *link, uint64_t *word) {
  uint8_t stamp = (uint8_t)(((link->taken + 1) & STAMP_MASK) | link->peers_tag);
  if (link->away[0] != NULL &&
      (uint8_t)(*word = atomic_load_explicit(&link->away[0]->header.word, memory_order_acquire)) == stamp)
    return &link->away[0]->header;
  struct header *header = &link->in->headers[link->taken_by_ring % HEADERS];
  return (uint8_t)(*word = atomic_load_explicit(&header->word, memory_order_acquire)) == stamp ? header : NULL;
}

static inline bool has_come_by_reply_buffer(const struct shm_link *link) {
  return (void *)link->arrived == link->away[0];
}

bool shm_is_quiet(const struct shm_link *link) {
  uint64_t word;
  return find_next(link, &word) == NULL && !rank_state_is_gone(link->peers);
}

// NULL until all of it has come.
static __attribute__((noinline)) char *read_stamped_body(struct shm_link *link, char *destination, size_t bytes) {
  char *payload = destination != NULL ? destination : link->staging;
  char *body = has_come_by_reply_buffer(link) ? link->away[0]->ll : link->in->ll[link->taken % STAMPED_BODIES];
  if (!read_lines(link, body, LL_LINE_BYTES, payload + INLINE_BYTES, bytes - INLINE_BYTES)) return NULL;
  return memcpy(payload, link->arrived->payload, INLINE_BYTES);
}

const char *shm_pair_receive(struct shm_link *link, struct signature signature, char *destination, size_t bytes) {
  uint64_t word;
  struct header *header = link->arrived = find_next(link, &word);
  if (header == NULL || !signature_equal(header->signature, signature) || link->base.payload != NULL) return NULL;
  accept_receipt(link, word);
  return bytes <= INLINE_BYTES ? header->payload : read_stamped_body(link, destination, bytes);
}

// Returns true for a zero-copy send, whose payload is then NULL if the writer has broken the rules.
static __attribute__((noinline)) bool take_source(struct shm_link *link, size_t bytes) {
  struct source_note note;
  struct peer_mapping *mapping = &link->peer_mapping;
  memcpy(&note, link->arrived->payload, sizeof note);
  if (note.is_only_offered) {
    peer_mapping_extend(mapping, link->peers->pid, &note.source, bytes);
    atomic_store_explicit(&link->own_receipt->mapped, mapped_word(mapping->serial, mapping->bytes),
                          memory_order_relaxed);
  } else {
    link->base.payload = peer_mapping_find(mapping, &note.source, bytes);
    if (link->base.payload == NULL)
      status_describe(HERE, 0, "rank %d sent a frame from memory that is not mapped", link->base.peer);
  }
  return link->is_zcopy = !note.is_only_offered;
}

static enum readiness try_receive(struct shm_link *link, const struct frame *frame, char *destination) {
  uint64_t word;
  struct header *header = link->arrived = find_next(link, &word);
  if (header == NULL) return LINK_BLOCKED;
  if (!signature_equal(header->signature, frame->signature)) return LINK_MISMATCH;
  if (link->is_pair) accept_receipt(link, word);

  char *payload = destination != NULL ? destination : link->staging;
  if (frame->protocol == PROTOCOL_SIMPLE) {
    link->read_slot = word >> SLOT_SHIFT & SLOT_MASK;
    if ((word & HAS_SOURCE) && take_source(link, frame->bytes))
      return link->base.payload != NULL ? LINK_READY : LINK_FAILED;
    link->warm_slots |= (uint8_t)(link->is_pair << link->read_slot);
    payload = link->in_slots + slot_offset(link, link->read_slot);
  } else if (frame->protocol == PROTOCOL_LL128) {
    if (!read_lines(link, link->in->ll128[link->taken % STAMPED_BODIES], LL128_LINE_BYTES, payload, frame->bytes))
      return LINK_BLOCKED;
  } else if (frame->bytes <= INLINE_BYTES) {
    payload = header->payload;
  } else if ((payload = read_stamped_body(link, destination, frame->bytes)) == NULL) {
    return LINK_BLOCKED;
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

static struct signature next_signature(const struct link *link) { return shm_of(link)->arrived->signature; }

// Clearing a ring's header keeps an old stamp from passing for a new one, since frames in reply buffers skip the ring.
// It also gives the writer the line back sooner than if this side had only read it.
static inline void count_taken(struct shm_link *link, bool is_pair) {
  if (has_come_by_reply_buffer(link)) {
    move_reply_buffer(link->away, link->held);
  } else {
    if (is_pair) atomic_store_explicit(&link->arrived->word, 0, memory_order_relaxed);
    __builtin_prefetch(&link->in->headers[++link->taken_by_ring % HEADERS]);  // a writer may be frames ahead
  }
  link->taken++;
  atomic_store_explicit(&link->own_receipt->taken, own_receipt(link), memory_order_release);
  rank_state_wake(link->peers, link->doorbell);
}

void shm_pair_release(struct shm_link *link) { count_taken(link, true); }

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
  link->base.payload = NULL;
  link->is_zcopy = false;
  count_taken(link, link->is_pair);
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
              .byte_out = {0.05F, 0.0495F},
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
