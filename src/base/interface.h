// Chooses the network interface to listen on, by NCCL's rules.
#pragma once
#include <net/if.h>

#include "base/address.h"

struct interface {
  char name[IF_NAMESIZE];
  union address address, mask;
  const char *reason;  // why it was chosen
};

// 127.0.0.1, or ::1 where that is all there is.
union address interface_loopback(void);

bool interface_has_address(const union address *address);

// `root` is the address in NCCL_COMM_ID, or NULL.
MUST_USE enum status interface_choose(const union address *root, struct interface *out);
