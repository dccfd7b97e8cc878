// A rank's recent collectives, kept so that ranks which never see each other's frames can still compare calls.
// Threads: one writes, and any may read.
#pragma once
#include <stdatomic.h>

#include "base/signature.h"

enum { CALL_HISTORY_ENTRIES = 256 };

// The writer releases every store and a reader acquires every load, so a reader that saw part of a newer entry also
// sees a `latest` that tells it so.
struct call_history {
  _Atomic uint64_t latest;  // the number of the last collective started
  _Atomic uint64_t entries[CALL_HISTORY_ENTRIES][2];
};

static inline uint64_t call_history_latest(const struct call_history *history) {
  return atomic_load_explicit(&history->latest, memory_order_acquire);
}

static inline void call_history_record(struct call_history *history, uint64_t number, struct signature signature) {
  atomic_store_explicit(&history->entries[number % CALL_HISTORY_ENTRIES][0], signature.what, memory_order_release);
  atomic_store_explicit(&history->entries[number % CALL_HISTORY_ENTRIES][1], signature.how, memory_order_release);
  atomic_store_explicit(&history->latest, number, memory_order_release);
}

// False if the call has not been made, or is too long ago.
static inline bool call_history_find(const struct call_history *history, uint64_t number, struct signature *out) {
  if (number == 0 || number > call_history_latest(history)) return false;
  out->what = atomic_load_explicit(&history->entries[number % CALL_HISTORY_ENTRIES][0], memory_order_acquire);
  out->how = atomic_load_explicit(&history->entries[number % CALL_HISTORY_ENTRIES][1], memory_order_acquire);
  return call_history_latest(history) - number < CALL_HISTORY_ENTRIES - 1;
}
