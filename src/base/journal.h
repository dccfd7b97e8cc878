// A rank's recent collectives, kept so that ranks which never see each other's frames can still compare calls.
// Threads: one writes, and any may read.
#pragma once
#include <stdatomic.h>

#include "base/signature.h"

enum { JOURNAL_ENTRIES = 256 };

// The writer releases every store and a reader acquires every load, so a reader that saw part of a newer entry also
// sees a `latest` that tells it so.
struct journal {
  _Atomic uint64_t latest;  // the number of the last collective started
  _Atomic uint64_t entries[JOURNAL_ENTRIES][2];
};

static inline uint64_t journal_latest(const struct journal *journal) {
  return atomic_load_explicit(&journal->latest, memory_order_acquire);
}

static inline void journal_record(struct journal *journal, uint64_t number, struct signature signature) {
  atomic_store_explicit(&journal->entries[number % JOURNAL_ENTRIES][0], signature.what, memory_order_release);
  atomic_store_explicit(&journal->entries[number % JOURNAL_ENTRIES][1], signature.how, memory_order_release);
  atomic_store_explicit(&journal->latest, number, memory_order_release);
}

// False if the call has not been made, or is too long ago.
static inline bool journal_find(const struct journal *journal, uint64_t number, struct signature *out) {
  if (number == 0 || number > journal_latest(journal)) return false;
  out->what = atomic_load_explicit(&journal->entries[number % JOURNAL_ENTRIES][0], memory_order_acquire);
  out->how = atomic_load_explicit(&journal->entries[number % JOURNAL_ENTRIES][1], memory_order_acquire);
  return journal_latest(journal) - number < JOURNAL_ENTRIES - 1;
}
