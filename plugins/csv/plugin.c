// The tuner that follows the rules in NCCL_TUNER_CONFIG_FILE.
#include <inttypes.h>
#include <stdatomic.h>

#include "plugins/readers/values.h"
#include "plugins/rules/index.h"

struct state {
  struct rule_index index;
  struct rules rules;
  _Atomic uint64_t *hits;  // owned; first the calls that matched nothing, then one count per rule
  char path[];
};

static void pass_warning(void *tuner, const char *message) {
  TUTTI_TUNER_WARN((tuttiTuner *)tuner, "TUNER/csv: %s", message);
}

static void release(struct state *state) {
  rule_index_destroy(&state->index);
  rules_destroy(&state->rules);
  free(state->hits);
  free(state);
}

static bool load(tuttiTuner *tuner, struct state *state) {
  if (!rule_file_read(state->path, (struct warner){pass_warning, tuner}, &state->rules)) return false;
  state->hits = calloc(state->rules.count + 1, sizeof *state->hits);
  if (state->hits == NULL || !rule_index_create(&state->rules, tuner->ranks, tuner->nodes, &state->index)) {
    pass_warning(tuner, "out of memory");
    return false;
  }
  TUTTI_TUNER_INFO(tuner, "TUNER/csv: %s has %zu rules, %zu of them for %zu ranks on %zu nodes", state->path,
                   state->rules.count, state->index.rules, tuner->ranks, tuner->nodes);
  return true;
}

static bool start(tuttiTuner *tuner) {
  const char *path = rule_file_path();
  if (path == NULL) {
    pass_warning(tuner, "NCCL_TUNER_CONFIG_FILE is not set, so this tuner changes nothing");
    return false;
  }
  struct state *state = tuner->state = calloc(1, sizeof *state + strlen(path) + 1);
  if (state == NULL) return pass_warning(tuner, "out of memory"), false;
  memcpy(state->path, path, strlen(path) + 1);
  if (load(tuner, state)) return true;
  release(state);
  return false;
}

static void decide(tuttiTunerCall *call) {
  const struct state *state = call->tuner->state;
  _Atomic uint64_t *hits = &state->hits[rule_index_apply(&state->index, call) - NO_RULE];
  // Only version 1 shares the counts between threads. It may lose a hit, which spares the others a locked addition.
  atomic_store_explicit(hits, atomic_load_explicit(hits, memory_order_relaxed) + 1, memory_order_relaxed);
}

static void stop(tuttiTuner *tuner) {
  struct state *state = tuner->state;
  size_t unused = 0;
  for (size_t place = 0; place < state->rules.count; place++) {
    const struct rule *rule = &state->rules.items[place];
    uint64_t hits = state->hits[place + 1];
    unused += hits == 0;
    if (hits == 0) continue;
    TUTTI_TUNER_INFO(tuner, "TUNER/csv: %s:%d: %" PRIu64 " hits (%s %s/%s)", state->path, rule->line, hits,
                     file_collective_names[rule->collective],
                     rule->algorithm == TUTTI_ANY ? "any" : file_algorithm_names[rule->algorithm],
                     rule->protocol == TUTTI_ANY ? "any" : file_protocol_names[rule->protocol]);
  }
  TUTTI_TUNER_INFO(tuner, "TUNER/csv: %zu rules had no hits, and %" PRIu64 " calls matched no rule", unused,
                   (uint64_t)state->hits[0]);
  release(state);
}

TUTTI_TUNER_PLUGIN_WITH_STATE("csv", decide, start, stop)
