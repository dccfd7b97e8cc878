#include "wire.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "job.h"

enum { CHUNK_BYTES = 512 << 10 };  // the receiver finds this much still in the cache

static int wire = -1;

void wire_connect(void) {
  if (wire >= 0) return;
  union {
    struct sockaddr any;
    struct sockaddr_in in;
  } address = {.in = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
  socklen_t bytes = sizeof address.in;
  int own = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  require(own >= 0 && job.ranks == 2, "cannot make a socket for two ranks");
  if (job.rank == 0) {
    require(bind(own, &address.any, bytes) == 0 && listen(own, 1) == 0 && getsockname(own, &address.any, &bytes) == 0,
            "cannot listen on loopback");
  }
  address.in.sin_port = (in_port_t)job_largest(address.in.sin_port);
  if (job.rank == 0) {
    wire = accept(own, NULL, NULL);
    close(own);
  } else if (connect(own, &address.any, bytes) == 0) {
    wire = own;
  }
  require(wire >= 0 && setsockopt(wire, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "cannot connect on loopback");
}

static bool advance(size_t *done, ssize_t moved) {
  if (moved > 0) *done += (size_t)moved;
  return moved > 0 || (moved < 0 && (errno == EAGAIN || errno == EINTR));
}

bool wire_exchange(const void *in, size_t in_bytes, void *out, size_t out_bytes) {
  size_t sent = 0, received = 0;
  while (sent < in_bytes || received < out_bytes) {
    size_t chunk = in_bytes - sent < CHUNK_BYTES ? in_bytes - sent : CHUNK_BYTES;
    bool may_send = chunk > 0 && (received == out_bytes || sent < received + 2 * (size_t)CHUNK_BYTES);
    if (may_send && !advance(&sent, send(wire, (const char *)in + sent, chunk, MSG_DONTWAIT | MSG_NOSIGNAL)))
      return false;
    if (received < out_bytes &&
        !advance(&received, recv(wire, (char *)out + received, out_bytes - received, MSG_DONTWAIT))) {
      return false;
    }
  }
  return true;
}
