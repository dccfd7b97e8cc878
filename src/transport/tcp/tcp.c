// The TCP transport. A frame is its signature and then its payload, whatever protocol was chosen. The receiver works
// out a frame's length for itself, so nothing that arrives decides how much is read or where to.
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "base/socket.h"
#include "transport/link_table.h"

enum {
  HEADER_BYTES = sizeof(struct signature),
  BUFFER_BYTES = REMOTE_FRAME_BYTES + CACHE_LINE_BYTES,
  // Up to here, a copy costs less than a system call with two buffers.
  SMALL_FRAME_BYTES = 2048,
};

// What the kernel has yet to take of one frame.
struct unsent {
  char *bytes;  // part of the link's `memory`
  size_t at, end;
};

struct tcp_link {
  struct link base;
  struct drainable_socket *socket;  // borrowed; NULL until connected
  char *memory;                     // owned

  struct unsent unsent_frames[2];
  int oldest, unsent_count;
  bool send_failed;
  int send_error;  // errno

  char *staging;  // a signature, then a payload
  size_t received;
};

static enum status open_link(struct link *base, enum medium medium) {
  (void)medium;
  char *memory = aligned_alloc(CACHE_LINE_BYTES, (size_t)3 * BUFFER_BYTES);
  if (memory == NULL) return FAIL_NO_MEMORY("the buffers of a TCP link");
  *(struct tcp_link *)base = (struct tcp_link){
      *base, NULL, memory,
      .unsent_frames = {{.bytes = memory + BUFFER_BYTES}, {.bytes = memory + (size_t)2 * BUFFER_BYTES}},
      .staging = memory + CACHE_LINE_BYTES - HEADER_BYTES};
  return STATUS_OK;
}

static void close_link(struct link *base) { free(((struct tcp_link *)base)->memory); }

static enum readiness connect_link(struct tcp_link *link) {
  struct link_table *table = link->base.table;
  return link->socket != NULL ? LINK_READY
                              : table->dial(table->dial_context, link->base.peer, link->base.lane, &link->socket);
}

static enum readiness explain(const struct tcp_link *link, int error, const char *action) {
  if (socket_error_is_remote(error)) return LINK_PEER_CLOSED;
  status_describe(HERE, error, "cannot %s rank %d", action, link->base.peer);
  return LINK_FAILED;
}

static int fd_of(const struct link *base) {
  const struct drainable_socket *socket = ((const struct tcp_link *)base)->socket;
  return socket != NULL ? socket->fd : -1;
}

static size_t send_parts(struct tcp_link *link, struct iovec *parts, size_t count) {
  ssize_t sent = socket_send(link->socket->fd, parts, count);
  if (sent < 0 && !link->send_failed) link->send_error = errno;
  link->send_failed |= sent < 0;
  return sent < 0 ? 0 : (size_t)sent;
}

static enum readiness complete(struct link *base, bool *moved) {
  struct tcp_link *link = (struct tcp_link *)base;
  for (; link->unsent_count > 0 && !link->send_failed; link->unsent_count--, link->oldest ^= 1) {
    struct unsent *unsent = &link->unsent_frames[link->oldest];
    size_t sent = send_parts(link, &(struct iovec){unsent->bytes + unsent->at, unsent->end - unsent->at}, 1);
    *moved |= sent > 0;
    unsent->at += sent;
    if (unsent->at < unsent->end && !link->send_failed) return LINK_BLOCKED;
  }
  if (link->send_failed) return explain(link, link->send_error, "send to");
  link->oldest = 0;  // so that the second buffer is touched only when it must be
  return LINK_READY;
}

static enum readiness poll_send(struct link *base, const struct frame *frame) {
  struct tcp_link *link = (struct tcp_link *)base;
  (void)frame;
  enum readiness connection = connect_link(link);
  if (connection != LINK_READY) return connection;
  if (link->send_failed) return explain(link, link->send_error, "send to");
  if (atomic_load_explicit(&base->table->is_gone[base->peer], memory_order_relaxed)) return LINK_PEER_CLOSED;
  return link->unsent_count < (int)COUNT_OF(link->unsent_frames) ? LINK_READY : LINK_BLOCKED;
}

