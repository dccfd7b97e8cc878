// Whether a rank is awake, asleep or gone, in a line of shared memory that its host's ranks read.
//
// A doorbell is a datagram socket, since a sleeper may have to watch TCP sockets too. Nobody fences between publishing
// and looking for sleepers, so a ring can be missed while a store is in flight. The sleeper's first nap is therefore
// short: a doorbell saves time, and correctness never depends on it.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/arithmetic.h"
#include "base/status.h"

struct presence {
  _Alignas(2 * CACHE_LINE_BYTES) _Atomic uint32_t asleep;  // cleared by whoever rings
  _Atomic uint32_t gone;  // released after the rank's last frame, acquired by presence_is_gone
  _Atomic uint64_t doorbell;
  _Atomic uint32_t has_recalled;  // its loans, since its call is about to return without waiting for them
  _Atomic uint32_t can_borrow;
  int32_t pid, arena_fd;  // constant once every rank has its fabric
};
_Static_assert(sizeof(struct presence) == 128, "shared between processes");

struct doorbell {
  int fd;
  uint64_t token;
};

MUST_USE enum status doorbell_open(struct doorbell *out);
void doorbell_drain(const struct doorbell *doorbell);

// Rings the bell named `token`, using the socket of `own`. Safe from any thread.
__attribute__((noinline)) void doorbell_ring(const struct doorbell *own, uint64_t token);

static inline bool presence_is_gone(const struct presence *presence) {
  return atomic_load_explicit(&presence->gone, memory_order_acquire);
}

// Asked after reading a loan: if not, all that was read was still the lender's to give. This is a sequence lock's
// pattern.
static inline bool presence_has_recalled(const struct presence *presence) {
#ifndef __SANITIZE_THREAD__  // which cannot follow fences, and does not see through a second mapping either
  atomic_thread_fence(memory_order_acquire);
#endif
  return atomic_load_explicit(&presence->has_recalled, memory_order_relaxed);
}

static inline void presence_wake(struct presence *presence, const struct doorbell *own) {
  if (atomic_load_explicit(&presence->asleep, memory_order_relaxed) &&
      atomic_exchange_explicit(&presence->asleep, 0, memory_order_relaxed)) {
    doorbell_ring(own, atomic_load_explicit(&presence->doorbell, memory_order_relaxed));
  }
}
