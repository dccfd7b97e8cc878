// A sticky failure shared by threads: the first one raised stays, and every wait looks at it.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

// Zeroed means healthy.
struct error_slot {
  atomic_bool claimed;
  atomic_bool raised;  // released by error_slot_set once `error` is complete, acquired by error_slot_check
  struct error error;
};

// Stores `status` with this thread's message. Returns false if a fault was there already.
static inline bool error_slot_set(struct error_slot *error_slot, enum status status) {
  if (atomic_exchange_explicit(&error_slot->claimed, true, memory_order_relaxed)) return false;
  error_save(&error_slot->error, status);
  atomic_store_explicit(&error_slot->raised, true, memory_order_release);
  return true;
}

// Makes the fault, if there is one, this thread's failure.
MUST_USE static inline enum status error_slot_check(const struct error_slot *error_slot) {
  if (!atomic_load_explicit(&error_slot->raised, memory_order_acquire)) return STATUS_OK;
  return error_restore(&error_slot->error);
}
