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
};
_Static_assert(sizeof(struct presence) == 128, "shared between processes");

struct doorbell {
  int fd;
  uint64_t token;
};

MUST_USE enum status doorbell_open(struct doorbell *out);
void doorbell_drain(const struct doorbell *doorbell);

// Rings the bell named `token`, using the socket of `own`. Safe from any thread.
void doorbell_ring(const struct doorbell *own, uint64_t token);

static inline bool presence_is_gone(const struct presence *presence) {
  return atomic_load_explicit(&presence->gone, memory_order_acquire);
}

static inline void presence_wake(struct presence *presence, const struct doorbell *own) {
  if (atomic_load_explicit(&presence->asleep, memory_order_relaxed) &&
      atomic_exchange_explicit(&presence->asleep, 0, memory_order_relaxed)) {
    doorbell_ring(own, atomic_load_explicit(&presence->doorbell, memory_order_relaxed));
  }
}
