#include "transport/tcp/tcp.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/socket.h"

enum {
  HEADER_BYTES = sizeof(struct signature),
  BUFFER_BYTES = TCP_FRAME_BYTES + CACHE_LINE_BYTES,
  // Up to here, a copy costs less than a system call with two buffers.
  SMALL_FRAME_BYTES = 2048,
};

enum status tcp_create(const atomic_bool *peer_is_gone, struct tcp_link *out) {
  char *memory = aligned_alloc(CACHE_LINE_BYTES, (size_t)3 * BUFFER_BYTES);
  if (memory == NULL) return FAIL_NO_MEMORY("the buffers of a TCP link");
  *out = (struct tcp_link){
      .fd = -1,
      .peer_is_gone = peer_is_gone,
      .memory = memory,
      .staging = memory + CACHE_LINE_BYTES - HEADER_BYTES,
      .unsent_frames = {{.bytes = memory + BUFFER_BYTES}, {.bytes = memory + (size_t)2 * BUFFER_BYTES}}};
  return STATUS_OK;
}

void tcp_destroy(struct tcp_link *link) { free(link->memory); }

static size_t send_parts(struct tcp_link *link, struct iovec *parts, size_t count) {
  ssize_t sent = socket_send(link->fd, parts, count);
  link->send_failed |= sent < 0;
  return sent < 0 ? 0 : (size_t)sent;
}

enum readiness tcp_flush(struct tcp_link *link, bool *moved) {
  for (; link->unflushed > 0; link->unflushed--, link->oldest ^= 1) {
    struct unsent *unsent = &link->unsent_frames[link->oldest];
    size_t sent = send_parts(link, &(struct iovec){unsent->bytes + unsent->at, unsent->end - unsent->at}, 1);
    *moved |= sent > 0;
    unsent->at += sent;
    if (unsent->at < unsent->end) return link->send_failed ? LINK_PEER_CLOSED : LINK_BLOCKED;
  }
  link->oldest = 0;  // so that the second buffer is touched only when it must be
  return LINK_READY;
}

enum readiness tcp_poll_send(const struct tcp_link *link) {
  if (link->send_failed || atomic_load_explicit(link->peer_is_gone, memory_order_relaxed)) return LINK_PEER_CLOSED;
  return link->unflushed < (int)COUNT_OF(link->unsent_frames) ? LINK_READY : LINK_BLOCKED;
}

void tcp_send(struct tcp_link *link, const struct frame *frame, const char *payload) {
  struct unsent *unsent = &link->unsent_frames[link->oldest ^ link->unflushed];
  bool is_first = link->unflushed == 0, is_small = frame->bytes <= SMALL_FRAME_BYTES;
  memcpy(unsent->bytes, &frame->signature, HEADER_BYTES);
  size_t sent = 0, total = HEADER_BYTES + frame->bytes;
  if (is_first && !is_small) {
    sent = send_parts(link, (struct iovec[]){{unsent->bytes, HEADER_BYTES}, {(char *)payload, frame->bytes}}, 2);
  }
  // The engine may overwrite the payload as soon as this returns.
  size_t kept = max_size(sent, HEADER_BYTES);
  if (kept < total) memcpy(unsent->bytes + kept, payload + (kept - HEADER_BYTES), total - kept);
  if (is_first && is_small) sent = send_parts(link, &(struct iovec){unsent->bytes, total}, 1);
  *unsent = (struct unsent){unsent->bytes, sent, total};
  link->unflushed += sent < total;
}

enum readiness tcp_poll_receive(struct tcp_link *link, const struct frame *frame, char *destination, bool *moved) {
  if (link->payload != NULL) return LINK_READY;
  bool is_staged = destination == NULL || frame->bytes <= SMALL_FRAME_BYTES;
  size_t at = link->received, total = HEADER_BYTES + frame->bytes;
  ssize_t got;
  if (is_staged) {
    got = socket_receive(link->fd, &(struct iovec){link->staging + at, total - at}, 1);
  } else if (at < HEADER_BYTES) {
    got = socket_receive(link->fd,
                         (struct iovec[]){{link->staging + at, HEADER_BYTES - at}, {destination, frame->bytes}}, 2);
  } else {
    got = socket_receive(link->fd, &(struct iovec){destination + (at - HEADER_BYTES), total - at}, 1);
  }
  if (got <= 0) return got < 0 ? LINK_PEER_CLOSED : LINK_BLOCKED;
  *moved = true;
  link->received += (size_t)got;
  if (link->received >= HEADER_BYTES && !signature_equal(tcp_next_signature(link), frame->signature))
    return LINK_MISMATCH;
  if (link->received < total) return LINK_BLOCKED;
  link->payload = is_staged ? link->staging + HEADER_BYTES : destination;
  return LINK_READY;
}

struct signature tcp_next_signature(const struct tcp_link *link) {
  struct signature signature;
  memcpy(&signature, link->staging, sizeof signature);
  return signature;
}

void tcp_release(struct tcp_link *link) {
  link->payload = NULL;
  link->received = 0;
}
