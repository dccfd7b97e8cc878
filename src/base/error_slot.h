// Why a communicator has stopped. The slot keeps its first error, and notes whether the program has revoked or aborted
// it. Every wait checks the slot, for the price of one load.
// Threads: any.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

enum stop_reason { STOP_ERROR = 1, STOP_REVOKED = 2, STOP_ABORTED = 4, STOP_ANY = 7 };

// Zeroed means healthy.
struct error_slot {
  atomic_uint reasons;  // STOP_ERROR is released once `error` is complete
  atomic_bool is_claimed;
  bool follows_revoke;  // the error came after the revoke, which then stays the reason given
  struct error error;
};

static inline bool error_slot_has(const struct error_slot *slot, unsigned reasons) {
  return atomic_load_explicit(&slot->reasons, memory_order_acquire) & reasons;
}

static inline void error_slot_add(struct error_slot *slot, unsigned reasons) {
  atomic_fetch_or_explicit(&slot->reasons, reasons, memory_order_release);
}

// Stores this thread's error. Returns false if there was one already.
static inline bool error_slot_set(struct error_slot *slot, enum status status) {
  if (atomic_exchange_explicit(&slot->is_claimed, true, memory_order_relaxed)) return false;
  error_save(&slot->error, status);
  slot->follows_revoke = error_slot_has(slot, STOP_REVOKED) && !error_slot_has(slot, STOP_ABORTED);
  error_slot_add(slot, STOP_ERROR);
  return true;
}

// If the communicator has stopped for one of the reasons, makes the first of them this thread's error.
MUST_USE static inline enum status error_slot_check(const struct error_slot *slot, unsigned reasons) {
  unsigned found = atomic_load_explicit(&slot->reasons, memory_order_acquire) & reasons;
  if (found == 0) return STATUS_OK;
  if ((found & STOP_ERROR) && !((found & STOP_REVOKED) && slot->follows_revoke)) return error_restore(&slot->error);
  return found & STOP_ABORTED ? FAIL(STATUS_USAGE, "the communicator was aborted")
                              : FAIL(STATUS_USAGE, "the communicator was revoked");
}
