// Chooses the network interface to listen on, by NCCL's rules.
// Threads: any.
#pragma once
#include <net/if.h>

#include "base/address.h"

struct interface {
  char name[IF_NAMESIZE];
  union address address, mask;
  const char *reason;  // why it was chosen
};

// The running interfaces in the system's order, an entry per address that NCCL_SOCKET_FAMILY allows.
struct interfaces {
  struct interface *items;  // owned
  size_t count;
};

MUST_USE enum status interfaces_list(struct interfaces *out);

// `root` is the address that the ranks meet at, or NULL if that is to have no say.
MUST_USE enum status interfaces_choose(const struct interfaces *all, const union address *root, struct interface *out);

// The same among this machine's.
MUST_USE enum status interface_choose(const union address *root, struct interface *out);

// Parses the root's `host:port`, which came from the variable `origin`. Debian maps a machine's own name to 127.0.1.1,
// which is of no use to other machines, so such a name becomes the address of the chosen interface.
MUST_USE enum status interface_resolve_root(const char *text, const char *origin, union address *out,
                                            bool *is_own_name);

struct interfaces_text {
  char text[MESSAGE_BYTES / 2];
};

// This machine's, as in `lo 127.0.0.1, eth0 10.0.0.2`.
struct interfaces_text interfaces_describe(void);

// 127.0.0.1, or ::1 where that is all there is.
union address interface_loopback(void);

bool interface_has_address(const union address *address);
