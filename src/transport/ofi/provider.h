// Loads libfabric, and picks the provider and the interface that a rank will use. The library is never unloaded.
// Threads: any.
#pragma once
#include "transport/ofi/api.h"
#include "transport/transport.h"

// What a provider must carry: in a send that needs no registered memory, and in any other.
enum { OFI_INJECTED_BYTES = 48, OFI_LARGEST_MESSAGE_BYTES = REMOTE_FRAME_BYTES + OFI_INJECTED_BYTES };

#define OFI_POINTER(name, version, result, ...) result (*name)(__VA_ARGS__);
extern struct ofi_functions { OFI_FUNCTIONS(OFI_POINTER) } ofi_functions;  // set once ofi_provider_find has succeeded

struct ofi_provider {
  struct ofi_info *list;  // owned
  struct ofi_info *info;  // the chosen one of those
};

// Takes libfabric's first choice among the providers that can reach other hosts. If that one offers the interface
// which has `address`, it takes that interface.
MUST_USE enum status ofi_provider_find(const union address *address, struct ofi_provider *out);

// Accepts a zeroed one.
void ofi_provider_release(struct ofi_provider *provider);

void ofi_provider_describe(const struct ofi_provider *provider, struct fabric_description *out);

// Sets this thread's error, for a call of libfabric's that has returned `result`.
MUST_USE enum status ofi_fail(const char *function, ssize_t result);
