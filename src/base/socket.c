#include "base/socket.h"

#include <inttypes.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/descriptor.h"
#include "base/settings.h"

struct local_name local_name_for(uint64_t token) {
  struct local_name name = {.address.sun_family = AF_UNIX};
  int length = snprintf(name.address.sun_path + 1, sizeof name.address.sun_path - 1, "tutti-%016" PRIx64, token);
  name.bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
  return name;
}

static void set_option(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof value);
}

// TUTTI_TCP_CONGESTION, in words so that any thread can read it without a lock. Names have under 16 bytes.
static _Atomic uint64_t congestion_control[2];

static bool set_congestion_control(int fd, const char *name) {
  return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strnlen(name, sizeof congestion_control)) == 0;
}

// BBR paces at the rate that it has lately seen, and the pauses between calls make that too low. Any process may
// choose Reno, but not always CUBIC.
static void choose_congestion_control(int fd) {
  uint64_t wanted[2] = {congestion_control[0], congestion_control[1]};
  char usual[sizeof wanted] = "";
  if (wanted[0] != 0) {
    set_congestion_control(fd, (const char *)wanted);
  } else if (getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, usual, &(socklen_t){sizeof usual}) == 0 &&
             strncmp(usual, "bbr", 3) == 0 && !set_congestion_control(fd, "cubic")) {
    set_congestion_control(fd, "reno");
  }
}

enum status socket_read_settings(void) {
  const char *name = setting_text(SETTING_TUTTI_TCP_CONGESTION);
  uint64_t words[2] = {0};
  if (name != NULL) {
    int fd = DESCRIPTOR_OPEN(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    bool is_refused = fd >= 0 && !set_congestion_control(fd, name);
    descriptor_close(&fd);
    if (is_refused) {
      return FAIL(STATUS_USAGE, "%s names no congestion control that this process may use",
                  setting_quote("TUTTI_TCP_CONGESTION").text);
    }
    memcpy(words, name, strnlen(name, sizeof words));
  }
  for (int i = 0; i < 2; i++) congestion_control[i] = words[i];
  return STATUS_OK;
}

static int open_stream(int family) {
  int fd = DESCRIPTOR_OPEN(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd >= 0 && family != AF_UNIX) {
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);  // accepted sockets inherit both
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  }
  if (fd >= 0 && family == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return fd;
}

bool socket_has_ipv6(void) {
  int fd = open_stream(AF_INET6);
  bool has = fd >= 0;
  descriptor_close(&fd);
  return has;
}

static int close_keeping_errno(int fd) {
  int error = errno;
  descriptor_close(&fd);
  errno = error;
  return -1;
}

static int start_listening(const struct sockaddr *address, socklen_t bytes) {
  int fd = open_stream(address->sa_family);
  return fd >= 0 && bind(fd, address, bytes) == 0 && listen(fd, INT32_MAX) == 0 ? fd : close_keeping_errno(fd);
}

enum status socket_listen(union address *address, int *out) {
  struct address_text wanted = address_format(address);
  socklen_t bytes = address_bytes(address);
  *out = start_listening(&address->any, bytes);
  if (*out < 0) return FAIL_ERRNO("cannot listen on %s", wanted.text);
  getsockname(*out, &address->any, &bytes);
  return STATUS_OK;
}

enum status socket_listen_local(uint64_t token, int *out) {
  struct local_name name = local_name_for(token);
  *out = start_listening((struct sockaddr *)&name.address, name.bytes);
  return *out >= 0 ? STATUS_OK : FAIL_ERRNO("cannot listen on a local socket");
}

int socket_accept(int listener) {
  int fd = DESCRIPTOR_OPEN(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (fd >= 0) choose_congestion_control(fd);
  return fd;
}

static int start_connecting(const struct sockaddr *address, socklen_t bytes) {
  int fd = open_stream(address->sa_family);
  if (fd >= 0) choose_congestion_control(fd);
  return fd >= 0 && (connect(fd, address, bytes) == 0 || errno == EINPROGRESS) ? fd : close_keeping_errno(fd);
}

int socket_start_connecting(const union address *address) {
  int fd = start_connecting(&address->any, address_bytes(address));
  union address own = {0};
  // TCP connects a socket to itself if it is given the very port that it dials, which is then free.
  if (fd >= 0 && getsockname(fd, &own.any, &(socklen_t){sizeof own}) == 0 && own.v4.sin_port == address->v4.sin_port &&
      address_same_network(&own, address, NULL)) {
    errno = ECONNREFUSED;
    return close_keeping_errno(fd);
  }
  return fd;
}

int socket_start_connecting_local(uint64_t token) {
  struct local_name name = local_name_for(token);
  return start_connecting((struct sockaddr *)&name.address, name.bytes);
}

bool socket_keep_alive(int fd, int seconds) {
  if (setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds) != 0) return false;
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 127);  // the most, since the caller decides when to give up
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  return true;
}

size_t socket_undelivered_bytes(int fd) {
  struct tcp_info info;
  int bytes = 0;
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
      (info.tcpi_state == TCP_ESTABLISHED || info.tcpi_state == TCP_FIN_WAIT1))
    ioctl(fd, SIOCOUTQ, &bytes);
  return (size_t)bytes;
}

