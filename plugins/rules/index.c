#include "plugins/rules/index.h"

// What a decision needs of a rule, small enough for thousands to stay in the cache.
struct candidate {
  int32_t place;
  int8_t algorithm, protocol, channels, reg_buff;
};

static bool cut_spans(struct rule_set *set, const struct rule *rules, size_t count) {
  size_t *starts = calloc(2 * count + 1, sizeof *starts);
  if (starts == NULL) return false;
  for (size_t i = 0; i < count; i++) {
    starts[2 * i] = rules[i].min_bytes;
    starts[2 * i + 1] = rules[i].max_bytes + 1;  // the largest size wraps to 0, which is there anyway
  }
  return size_index_create(starts, 2 * count + 1, &set->spans);
}

enum { LIST_END = INT32_MAX };

// Of two rules with the same cell and regBuff, the later can never win where both apply.
struct span_choices {
  uint32_t cells[3];  // by regBuff: any, 0 and 1
  uint32_t count;
};

// Counts each span's candidates, and lists them too once there is room.
static void list_candidates(struct rule_set *set, const struct rule *rules, size_t count, struct span_choices *listed) {
  memset(listed, 0, set->spans.count * sizeof *listed);
  for (const struct rule *rule = rules; rule < rules + count; rule++) {
    uint32_t cell = 1U << ((rule->algorithm + 1) * (TUTTI_PROTOS + 1) + rule->protocol + 1);
    int channels = rule->channels < TUTTI_TUNER_MAX_CHANNELS ? rule->channels : TUTTI_TUNER_MAX_CHANNELS;
    struct candidate candidate = {rule->line, (int8_t)rule->algorithm, (int8_t)rule->protocol, (int8_t)channels,
                                  (int8_t)rule->reg_buff};
    for (size_t span = size_index_find(&set->spans, rule->min_bytes),
                last = size_index_find(&set->spans, rule->max_bytes);
         span <= last; span++) {
      struct span_choices *choices = &listed[span];
      if ((choices->cells[0] | choices->cells[rule->reg_buff + 1]) & cell) continue;
      choices->cells[rule->reg_buff + 1] |= cell;
      if (set->candidates != NULL) set->candidates[span * set->stride + choices->count] = candidate;
      choices->count++;
    }
  }
}

static bool fill_set(struct rule_set *set, const struct rule *rules, size_t count) {
  if (!cut_spans(set, rules, count)) return false;
  struct span_choices *listed = malloc(set->spans.count * sizeof *listed);
  if (listed == NULL) return false;
  list_candidates(set, rules, count, listed);
  set->stride = 1;
  for (size_t span = 0; span < set->spans.count; span++) {
    if (listed[span].count >= set->stride) set->stride = listed[span].count + 1;
  }
  set->candidates = malloc(set->spans.count * set->stride * sizeof *set->candidates);
  if (set->candidates != NULL) {
    for (size_t i = 0; i < set->spans.count * set->stride; i++) set->candidates[i].place = LIST_END;
    list_candidates(set, rules, count, listed);
  }
  free(listed);
  return set->candidates != NULL;
}

static int by_set(const void *a, const void *b) {
  const struct rule *x = a, *y = b;
  if (x->pipe_ops != y->pipe_ops) return x->pipe_ops < y->pipe_ops ? -1 : 1;
  return x->line - y->line;
}

static size_t set_key(const struct rule *rule) { return rule->pipe_ops == TUTTI_ANY ? 0 : (size_t)rule->pipe_ops; }

// `rules` are one collective's.
static bool fill_sets(struct rule *rules, size_t count, struct size_index *pipe_ops, struct rule_set **out) {
  qsort(rules, count, sizeof *rules, by_set);
  size_t *keys = calloc(count + 1, sizeof *keys);
  if (keys == NULL) return false;
  for (size_t i = 0; i < count; i++) keys[i] = set_key(&rules[i]);
  if (!size_index_create(keys, count + 1, pipe_ops) || (*out = calloc(pipe_ops->count, sizeof **out)) == NULL)
    return false;
  for (size_t i = 0, first = 0, end = 0; i < pipe_ops->count; i++, first = end) {
    while (end < count && set_key(&rules[end]) == pipe_ops->bounds[i]) end++;
    if (!fill_set(*out + i, rules + first, end - first)) return false;
  }
  return true;
}

static bool admits(int condition, size_t value) { return condition == TUTTI_ANY || (size_t)condition == value; }

bool rule_index_create(const struct rules *rules, size_t ranks, size_t nodes, struct rule_index *out) {
  *out = (struct rule_index){.rules = 0};
  struct rule *chosen = calloc(rules->count + 1, sizeof *chosen);
  bool is_built = chosen != NULL;
  for (int collective = 0; is_built && collective < TUTTI_COLLECTIVES; collective++) {
    size_t count = 0;
    for (size_t place = 0; place < rules->count; place++) {
      const struct rule *rule = &rules->items[place];
      if (rule->collective != collective || !admits(rule->ranks, ranks) || !admits(rule->nodes, nodes)) continue;
      chosen[count] = *rule;
      chosen[count++].line = (int)place;  // the copies are numbered by place
    }
    out->rules += count;
    is_built = fill_sets(chosen, count, &out->collectives[collective].pipe_ops, &out->collectives[collective].sets);
  }
  free(chosen);
  return is_built;
}

void rule_index_destroy(struct rule_index *index) {
  for (int collective = 0; collective < TUTTI_COLLECTIVES; collective++) {
    struct rule_set *sets = index->collectives[collective].sets;
    for (size_t i = 0; sets != NULL && i < index->collectives[collective].pipe_ops.count; i++) {
      size_index_destroy(&sets[i].spans);
      free(sets[i].candidates);
    }
    free(sets);
    size_index_destroy(&index->collectives[collective].pipe_ops);
  }
}

static inline const struct candidate *list_for(const struct rule_set *set, size_t bytes) {
  return set->candidates + size_index_find(&set->spans, bytes) * set->stride;
}

static inline bool try_rule(const struct candidate *rule, tuttiTunerCall *call) {
  if (rule->reg_buff != TUTTI_ANY && rule->reg_buff != call->regBuff) return false;
  if (!tuttiTunerPrefer(call, rule->algorithm, rule->protocol)) return false;
  tuttiTunerSetChannels(call, rule->channels);
  return true;
}

int rule_index_apply(const struct rule_index *index, tuttiTunerCall *call) {
  const struct rule_set *sets = index->collectives[call->collective].sets;
  const struct size_index *pipe_ops = &index->collectives[call->collective].pipe_ops;
  const struct candidate *general = list_for(sets, call->bytes);
  size_t own = size_index_find(pipe_ops, (size_t)call->numPipeOps);
  if (own > 0 && pipe_ops->bounds[own] == (size_t)call->numPipeOps) {
    for (const struct candidate *special = list_for(&sets[own], call->bytes); special->place != LIST_END;) {
      const struct candidate *rule = general->place < special->place ? general++ : special++;
      if (try_rule(rule, call)) return rule->place;
    }
  }
  for (; general->place != LIST_END; general++) {
    if (try_rule(general, call)) return general->place;
  }
  return NO_RULE;
}
