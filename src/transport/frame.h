// What links carry, and how much of it fits.
#pragma once
#include "base/signature.h"

// Sender and receiver each work out the whole frame; only the signature travels with the payload.
struct frame {
  struct signature signature;
  size_t bytes;
  enum protocol protocol;
};

enum readiness {
  LINK_READY,
  LINK_BLOCKED,
  LINK_PEER_CLOSED,  // blocked for good: the peer has gone
  LINK_MISMATCH,     // the next frame belongs to a different call
  LINK_FAILED,       // by a failure of the system, which is this thread's message
};

// Frames handled by links, as counted where the bytes move.
enum { FRAMING_TCP = PROTOCOLS, FRAMINGS };

// How a set of framings, with a bit for each, is reported. One call uses at most one protocol in shared memory.
static inline const char *framings_protocol_name(unsigned framings) {
  return framings == 0 ? "NONE" : framings == 1U << FRAMING_TCP ? "TCP" : protocol_names[__builtin_ctz(framings)];
}

static inline const char *framings_transport_name(unsigned framings) {
  if (framings >> FRAMING_TCP == 0) return framings == 0 ? "NONE" : "SHM";
  return framings == 1U << FRAMING_TCP ? "TCP" : "SHM+TCP";
}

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
  TCP_FRAME_BYTES = 512 << 10,
};

// Longer frames are faster, so a host with few ranks gets them, within the memory that a rank's pairs take among eight.
static inline size_t pair_frame_bytes(int neighbours) {
  size_t bytes = MOST_PAIR_FRAME_BYTES, least = LEAST_PAIR_FRAME_BYTES;
  while (bytes > least && bytes * (size_t)(neighbours - 1) > least * (8 - 1)) bytes /= 2;
  return bytes;
}

static inline size_t shared_frame_bytes(enum medium medium, enum protocol protocol, int neighbours) {
  if (protocol == PROTOCOL_SIMPLE) return medium == MEDIUM_BCAST ? BCAST_FRAME_BYTES : pair_frame_bytes(neighbours);
  return protocol == PROTOCOL_LL ? LL_FRAME_BYTES : LL128_FRAME_BYTES;
}
