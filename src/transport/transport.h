// What a way of moving frames must provide: a table of operations on links, and its costs. A link is a FIFO of frames
// in each direction between this rank and one peer. No operation waits. tests/unit/test_transports.c runs on them all.
//
// To send: poll_send until ready, then send. To receive: poll_receive until ready, read link->payload, then release.
// Threads: one at a time for each link table.
#pragma once
#include <poll.h>

#include "base/signature.h"
#include "base/status.h"
#include "base/types.h"

// Sender and receiver each work out the whole frame; only the signature travels with the payload.
struct frame {
  struct signature signature;
  size_t bytes;
  enum protocol protocol;
};

enum readiness {
  LINK_READY,
  LINK_BLOCKED,
  LINK_PEER_CLOSED,  // blocked for good
  LINK_MISMATCH,     // the next frame belongs to a different call
  LINK_FAILED,       // this thread's error says why
};

// The part of a link that every transport has. Its own state follows, in a struct that begins with this one.
struct link {
  const struct transport *transport;
  struct link_table *table;
  int peer, lane;
  const char *payload;  // of the next frame, once it has arrived

  // A send is outstanding until it no longer needs this rank. The op that made it keeps the link in a list until then.
  enum readiness completion;  // as `complete` last gave it; ready unless the link is in such a list
  struct link *next_outstanding;
};

// In nanoseconds, as the cost model counts them.
struct transport_costs {
  float hop[PROTOCOLS];  // from a send until the peer has the frame
  float frame[MEDIA];    // to handle one, at either end
  float byte_in[MEDIA], byte_out[MEDIA];
  float byte_answered;              // replaces byte_out for as much as a pair has just received
  float protocol_scale[PROTOCOLS];  // multiplies the costs of bytes
};

struct transport {
  const char *name;
  struct transport_costs costs;
  size_t link_bytes;

  // The most that a frame holds, where a host has this many ranks.
  size_t (*frame_bytes)(enum medium medium, enum protocol protocol, int host_ranks);

  // The link is zeroed but for its first four fields. It is closed even if opening fails.
  enum status (*open)(struct link *link, enum medium medium);
  void (*close)(struct link *link);

  // A link has room for at least LINK_FRAMES frames that the peer has yet to release.
  enum readiness (*poll_send)(struct link *link, const struct frame *frame);

  // The payload is free again on return. Returns true if the send is outstanding.
  bool (*send)(struct link *link, const struct frame *frame, const char *payload);

  // Pushes outstanding sends on, and is ready once there are none. Sets *moved if any bytes went.
  enum readiness (*complete)(struct link *link, bool *moved);

  // If it has to copy the payload, it may put it at `destination`, which is NULL or the same until the frame is ready.
  // Sets *moved if part of a frame came.
  enum readiness (*poll_receive)(struct link *link, const struct frame *frame, char *destination, bool *moved);
  void (*release)(struct link *link, const struct frame *frame);

  // After LINK_MISMATCH.
  struct signature (*next_signature)(const struct link *link);

  // These two are NULL for a transport whose peers ring the link table's doorbell, and whose frames arrive at once.

  // What to poll while the link is blocked.
  struct pollfd (*poll_target)(const struct link *link, bool is_sending);

  // Whether a blocked link may go on by itself, with no call of the peer's, because bytes may be on their way.
  bool (*may_be_in_transit)(const struct link *link, bool is_sending);
};

// Ranks of one host use the first, and all others the second.
enum { TRANSPORT_LOCAL, TRANSPORT_REMOTE, TRANSPORTS };
extern const struct transport shm_transport, tcp_transport, *const transports[TRANSPORTS];

// How frames have travelled, as calls report it: by a protocol of the local transport, or by the remote one.
enum { FRAMING_REMOTE = PROTOCOLS, FRAMINGS };

// These take a set of framings, with a bit for each. The names last as long as the process.
const char *framings_protocol_name(unsigned framings);
const char *framings_transport_name(unsigned framings);
