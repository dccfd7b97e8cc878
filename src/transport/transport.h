// What a way of moving frames must provide: a table of operations on links, and its costs. A link is a FIFO of frames
// in each direction between this rank and one peer. No operation waits. tests/unit/test_transports.c runs on them all.
//
// To send: poll_send until ready, then send. To receive: poll_receive until ready, read link->payload, then release.
// Threads: one at a time for each link table.
#pragma once
#include <poll.h>

#include "base/address.h"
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

// Ranks send these two to each other.
struct fabric_description {
  char library[24], provider[32], device[60];
  int32_t mbits;      // the rate of the device's link; 0 if it states none
  uint64_t protocol;  // equal, like the provider, for ranks that can talk to each other
};

struct fabric_contact {
  struct fabric_description description;
  char name[128];  // the endpoint's address
};

struct fabric_setup {
  union address address;  // this rank's in the control network
  uint64_t job;           // the same on all ranks, and on no other communicator
  int64_t connect_timeout_ns;
};

// For a transport whose links share an endpoint of their own, and not the control network's sockets. It keeps its state
// in the link table's `fabric`. Any thread may call lanes_in_transit and stop, at any time between start and close.
struct fabric_ops {
  // What `open` would use. Opens nothing.
  enum status (*describe)(const union address *address, struct fabric_description *out);

  // If this sets the table's `fabric`, it is closed even after a failure.
  enum status (*open)(struct link_table *table, const struct fabric_setup *setup, struct fabric_contact *out);

  // Takes over `contacts`, which has every rank's, even on failure.
  enum status (*start)(struct link_table *table, struct fabric_contact *contacts);

  // A bit for each lane with frames that the peer is not known to have, which are lost if this rank stops. Asking makes
  // the peer confirm them, with no call of its program's.
  uint64_t (*lanes_in_transit)(struct link_table *table, int peer);

  // From here on, every link is closed.
  void (*stop)(struct link_table *table, bool is_process_ending);
  void (*close)(struct link_table *table);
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

  // May be NULL, and may return that. After poll_send: memory for the payload, from which `send` need not copy it.
  char *(*slot)(struct link *link, const struct frame *frame);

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

  const struct fabric_ops *fabric;  // may be NULL
};

// As the cost model sees them: ranks of one host use the first, and all others the second.
enum { TRANSPORT_LOCAL, TRANSPORT_REMOTE, TRANSPORTS };
extern const struct transport shm_transport, tcp_transport, ofi_transport, *const transports[TRANSPORTS];

// The transports between hosts, of which a communicator has one. All have the same frames and are priced as TCP, so a
// job makes the same choices, and gets the same bits, over each.
enum network { NETWORK_TCP, NETWORK_OFI, NETWORKS };
extern const struct transport *const networks[NETWORKS];
enum { REMOTE_FRAME_BYTES = 512 << 10 };
size_t remote_frame_bytes(enum medium medium, enum protocol protocol, int host_ranks);

// How frames have travelled, as calls report it: by a protocol of the local transport, or by a network.
enum { FRAMING_REMOTE = PROTOCOLS, FRAMINGS = FRAMING_REMOTE + NETWORKS };

// These take a set of framings, with a bit for each. The names last as long as the process.
const char *framings_protocol_name(unsigned framings);
const char *framings_transport_name(unsigned framings);
