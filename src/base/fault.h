// A sticky failure shared by threads: the first one raised stays, and every wait looks at it.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

// Zeroed means healthy.
struct fault {
  atomic_bool claimed;
  atomic_bool raised;  // released by fault_raise once `failure` is complete, acquired by fault_check
  struct failure failure;
};

// Stores `status` with this thread's message. Returns false if a fault was there already.
static inline bool fault_raise(struct fault *fault, enum status status) {
  if (atomic_exchange_explicit(&fault->claimed, true, memory_order_relaxed)) return false;
  failure_save(&fault->failure, status);
  atomic_store_explicit(&fault->raised, true, memory_order_release);
  return true;
}

// Makes the fault, if there is one, this thread's failure.
MUST_USE static inline enum status fault_check(const struct fault *fault) {
  if (!atomic_load_explicit(&fault->raised, memory_order_acquire)) return STATUS_OK;
  return failure_restore(&fault->failure);
}
