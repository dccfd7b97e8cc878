#include "bootstrap/liveness.h"

#include <netinet/tcp.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/socket.h"

// Checks fall on multiples of this, so that one wake-up serves many sockets.
#define TICK_NS (50 * MILLISECOND_NS)

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t earlier(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t keep_alive_ns(const struct liveness *liveness) {
  return earlier(later(liveness->timeout_ns / 30 / SECOND_NS, 1), 600) * SECOND_NS;
}

static int64_t expiry_ns(const struct liveness *liveness) {
  return liveness->heard_ns + liveness->timeout_ns + keep_alive_ns(liveness);
}

bool liveness_has_expired(const struct liveness *liveness, int64_t now_ns) {
  return liveness->timeout_ns < NEVER_NS && now_ns >= expiry_ns(liveness);
}

static void check_at(struct liveness *liveness, int64_t time_ns) {
  liveness->due_ns = (earlier(time_ns, expiry_ns(liveness)) / TICK_NS + 1) * TICK_NS;
}

void liveness_watch(struct liveness *liveness, int fd, int64_t now_ns) {
  liveness->due_ns = 0;
  if (liveness->timeout_ns < NEVER_NS && socket_keep_alive(fd, (int)(keep_alive_ns(liveness) / SECOND_NS)))
    check_at(liveness, now_ns + later(liveness->timeout_ns / 15, SECOND_NS));
}

static struct tcp_info info_of(int fd) {
  struct tcp_info info = {.tcpi_state = TCP_CLOSE};
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
  return info;
}

static int64_t last_heard_ns(const struct tcp_info *info, int64_t now_ns) {
  return now_ns - earlier(info->tcpi_last_ack_recv, info->tcpi_last_data_recv) * MILLISECOND_NS;
}

// A spare socket that has connected stays, and has keep-alives of its own. One that has not starts again, with no
// back-off.
static void use_spare_socket(struct liveness *liveness, const union address *listener, int64_t now_ns) {
  struct tcp_info info = info_of(liveness->spare_socket);
  if (info.tcpi_state == TCP_ESTABLISHED || info.tcpi_state == TCP_CLOSE_WAIT)
    liveness->heard_ns = later(liveness->heard_ns, last_heard_ns(&info, now_ns));
  if (info.tcpi_state == TCP_ESTABLISHED && now_ns - last_heard_ns(&info, now_ns) < 2 * keep_alive_ns(liveness)) return;
  descriptor_close(&liveness->spare_socket);
  if (listener->any.sa_family != 0) liveness->spare_socket = socket_start_connecting(listener);
  if (liveness->spare_socket >= 0)
    socket_keep_alive(liveness->spare_socket, (int)(keep_alive_ns(liveness) / SECOND_NS));
}

enum liveness_verdict liveness_check(struct liveness *liveness, int fd, const union address *listener, int64_t now_ns) {
  // This process may have been stopped, and have asked nothing meanwhile.
  if (now_ns - liveness->due_ns > SECOND_NS)
    liveness->heard_ns = later(liveness->heard_ns, now_ns - liveness->timeout_ns / 2);
  struct tcp_info info = info_of(fd);
  liveness->due_ns = 0;
  if (info.tcpi_state == TCP_SYN_SENT) return LIVENESS_UNCONNECTED;
  int64_t own_ns = last_heard_ns(&info, now_ns), interval_ns = keep_alive_ns(liveness);
  int64_t doubt_ns = own_ns + interval_ns + liveness->timeout_ns / 4;
  liveness->heard_ns = later(liveness->heard_ns, own_ns);
  // In the other states, one side has closed it.
  if (info.tcpi_state != TCP_ESTABLISHED || now_ns < doubt_ns) {
    descriptor_close(&liveness->spare_socket);
    if (info.tcpi_state == TCP_ESTABLISHED) check_at(liveness, doubt_ns);
    return LIVENESS_ALIVE;
  }
  use_spare_socket(liveness, listener, now_ns);
  // A firewall can drop one connection and pass others.
  bool ignores_keep_alives =
      socket_undelivered_bytes(fd) == 0 && now_ns - own_ns >= liveness->timeout_ns + 3 * interval_ns;
  if (ignores_keep_alives || liveness_has_expired(liveness, now_ns)) return LIVENESS_SILENT;
  check_at(liveness, now_ns + later(liveness->timeout_ns / 20, 4 * (int64_t)info.tcpi_rtt * MICROSECOND_NS));
  return LIVENESS_ALIVE;
}
