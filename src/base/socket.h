// Non-blocking stream sockets, TCP or local. Nothing here waits or raises SIGPIPE.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "base/address.h"

// A name in the abstract namespace, which leaves no file behind.
struct local_name {
  struct sockaddr_un address;
  socklen_t bytes;
};
struct local_name local_name_for(uint64_t token);

bool socket_has_ipv6(void);

// IPv6's wildcard address takes IPv4 too. A port of 0 in *address is replaced by the one chosen.
MUST_USE enum status socket_listen(union address *address, int *out);
MUST_USE enum status socket_listen_local(uint64_t token, int *out);

// These return a socket, or -1 with errno set. A connection that fails later shows its error at the first read.
int socket_accept(int listener);
int socket_start_connecting(const union address *address);
int socket_start_connecting_local(uint64_t token);

// Makes reads fail once the other host has been silent for about this long.
void socket_keep_alive(int fd, int64_t timeout_ns);

// These return the bytes moved, 0 if the call would block, or -1 with errno set (0 for an orderly end).
ssize_t socket_send(int fd, struct iovec *parts, size_t count);
ssize_t socket_receive(int fd, struct iovec *parts, size_t count);

// Reads nothing, so data may still be waiting.
bool socket_peer_has_closed(int fd);

// Over a local socket, and only between processes of one user. Receiving gives -1 if nothing has come yet.
bool socket_peer_is_same_user(int fd);
MUST_USE enum status socket_send_descriptor(int fd, int passed);
MUST_USE enum status socket_receive_descriptor(int fd, int *out);