bool socket_error_is_outage(int error) {
  return error == ETIMEDOUT || error == EHOSTUNREACH || error == EHOSTDOWN || error == ENETUNREACH || error == ENETDOWN;
}

bool socket_error_is_remote(int error) {
  return error == 0 || error == ECONNRESET || error == EPIPE || error == ECONNABORTED || error == ECONNREFUSED ||
         error == ENOTCONN || socket_error_is_outage(error);
}

static ssize_t moved_or_blocked(ssize_t result) {
  if (result == 0) errno = 0;
  return result > 0 ? result : errno == EAGAIN || errno == EINTR ? 0 : -1;
}

ssize_t socket_send(int fd, struct iovec *parts, size_t count) {
  // MSG_EOR keeps TCP from holding the last bytes back for more to come.
  if (count == 1) return moved_or_blocked(send(fd, parts->iov_base, parts->iov_len, MSG_NOSIGNAL | MSG_EOR));
  return moved_or_blocked(sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, MSG_NOSIGNAL | MSG_EOR));
}

ssize_t socket_receive(int fd, struct iovec *parts, size_t count) {
  if (count == 1) return moved_or_blocked(recv(fd, parts->iov_base, parts->iov_len, 0));
  return moved_or_blocked(recvmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count}, 0));
}

ssize_t socket_receive_drained(struct drainable_socket *socket, struct iovec *parts, size_t count) {
  pthread_mutex_lock(&socket->mutex);
  size_t bytes = min_size(socket->end - socket->at, parts->iov_len);
  if (bytes > 0) memcpy(parts->iov_base, socket->drained + socket->at, bytes);
  socket->at += bytes;
  ssize_t got = bytes > 0 ? (ssize_t)bytes : socket_receive(socket->fd, parts, count);
  pthread_mutex_unlock(&socket->mutex);
  return got;
}

static ssize_t drain_more(struct drainable_socket *socket) {
  int waiting = 0;
  ioctl(socket->fd, SIOCINQ, &waiting);
  if (waiting == 0) return socket_peer_has_closed(socket->fd) ? -1 : 0;
  if (socket->end + (size_t)waiting > socket->capacity) {
    char *grown = realloc(socket->drained, 2 * socket->end + (size_t)waiting);
    if (grown == NULL) return -1;
    socket->drained = grown;
    socket->capacity = 2 * socket->end + (size_t)waiting;
  }
  return socket_receive(socket->fd, &(struct iovec){socket->drained + socket->end, (size_t)waiting}, 1);
}

bool socket_drain(struct drainable_socket *socket) {
  ssize_t got;
  pthread_mutex_lock(&socket->mutex);
  while ((got = drain_more(socket)) > 0) socket->end += (size_t)got;
  pthread_mutex_unlock(&socket->mutex);
  return got == 0;
}

bool socket_peer_has_closed(int fd) { return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) > 0; }

bool socket_peer_is_same_user(int fd) {
  struct ucred peer;
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.uid == geteuid();
}

// One byte of data that carries one descriptor.
struct descriptor_message {
  char byte;
  struct iovec data;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  struct msghdr message;
};

static enum status prepare_message(int fd, struct descriptor_message *out) {
  if (!socket_peer_is_same_user(fd)) return FAIL(STATUS_USAGE, "memory is shared only between processes of one user");
  *out = (struct descriptor_message){.data = {&out->byte, 1}};
  out->message = (struct msghdr){
      .msg_iov = &out->data, .msg_iovlen = 1, .msg_control = out->control, .msg_controllen = sizeof out->control};
  return STATUS_OK;
}

enum status socket_send_descriptor(int fd, int passed) {
  struct descriptor_message passing;
  TRY(prepare_message(fd, &passing));
  struct cmsghdr *header = CMSG_FIRSTHDR(&passing.message);
  *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof passed), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &passed, sizeof passed);
  bool sent = sendmsg(fd, &passing.message, MSG_NOSIGNAL) == 1;
  // A peer that has left is reported by the next exchange with it.
  return sent || errno == EPIPE || errno == ECONNRESET ? STATUS_OK : FAIL_ERRNO("cannot hand over shared memory");
}

static int take_descriptor(int fd, struct descriptor_message *passing) {
  ssize_t received = recvmsg(fd, &passing->message, MSG_CMSG_CLOEXEC);
  struct cmsghdr *header = received == 1 ? CMSG_FIRSTHDR(&passing->message) : NULL;
  int passed = -1;
  if (header != NULL && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof passed)) {
    memcpy(&passed, CMSG_DATA(header), sizeof passed);
  }
  errno = received == 1 ? EMFILE : EAGAIN;  // the kernel drops a descriptor for which there is no room
  return passed;
}

enum status socket_receive_descriptor(int fd, int *out) {
  struct descriptor_message passing;
  TRY(prepare_message(fd, &passing));
  *out = DESCRIPTOR_OPEN(take_descriptor(fd, &passing));
  return *out >= 0 || errno == EAGAIN ? STATUS_OK : FAIL_ERRNO("cannot receive shared memory");
}
