// A FIFO of frames to or from a peer, over shared memory or TCP. Nothing here waits.
//
// To send: link_poll_send until ready; if link_slot gives memory, fill it; link_send.
// To receive: link_poll_receive until ready; read link_payload; link_release.
#pragma once
#include "transport/link_table.h"

// Sending and releasing return the framing that they used, as a bit.
static inline unsigned link_count(const struct link *link, unsigned framing) {
  link->link_table->frames[framing]++;
  return 1U << framing;
}

static inline enum readiness link_connect(struct link *link) {
  if (link->tcp.fd >= 0) return LINK_READY;
  return link->link_table->dial(link->link_table->dial_context, link->peer, link->lane, &link->tcp.fd);
}

static inline enum readiness link_poll_send(struct link *link, const struct frame *frame) {
  if (!link->is_tcp) return shm_poll_send(&link->shm, frame);
  enum readiness connection = link_connect(link);
  return connection == LINK_READY ? tcp_poll_send(&link->tcp) : connection;
}

// The memory from which the peer will read the next frame, or NULL if the link has to copy it anyway. With
// `answering`, it is the memory of the frame that has just arrived on this link and is about to be released.
static inline char *link_slot(struct link *link, const struct frame *frame, bool answering) {
  return link->is_tcp || frame->protocol != PROTOCOL_SIMPLE ? NULL : shm_slot(&link->shm, answering);
}

// After link_slot has given memory: how to write it, or NULL if it is in this processor's cache.
static inline struct store_policy *link_slot_store_policy(struct link *link, const struct frame *frame) {
  return frame->bytes >= STORE_POLICY_LEAST_BYTES && !shm_slot_is_warm(&link->shm) ? &link->shm.slot_store_policy
                                                                                   : NULL;
}

// `payload` is the link's slot or any other memory, which is free again on return.
static inline unsigned link_send(struct link *link, const struct frame *frame, const char *payload) {
  struct link_table *link_table = link->link_table;
  if (!link->is_tcp) {
    shm_send(&link->shm, frame, payload);
    return link_count(link, frame->protocol);
  }
  bool was_listed = link->tcp.unflushed > 0;
  tcp_send(&link->tcp, frame, payload);
  if (!was_listed && link->tcp.unflushed > 0) {
    link->next_unflushed = link_table->unflushed;
    link_table->unflushed = link;
  }
  return link_count(link, FRAMING_TCP);
}

static inline bool link_allows_zcopy(const struct link *link) {
  return !link->is_tcp && link_table_allows_zcopy(link->link_table);
}

// How to write a result that is then lent.
static inline struct store_policy *link_zcopy_store_policy(struct link *link) { return &link->shm.zcopy_store_policy; }

// In place of link_send. The memory must stay as it is until link_poll_zcopy is ready, or the link table recalls its
// zero-copy sends.
static inline unsigned link_send_zcopy(struct link *link, const struct frame *frame,
                                       const struct zcopy_source *zcopy_source) {
  shm_send_zcopy(&link->shm, frame, zcopy_source);
  link->link_table->zcopy_sources++;
  return link_count(link, frame->protocol);
}

static inline enum readiness link_poll_zcopy(struct link *link) { return shm_poll_zcopy(&link->shm); }

// Ask after reading the payload. If so, what was read is worthless.
static inline bool link_payload_was_revoked(const struct link *link) {
  return !link->is_tcp && link->shm.is_zcopy && rank_state_has_revoked_zcopy(link->shm.peers);
}

// A cheap test between polls: true only if link_poll_receive would still be blocked.
static inline bool link_is_quiet(const struct link *link) { return !link->is_tcp && shm_is_quiet(&link->shm); }

// A link that has to copy the payload puts it at `destination`, unless that is NULL. Pass the same one until the frame
// is ready. Sets *moved if part of a frame came.
static inline enum readiness link_poll_receive(struct link *link, const struct frame *frame, char *destination,
                                               bool *moved) {
  if (!link->is_tcp) return shm_poll_receive(&link->shm, frame, destination);
  enum readiness connection = link_connect(link);
  return connection == LINK_READY ? tcp_poll_receive(&link->tcp, frame, destination, moved) : connection;
}

static inline const char *link_payload(const struct link *link) {
  return link->is_tcp ? link->tcp.payload : link->shm.payload;
}

// After LINK_MISMATCH.
static inline struct signature link_next_signature(const struct link *link) {
  return link->is_tcp ? tcp_next_signature(&link->tcp) : shm_next_signature(&link->shm);
}

static inline unsigned link_release(struct link *link, const struct frame *frame) {
  if (link->is_tcp) {
    tcp_release(&link->tcp);
    return link_count(link, FRAMING_TCP);
  }
  shm_release(&link->shm, frame);
  return link_count(link, frame->protocol);
}

// The rank that a blocked link is waiting for.
static inline int link_awaited_rank(const struct link *link) {
  bool is_own_bcast_fifo = !link->is_tcp && link->shm.own_index >= 0;
  return is_own_bcast_fifo ? link->link_table->neighbours.ranks[link->shm.slowest_reader] : link->peer;
}
