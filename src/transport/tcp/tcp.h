// Frames through a TCP socket: the signature, then the payload, whatever protocol was chosen. Never waits.
// The receiver works out a frame's length for itself, so nothing that arrives decides how much is read or where to.
#pragma once
#include <stdatomic.h>

#include "base/status.h"
#include "transport/frame.h"

// What the kernel has yet to take of one frame.
struct unsent {
  char *bytes;  // part of the link's `memory`
  size_t at, end;
};

struct tcp_link {
  int fd;  // borrowed; -1 until connected
  const atomic_bool *peer_is_gone;
  char *memory;  // owned

  struct unsent unsent_frames[2];
  int oldest, unflushed;
  bool send_failed;

  char *staging;  // a signature, then a payload
  size_t received;
  const char *payload;  // of the next frame, once it has arrived
};

MUST_USE enum status tcp_create(const atomic_bool *peer_is_gone, struct tcp_link *out);
void tcp_destroy(struct tcp_link *link);

// Ready once the kernel has everything. Sets *moved if it took anything.
enum readiness tcp_flush(struct tcp_link *link, bool *moved);

enum readiness tcp_poll_send(const struct tcp_link *link);
void tcp_send(struct tcp_link *link, const struct frame *frame, const char *payload);

// Sets *moved if anything came.
enum readiness tcp_poll_receive(struct tcp_link *link, const struct frame *frame, char *destination, bool *moved);
struct signature tcp_next_signature(const struct tcp_link *link);
void tcp_release(struct tcp_link *link);
