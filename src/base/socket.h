// Non-blocking stream sockets, TCP or local. Nothing here waits or raises SIGPIPE.
// Threads: any.
#pragma once
#include <pthread.h>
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

// Reads TUTTI_TCP_CONGESTION for the connections that this process makes or accepts from now on.
MUST_USE enum status socket_read_settings(void);

// IPv6's wildcard address takes IPv4 too. A port of 0 in *address is replaced by the one chosen.
MUST_USE enum status socket_listen(union address *address, int *out);
MUST_USE enum status socket_listen_local(uint64_t token, int *out);

// These return a socket, or -1 with errno set. A connection that fails later shows its error at the first read.
int socket_accept(int listener);
int socket_start_connecting(const union address *address);
int socket_start_connecting_local(uint64_t token);

// Makes the kernel ask the other host for a sign of life whenever an idle socket has had none for this long. False
// unless the socket is TCP.
bool socket_keep_alive(int fd, int seconds);

// What the other host has yet to acknowledge. 0 once it has closed the socket, and for one that is not TCP.
size_t socket_undelivered_bytes(int fd);

// Whether an error of a socket is the network's or the peer's doing, and whether it is the network's.
bool socket_error_is_remote(int error);
bool socket_error_is_outage(int error);

// These return the bytes moved, 0 if the call would block, or -1 with errno set (0 for an orderly end).
ssize_t socket_send(int fd, struct iovec *parts, size_t count);
ssize_t socket_receive(int fd, struct iovec *parts, size_t count);

// A socket that one thread reads, and that another may drain into memory ahead of it.
struct drainable_socket {
  int fd;  // borrowed
  pthread_mutex_t mutex;
  char *drained;  // owned
  size_t at, end, capacity;
};

// As socket_receive, starting with what has been drained.
ssize_t socket_receive_drained(struct drainable_socket *socket, struct iovec *parts, size_t count);

// Takes all that has come. Returns false at the end of the connection, or without memory.
bool socket_drain(struct drainable_socket *socket);

// Reads nothing, so data may still be waiting.
bool socket_peer_has_closed(int fd);

// Over a local socket, and only between processes of one user. Receiving gives -1 if nothing has come yet.
bool socket_peer_is_same_user(int fd);
MUST_USE enum status socket_send_descriptor(int fd, int passed);
MUST_USE enum status socket_receive_descriptor(int fd, int *out);
