// The operations of transport/transport.h as the engine calls them. Shared memory is called directly, behind one
// branch, since a small call would feel an indirect one. It also offers zero-copy sends, which others need
// not have. Threads: one at a time for each link table.
#pragma once
#include "transport/link_table.h"
#include "transport/shm/shm.h"

static inline bool link_is_local(const struct link *link) { return link->transport == &shm_transport; }

#define LINK_CALL(operation, link, ...) \
  (link_is_local(link) ? shm_##operation(link, __VA_ARGS__) : (link)->transport->operation(link, __VA_ARGS__))

// Counts a frame that is sent or released, and returns its framing as a bit.
static inline unsigned link_count(const struct link *link, const struct frame *frame) {
  unsigned framing = link_is_local(link) ? frame->protocol : FRAMING_REMOTE + link->table->network;
  link->table->frames[framing]++;
  return 1U << framing;
}

// The memory from which the next frame goes to the peer, or NULL if the link has to copy it anyway. With
// `answering`, it is the memory of the frame that has just arrived on this link and is about to be released.
static inline char *link_slot(struct link *link, const struct frame *frame, bool answering) {
  if (!link_is_local(link)) return link->transport->slot != NULL ? link->transport->slot(link, frame) : NULL;
  return frame->protocol == PROTOCOL_SIMPLE ? shm_slot(shm_of(link), answering) : NULL;
}

// The slot of the SIMPLE frame that has arrived, if no other rank reads it. It may be overwritten until the release.
static inline char *link_unshared_slot(struct link *link) {
  bool is_unshared = link_is_local(link) && (shm_of(link)->is_pair || link->table->shm.ranks.count == 2);
  return is_unshared && !shm_of(link)->is_zcopy ? (char *)link->payload : NULL;
}

// The same for a pair of this host, if the next frame that this rank sends will go there.
static inline char *link_answering_slot(struct link *link) {
  return shm_of(link)->free_count > 0 ? link_unshared_slot(link) : NULL;
}

// After link_slot has given memory: how to write it, or NULL if it is in this processor's cache.
static inline struct store_policy *link_slot_store_policy(struct link *link, const struct frame *frame) {
  bool has_choice = link_is_local(link) && frame->bytes >= STORE_POLICY_LEAST_BYTES && !shm_slot_is_warm(shm_of(link));
  return has_choice ? &shm_of(link)->slot_store_policy : NULL;
}

// Whether the link's readers have mapped this memory. If not, the next frame asks them to.
static inline bool link_allows_zcopy(struct link *link, const struct zcopy_source *source, size_t bytes) {
  return link_is_local(link) && shm_readers_reach(shm_of(link), source, bytes);
}

// How to write a result that is then sent without a copy.
static inline struct store_policy *link_zcopy_store_policy(struct link *link) {
  return &shm_of(link)->zcopy_store_policy;
}

// In place of a send, and always outstanding. The memory must stay as it is until then, or shm_host_cancel_zcopy.
static inline void link_send_zcopy(struct link *link, const struct frame *frame, const struct zcopy_source *source) {
  link->table->shm.zcopy_sends++;
  shm_send_zcopy(shm_of(link), frame, source);
}

// Ask after reading the payload. If its sender has cancelled it, what was read is worthless.
static inline bool link_payload_was_cancelled(struct link *link) {
  return link_is_local(link) && shm_of(link)->is_zcopy && rank_state_has_cancelled_zcopy(shm_of(link)->peers);
}

// Whether outstanding sends go on only while `complete` is called. Otherwise they wait for the peer alone.
static inline bool link_needs_pushing(const struct link *link) { return !link_is_local(link); }

// A cheap test between polls: true only if poll_receive would still be blocked.
static inline bool link_is_quiet(struct link *link) { return link_is_local(link) && shm_is_quiet(shm_of(link)); }

// The rank that a blocked link is waiting for. For this rank's broadcast FIFO, that is its slowest reader.
static inline int link_awaited_rank(struct link *link) {
  bool is_own_fifo = link_is_local(link) && shm_of(link)->own_index >= 0;
  return is_own_fifo ? link->table->shm.ranks.list[shm_of(link)->slowest_reader] : link->peer;
}
