// A connection between two endpoints, from dialling or accepting, through the handshake, to messages. Never waits.
// Until a peer has proved the secret, it can make this process read 56 bytes and hold one socket for a while.
// Threads: under the service lock.
#pragma once
#include "base/socket.h"
#include "bootstrap/liveness.h"
#include "bootstrap/service.h"

struct dial {
  struct contact contact;
  enum purpose purpose;
  int own_rank, peer;
  uint64_t ancestor;
  struct secret secret;
  bool awaits_listener;  // keep trying while nobody listens
};

struct connection {
  struct watcher watcher;
  enum { AWAITING_RETRY, AWAITING_CHALLENGE, AWAITING_VERDICT, AWAITING_HELLO, OPEN, ENDED } phase;
  struct endpoint *owner;  // NULL until an accepted connection is admitted
  struct dial dial;        // of an accepted connection, only the purpose, the peer, and what its owner adds
  bool is_greeted;         // for the owner's use

  struct challenge challenge;
  struct hello hello;
  int64_t alarm_ns;
  int attempts, hang_ups;
  int last_error;  // errno of the latest attempt
  bool avoids_local_socket;
  struct liveness liveness;
  struct drainable_socket data;  // for a data lane, once it is open
  bool is_drained;

  union {
    struct verdict verdict;
    struct message_header header;
  };
  char *body;                                    // of the message being read: owned, unless it is `small_body`
  char small_body[sizeof(struct error_report)];  // so that failures are heard of even when memory has run out
  size_t received;
  char *queue;  // owned; what the kernel has yet to take
  size_t queued, flushed;
  struct connection *next, **link;
};

// Never fails at once for want of a peer: that comes through `ended`.
MUST_USE enum status connection_dial(struct endpoint *owner, const struct dial *dial, struct connection **out);

// Queues a message. Failure to deliver it shows as the end of the connection.
MUST_USE enum status connection_send(struct connection *connection, enum message_kind kind, const void *data,
                                     size_t bytes);

// Gives the messages queued on an unfinished dial to the connection that replaces it, and closes the dial.
void connection_supersede(struct connection *dial, struct connection *replacement);

// From now on the service takes what comes on a data socket into memory, where its reader finds it.
void connection_drain(struct connection *connection);

// Accepts NULL.
void connection_close(struct connection *connection);

// Data and arena sockets are read by their owner. The service only reports that the peer has closed them.
static inline bool purpose_has_messages(enum purpose purpose) {
  return purpose == PURPOSE_CONTROL || purpose == PURPOSE_CHECK_IN;
}

// For the service:
void connection_accept(int fd);
void connections_ring_alarms(int64_t now);
void connections_close_owned_by(const struct endpoint *owner);
void connections_forget(void);

// Frees a descriptor held by someone who has not proved the secret. False if there is nobody like that to blame.
bool connections_shed_unauthenticated(void);
