// One reliable, unconnected endpoint of libfabric, with its completion queue and the only memory that it ever sees.
// Threads: one at a time.
#pragma once
#include "transport/ofi/provider.h"

struct ofi_endpoint {
  struct ofi_provider provider;
  struct ofi_fabric *fabric;
  struct ofi_domain *domain;
  struct ofi_av *av;
  struct ofi_cq *cq;
  struct ofi_ep *ep;
  struct ofi_mr *mr;  // NULL if the provider asks for no registration
  void *descriptor;   // of `memory`, for sends and receives
  char *memory;       // owned; a forked child does not get it
  size_t memory_bytes;
  bool is_open;
  int wait_fd;  // borrowed; -1 if the provider has none
};

// Writes the endpoint's description and name to `contact`. On failure, it must still be closed.
MUST_USE enum status ofi_endpoint_open(const union address *address, int ranks, size_t memory_bytes,
                                       struct ofi_endpoint *out, struct fabric_contact *contact);

// Accepts a zeroed one. Sends and receives that are under way are dropped. `is_cut_short` says that a
// transfer was, in which case an endpoint of rxm stays open for good, with its memory.
void ofi_endpoint_close(struct ofi_endpoint *endpoint, bool is_cut_short);

// The address by which sends name the endpoint of that contact.
MUST_USE enum status ofi_endpoint_resolve(struct ofi_endpoint *endpoint, const struct fabric_contact *contact,
                                          uint64_t *out);

// For an endpoint that has a `wait_fd`. Whether that will become readable at the next event. If not, there may be work
// already.
bool ofi_endpoint_try_wait(struct ofi_endpoint *endpoint);
