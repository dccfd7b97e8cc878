// The plans of one communicator. A plan holds the choice of algorithm, this rank's program and its resolved steps, so a
// repeated call finds all of them with one lookup.
// Threads: whoever holds the communicator's handle. Another thread may run a plan that is pinned, and unpin it.
#pragma once
#include <stdatomic.h>

#include "base/hash.h"
#include "engine/op.h"
#include "tune/choice.h"

// What a plan depends on, besides the communicator.
struct plan_key {
  uint64_t call;    // the count, collective and type
  uint64_t root;    // and above it, the call's config
  uint64_t choice;  // a tuner plugin's answer, or 0
};

static inline struct plan_key plan_key_of(enum collective collective, size_t count, enum datatype type, int root) {
  return (struct plan_key){count << 8 | collective << 4 | type, (uint64_t)root, 0};
}
static inline size_t plan_key_count(const struct plan_key *key) { return key->call >> 8; }
static inline enum collective plan_key_collective(const struct plan_key *key) { return key->call >> 4 & 15; }
static inline int plan_key_root(const struct plan_key *key) { return (int)(key->root % MAX_RANKS); }
void plan_key_add_config(struct plan_key *key, struct call_config config);

struct cached_plan {
  struct plan_key key;
  struct cached_plan *next;  // in its bucket
  uint64_t pins;
  _Atomic uint64_t unpins;  // released by the one thread at a time that ends calls, and acquired by eviction
  bool asks_plugin;
  struct plan plan;
  struct options options;  // all that does not depend on the plugin
  struct step steps[];
};

struct plan_cache {
  struct chooser chooser;
  int rank;
  const int *by_host;     // borrowed; the ranks, host by host
  size_t uncached_bytes;  // results this large would only flush the cache
  unsigned epoch;
  int *positions;  // owned; the inverse of `by_host`, or NULL if that changes nothing
  int bucket_bits;
  struct cached_plan **buckets;  // owned
  size_t count, limit;           // at the limit, plans that are not pinned are dropped
};

// The caller then sets up the chooser. On failure, the cache must still be destroyed. Destroying accepts a zeroed one.
MUST_USE enum status plan_cache_create(struct plan_cache *cache, int rank, const struct topology *topology,
                                       const int *by_host, size_t uncached_bytes);
void plan_cache_destroy(struct plan_cache *cache);

// Gives back the memory that a large group has taken. Call when no plan is pinned.
void plan_cache_trim(struct plan_cache *cache);

// Makes later calls choose anew. Every rank must do so between the same two calls, or their signatures differ.
void plan_cache_begin_epoch(struct plan_cache *cache);

MUST_USE enum status plan_cache_add(struct plan_cache *cache, const struct plan_key *key, struct cached_plan **out);

static inline struct cached_plan **plan_cache_bucket(const struct plan_cache *cache, const struct plan_key *key) {
  return &cache->buckets[hash_slot(key->call + (key->root << 40) + key->choice, cache->bucket_bits)];
}

// The plan lasts until the next lookup, unless it is pinned.
MUST_USE static inline enum status plan_cache_find(struct plan_cache *cache, const struct plan_key *key,
                                                   struct cached_plan **out) {
  for (*out = *plan_cache_bucket(cache, key); *out != NULL; *out = (*out)->next) {
    const struct plan_key *own = &(*out)->key;
    if (own->call == key->call && own->root == key->root && own->choice == key->choice) return STATUS_OK;
  }
  return plan_cache_add(cache, key, out);
}

// For a plan that `asks_plugin`: replaces it with the one for the tuner's answer. The tuner is asked every time, since
// it may count calls. `grouped` counts the communicator's collectives in the call's group.
MUST_USE enum status plan_cache_ask_plugin(struct plan_cache *cache, int grouped, bool is_registered,
                                           struct cached_plan **plan);

static inline void plan_pin(struct plan *plan) { CONTAINER_OF(plan, struct cached_plan, plan)->pins++; }

// For the thread that pinned it, if its call is not going to run.
static inline void plan_take_back_pin(struct plan *plan) { CONTAINER_OF(plan, struct cached_plan, plan)->pins--; }

// For the thread that ends its call.
static inline void plan_unpin(struct plan *plan) {
  _Atomic uint64_t *unpins = &CONTAINER_OF(plan, struct cached_plan, plan)->unpins;
  atomic_store_explicit(unpins, atomic_load_explicit(unpins, memory_order_relaxed) + 1, memory_order_release);
}