static bool send_frame(struct link *base, const struct frame *frame, const char *payload) {
  struct tcp_link *link = (struct tcp_link *)base;
  struct unsent *unsent = &link->unsent_frames[link->oldest ^ link->unsent_count];
  bool is_first = link->unsent_count == 0, is_small = frame->bytes <= SMALL_FRAME_BYTES;
  memcpy(unsent->bytes, &frame->signature, HEADER_BYTES);
  size_t sent = 0, total = HEADER_BYTES + frame->bytes;
  if (is_first && !is_small) {
    sent = send_parts(link, (struct iovec[]){{unsent->bytes, HEADER_BYTES}, {(char *)payload, frame->bytes}}, 2);
  }
  if (link->send_failed) return true;  // `complete` says why; the payload may be unreadable
  // The engine may overwrite the payload as soon as this returns.
  size_t kept = max_size(sent, HEADER_BYTES);
  if (kept < total) memcpy(unsent->bytes + kept, payload + (kept - HEADER_BYTES), total - kept);
  if (is_first && is_small) sent = send_parts(link, &(struct iovec){unsent->bytes, total}, 1);
  *unsent = (struct unsent){unsent->bytes, sent, total};
  link->unsent_count += sent < total;
  return link->unsent_count > 0;
}

static struct signature next_signature(const struct link *base) {
  struct signature signature;
  memcpy(&signature, ((const struct tcp_link *)base)->staging, sizeof signature);
  return signature;
}

static enum readiness poll_receive(struct link *base, const struct frame *frame, char *destination, bool *moved) {
  struct tcp_link *link = (struct tcp_link *)base;
  if (base->payload != NULL) return LINK_READY;
  enum readiness connection = connect_link(link);
  if (connection != LINK_READY) return connection;
  bool is_staged = destination == NULL || frame->bytes <= SMALL_FRAME_BYTES;
  size_t at = link->received, total = HEADER_BYTES + frame->bytes;
  ssize_t got;
  if (is_staged) {
    got = socket_receive_drained(link->socket, &(struct iovec){link->staging + at, total - at}, 1);
  } else if (at < HEADER_BYTES) {
    got = socket_receive_drained(
        link->socket, (struct iovec[]){{link->staging + at, HEADER_BYTES - at}, {destination, frame->bytes}}, 2);
  } else {
    got = socket_receive_drained(link->socket, &(struct iovec){destination + (at - HEADER_BYTES), total - at}, 1);
  }
  if (got <= 0) return got < 0 ? explain(link, errno, "receive from") : LINK_BLOCKED;
  *moved = true;
  link->received += (size_t)got;
  if (link->received >= HEADER_BYTES && !signature_equal(next_signature(base), frame->signature)) return LINK_MISMATCH;
  if (link->received < total) return LINK_BLOCKED;
  base->payload = is_staged ? link->staging + HEADER_BYTES : destination;
  return LINK_READY;
}

static void release(struct link *base, const struct frame *frame) {
  (void)frame;
  base->payload = NULL;
  ((struct tcp_link *)base)->received = 0;
}

static struct pollfd poll_target(const struct link *base, bool is_sending) {
  return (struct pollfd){.fd = fd_of(base), .events = is_sending ? POLLOUT : POLLIN};
}

// With nothing unacknowledged, a blocked sender has filled the peer's window. A receiver cannot tell what is coming.
static bool may_be_in_transit(const struct link *base, bool is_sending) {
  struct tcp_info info;
  int fd = fd_of(base);
  return !is_sending || getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
         info.tcpi_state != TCP_ESTABLISHED || info.tcpi_unacked > 0;
}

// The costs are round figures fitted to `make bench-model`, over loopback.
const struct transport tcp_transport = {
    .name = "TCP",
    .costs = {{6000, 6000, 6000}, {2500}, {0.12F}, {0.15F}, .byte_answered = 0.15F, .protocol_scale = {1, 1, 1}},
    .link_bytes = sizeof(struct tcp_link),
    .frame_bytes = remote_frame_bytes,
    .open = open_link,
    .close = close_link,
    .poll_send = poll_send,
    .send = send_frame,
    .complete = complete,
    .poll_receive = poll_receive,
    .release = release,
    .next_signature = next_signature,
    .poll_target = poll_target,
    .may_be_in_transit = may_be_in_transit,
};
