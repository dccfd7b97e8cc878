// IPv4 and IPv6 socket addresses.
// Threads: any.
#pragma once
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "base/status.h"

union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};
_Static_assert(sizeof(union address) == 28, "addresses travel in unique ids");

struct address_text {
  char text[80];
};

// Accepts `ipv4:port`, `name:port` and `[ipv6]:port`, the last with an optional `%interface`.
MUST_USE enum status address_parse(const char *text, union address *out);

// Whether the text has one of those forms, whatever its name resolves to.
bool address_is_well_formed(const char *text);

// From NCCL_SOCKET_FAMILY; AF_UNSPEC for either. A malformed value gets a warning, and is ignored.
int address_wanted_family(void);

// Writes the `host:port` that NCCL makes of a malformed NCCL_COMM_ID, or returns false if it makes none that can work.
bool address_read_as_nccl_does(const char *text, char *out, size_t size);

// Leaves out a port of 0.
struct address_text address_format(const union address *address);

union address address_from(const struct sockaddr *address);
socklen_t address_bytes(const union address *address);
bool address_is_loopback(const union address *address);
bool address_is_link_local(const union address *address);  // IPv6 only

// Compares the bits set in `mask`, or the whole host part if it is NULL.
bool address_same_network(const union address *a, const union address *b, const union address *mask);
