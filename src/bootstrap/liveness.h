// Tells when the host at the other end of a TCP socket has been silent for too long. Its kernel answers for it, so a
// process that is stopped or late is not silent.
//
// An idle socket gets keep-alives. One with data to send does not, and TCP tries that data ever more rarely, so it may
// stay silent long after an outage, or behind a full window. Then a second socket to the peer's listener, the probe,
// asks. Threads: under the service lock.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/address.h"

struct liveness {
  int64_t timeout_ns;  // NEVER_NS for none
  int64_t heard_ns;    // when the host last answered, or the dialling began
  int64_t due_ns;      // of the next check; 0 if there is none
  int spare_socket;    // owned; or -1
};

// For a socket that is new. Sets `due_ns`, unless it is not TCP.
void liveness_watch(struct liveness *liveness, int fd, int64_t now_ns);

// Keep-alives are a second or more apart, so this allows one interval more than the timeout.
bool liveness_has_expired(const struct liveness *liveness, int64_t now_ns);

enum liveness_verdict { LIVENESS_ALIVE, LIVENESS_UNCONNECTED, LIVENESS_SILENT };

// Call at `due_ns`, which it sets anew. A listener of family 0 is unknown.
enum liveness_verdict liveness_check(struct liveness *liveness, int fd, const union address *listener, int64_t now_ns);
