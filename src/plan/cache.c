#include "plan/cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

// Enough for a few sizes of transfer with every peer, and for the sizes of a model's layers.
enum { LEAST_PLANS = 256, PLANS_PER_RANK = 4, MOST_KEPT_PLANS = 4096 };

// The root takes the low bits of a key's `root`, and the config the rest.
enum { CELLS_SHIFT = 20, FEWEST_SHIFT = 44, MOST_SHIFT = 48, BINDING_SHIFT = 52 };
_Static_assert(MAX_RANKS <= 1 << CELLS_SHIFT && CELLS < FEWEST_SHIFT - CELLS_SHIFT && MAX_CHANNELS < 16, "they fit");

void plan_key_add_config(struct plan_key *key, struct call_config config) {
  key->root |= (uint64_t)config.cells << CELLS_SHIFT | (uint64_t)config.fewest_channels << FEWEST_SHIFT |
               (uint64_t)config.most_channels << MOST_SHIFT | (uint64_t)config.is_binding << BINDING_SHIFT;
}

// Both ends of a transfer must reach one choice, so they ask one question.
static struct tuner_query query_of(const struct plan_key *key) {
  enum collective collective = plan_key_collective(key);
  struct call_config config = {(cell_set)(key->root % (UINT64_C(1) << FEWEST_SHIFT) >> CELLS_SHIFT),
                               key->root >> FEWEST_SHIFT & 15, key->root >> MOST_SHIFT & 15,
                               key->root >> BINDING_SHIFT};
  return (struct tuner_query){collective == COLLECTIVE_RECV ? COLLECTIVE_SEND : collective,
                              plan_key_count(key) * datatype_traits[key->call & 15].bytes, config};
}

static size_t usual_limit(int ranks) { return LEAST_PLANS + PLANS_PER_RANK * (size_t)ranks; }

// Makes room for twice as many plans as there are. Without memory for that, the chains just get longer.
static bool resize(struct plan_cache *cache, int ranks) {
  cache->limit = max_size(usual_limit(ranks), 2 * cache->count);
  struct cached_plan **old = cache->buckets;
  int old_bits = cache->bucket_bits, bits = floor_log2((int)min_size(cache->limit, INT32_MAX));
  struct cached_plan **buckets = bits != old_bits ? calloc((size_t)1 << bits, sizeof(struct cached_plan *)) : NULL;
  if (buckets == NULL) return old != NULL;
  cache->buckets = buckets;
  cache->bucket_bits = bits;
  for (size_t i = 0; old != NULL && i < (size_t)1 << old_bits; i++) {
    for (struct cached_plan *entry, **bucket; (entry = old[i]) != NULL; *bucket = entry) {
      old[i] = entry->next;
      bucket = plan_cache_bucket(cache, &entry->key);
      entry->next = *bucket;
    }
  }
  free(old);
  return true;
}

enum status plan_cache_create(struct plan_cache *cache, int rank, const struct topology *topology, const int *by_host,
                              size_t uncached_bytes) {
  int ranks = topology->shape.ranks;
  cost_model_init(&cache->chooser.cost_model, topology);
  cache->rank = rank;
  cache->by_host = by_host;
  cache->uncached_bytes = uncached_bytes;
  bool is_reordered = false;
  for (int position = 0; position < ranks; position++) is_reordered |= by_host[position] != position;
  if (is_reordered) cache->positions = calloc((size_t)ranks, sizeof(int));
  if (!resize(cache, ranks) || (is_reordered && cache->positions == NULL)) return FAIL_NO_MEMORY("a communicator");
  for (int position = 0; is_reordered && position < ranks; position++) cache->positions[by_host[position]] = position;
  return STATUS_OK;
}

// With `retires`, a plan that is pinned stays too, but no lookup finds it again.
static void drop_plans(struct plan_cache *cache, bool drops_pinned, bool retires) {
  for (size_t bucket = 0; cache->buckets != NULL && bucket < (size_t)1 << cache->bucket_bits; bucket++) {
    for (struct cached_plan **at = &cache->buckets[bucket], *entry; (entry = *at) != NULL;) {
      if (!drops_pinned && entry->pins != atomic_load_explicit(&entry->unpins, memory_order_acquire)) {
        if (retires) entry->key.call = UINT64_MAX;
        at = &entry->next;
        continue;
      }
      *at = entry->next;
      cache->count--;
      free(entry->plan.resolved);
      free(entry);
    }
  }
}

void plan_cache_destroy(struct plan_cache *cache) {
  drop_plans(cache, true, false);
  free(cache->buckets);
  free(cache->positions);
}

static void evict(struct plan_cache *cache) {
  drop_plans(cache, false, false);
  resize(cache, cache->chooser.cost_model.topology.shape.ranks);
}

__attribute__((noinline)) void plan_cache_trim(struct plan_cache *cache) {
  if (cache->count > MOST_KEPT_PLANS && cache->count > usual_limit(cache->chooser.cost_model.topology.shape.ranks))
    evict(cache);
}

void plan_cache_begin_epoch(struct plan_cache *cache) {
  cache->epoch++;
  drop_plans(cache, false, true);
}

