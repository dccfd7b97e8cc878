// Whether a rank is awake, asleep or gone, in a line of shared memory that its host's ranks read.
//
// A doorbell is a datagram socket, since a sleeper may have to watch TCP sockets too. Nobody fences between publishing
// and looking for sleepers, so a ring can be missed while a store is in flight. The sleeper's first nap is therefore
// short: a doorbell saves time, and correctness never depends on it.
// Threads: any, in any process of the host.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/arithmetic.h"
#include "base/status.h"

struct rank_state {
  _Alignas(2 * CACHE_LINE_BYTES) _Atomic uint32_t asleep;  // cleared by whoever rings
  _Atomic uint32_t gone;  // released after the rank's last frame, acquired by rank_state_is_gone
  _Atomic uint64_t doorbell;
  _Atomic uint32_t has_cancelled_zcopy;  // since its call is about to return without waiting for those sends
  _Atomic uint32_t has_failed;           // set before `gone`, if the rank goes because of an error
  int32_t pid;                           // constant once every rank has its link table
};
_Static_assert(sizeof(struct rank_state) == 128, "shared between processes");

struct doorbell {
  int fd;
  uint64_t token;
};

MUST_USE enum status doorbell_open(struct doorbell *out);
void doorbell_drain(const struct doorbell *doorbell);

// Rings the doorbell named `token`, using the socket of `own`. Safe from any thread.
__attribute__((noinline)) void doorbell_ring(const struct doorbell *own, uint64_t token);

static inline bool rank_state_is_gone(const struct rank_state *state) {
  return atomic_load_explicit(&state->gone, memory_order_acquire);
}

// Asked after reading a zero-copy send: if not, all that was read was still the sender's to give. This is a sequence
// lock's pattern.
static inline bool rank_state_has_cancelled_zcopy(const struct rank_state *state) {
#ifndef __SANITIZE_THREAD__  // which cannot follow fences, and does not see through a second mapping either
  atomic_thread_fence(memory_order_acquire);
#endif
  return atomic_load_explicit(&state->has_cancelled_zcopy, memory_order_relaxed);
}

static inline void rank_state_wake(struct rank_state *state, const struct doorbell *own) {
  if (atomic_load_explicit(&state->asleep, memory_order_relaxed) &&
      atomic_exchange_explicit(&state->asleep, 0, memory_order_relaxed)) {
    doorbell_ring(own, atomic_load_explicit(&state->doorbell, memory_order_relaxed));
  }
}
