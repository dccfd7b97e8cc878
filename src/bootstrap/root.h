// The rendezvous server behind a unique id. Ranks check in, and each is told where its parent in the control tree is.
// The root stays until they have all said that the tree stands, so that it can tell everyone of a failure before that.
// Threads: any; the root lives on the service thread and frees itself.
#pragma once
#include "bootstrap/service.h"

// The contents of an ncclUniqueId.
struct job_id {
  uint32_t magic;
  uint16_t is_fixed;    // made from an address: rank 0 has yet to start the root
  uint8_t is_own_name;  // that address is from a name that means loopback on its own host
  uint8_t is_brokered;  // `root` has the broker's name, the id's number as token and its maker's pid as locality
  struct contact root;
  struct secret secret;
};
enum { JOB_ID_BYTES = 128 };
_Static_assert(sizeof(struct job_id) == 80, "must fit a unique id");

// Starts a root with a random secret on the interface.
MUST_USE enum status root_start(const union address *interface, struct job_id *out);

// The same for an id that is to grow a communicator.
MUST_USE enum status root_start_for(const union address *interface, const struct endpoint *grown, struct job_id *out);

// Starts the root that a fixed id names.
MUST_USE enum status root_start_fixed(const struct job_id *id);

// Ends a root of this process that nobody will use.
void root_cancel(const struct job_id *id);

// Under the service lock. When a communicator or its grow fails, the new ranks at its roots are told. When it ends, so
// do the roots that have failed.
void roots_fail_for(const struct endpoint *grown, const struct error *error);
void roots_forget(const struct endpoint *grown);