static void apply_choice(const struct plan_cache *cache, const struct choice *choice, struct plan *plan) {
  bool is_p2p = collective_is_p2p(plan->collective);
  plan->schedule = choice->schedule;
  plan->protocol = choice->protocol;
  plan->chunk_bytes = choice->chunk_bytes;
  plan->chooser = choice->chooser;
  plan->cost = plan->bytes > 0 ? choice->cost : 0;
  size_t even = divide_up(plan->bytes, (size_t)choice->channels);
  plan->share_bytes = round_up(even, even >= 16 * (size_t)CACHE_LINE_BYTES ? CACHE_LINE_BYTES : CHUNK_UNIT_BYTES);
  // An empty transfer still takes its place in the order, so it sends a frame.
  plan->channels = plan->bytes > 0 ? (int)divide_up(plan->bytes, plan->share_bytes) : is_p2p;
  plan->signature = signature_begin(&(struct call_fields){
      is_p2p ? COLLECTIVE_SEND : plan->collective, plan->bytes / datatype_traits[plan->type].bytes, plan->type,
      .schedule = plan->schedule, .epoch = cache->epoch, .protocol = plan->protocol, .channels = plan->channels,
      .chunk_bytes = plan->chunk_bytes});
}

static void generate(const struct plan_cache *cache, struct plan *plan, struct program *program) {
  const struct collective_traits *traits = &collective_traits[plan->collective];
  struct request request = {plan->collective, cache->chooser.cost_model.topology.shape, cache->rank, plan->root};
  if (cache->positions != NULL && schedule_is_by_host(plan->schedule)) {
    plan->ranks = cache->by_host;
    request.rank = cache->positions[request.rank];
    if (traits->rooted) request.root = cache->positions[request.root];
  }
  schedule_generate(plan->schedule, &request, program);
  plan->footprint = program->footprint;
  plan->stage_count = program->stage_count;
  plan->step_count = program->step_count;
  memcpy(plan->stages, program->stages, (size_t)program->stage_count * sizeof *plan->stages);
  plan->has_parts = collective_has_parts(plan->collective);
  size_t parts = extent_is_all(traits->output) ? (size_t)request.shape.ranks : 1;
  plan->may_bypass_cache = plan->bytes * parts >= cache->uncached_bytes;
  for (int i = 0; i < program->step_count; i++) plan->may_bypass_cache &= program->steps[i].src != BUFFER_OUTPUT;
}

static enum status insert(struct plan_cache *cache, const struct plan_key *key, const struct choice *choice,
                          struct cached_plan **out) {
  struct plan plan = {plan_key_collective(key), key->call & 15, plan_key_root(key), .bytes = query_of(key).bytes,
                      .reduction_for = REDOPS};
  struct program program;
  apply_choice(cache, choice, &plan);
  generate(cache, &plan, &program);
  if (cache->rank == 0 && log_wants(LOG_TRACE, LOG_TUNING)) {
    log_write(LOG_TRACE, HERE, "Plan: %s of %zu bytes by schedule %s, %s, chunks of %zu bytes, estimate %.2f us",
              collective_traits[plan.collective].name, plan.bytes, schedule_name(plan.schedule),
              protocol_names[plan.protocol], plan.chunk_bytes, plan.cost);
  }
  if (cache->count >= cache->limit) evict(cache);
  size_t step_bytes = (size_t)program.step_count * sizeof *program.steps;
  struct cached_plan *entry = *out = malloc(sizeof *entry + step_bytes), **bucket = plan_cache_bucket(cache, key);
  if (entry == NULL) return FAIL_NO_MEMORY("the plan of a call");
  *entry = (struct cached_plan){*key, *bucket, .plan = plan};
  entry->plan.steps = memcpy(entry->steps, program.steps, step_bytes);
  *bucket = entry;
  cache->count++;
  return STATUS_OK;
}

__attribute__((noinline)) enum status plan_cache_add(struct plan_cache *cache, const struct plan_key *key,
                                                     struct cached_plan **out) {
  struct tuner_query query = query_of(key);
  struct options options = {.best = {SCHEDULE_COPY, PROTOCOL_SIMPLE, 1, MAX_CHUNK_BYTES, .chooser = "model"}};
  bool is_to_self = query.collective == COLLECTIVE_SEND && plan_key_root(key) == cache->rank;
  if (!is_to_self) TRY(chooser_list_options(&cache->chooser, &query, &options));
  TRY(insert(cache, key, &options.best, out));
  (*out)->options = options;
  (*out)->asks_plugin = chooser_has_plugin_for(&cache->chooser, query.collective) && query.bytes > 0;
  return STATUS_OK;
}

__attribute__((noinline)) enum status plan_cache_ask_plugin(struct plan_cache *cache, int grouped, bool is_registered,
                                                            struct cached_plan **plan) {
  struct plan_key key = (*plan)->key;
  struct tuner_query query = query_of(&key);
  const struct options *options = &(*plan)->options;
  struct choice choice = chooser_ask_plugin(&cache->chooser, &query, options, grouped, is_registered);
  unsigned chooser = choice.chooser == options->best.chooser ? 1 : choice.chooser == cache->chooser.tuner.name ? 2 : 3;
  key.choice = choice.chunk_bytes << 24 | (unsigned)choice.channels << 16 | choice.schedule << 8 |
               choice.protocol << 4 | chooser;
  for (*plan = *plan_cache_bucket(cache, &key); *plan != NULL; *plan = (*plan)->next) {
    if (memcmp(&(*plan)->key, &key, sizeof key) != 0) continue;
    (*plan)->plan.cost = choice.cost;
    return STATUS_OK;
  }
  return insert(cache, &key, &choice, plan);
}
