#include "plugins/rules/index.h"

// What a decision needs of a rule, small enough for thousands to stay in the cache.
struct candidate {
  int32_t place;
  int8_t algorithm, protocol, channels, reg_buff;
};

// The last start that is not above `bytes`. Sizes come in any order, so this is written to compile without branches.
static size_t find_span(const struct shelf *shelf, size_t bytes) {
  const size_t *first = shelf->starts;
  for (size_t left = shelf->spans; left > 1; left -= left / 2)
    first = first[left / 2] <= bytes ? first + left / 2 : first;
  return (size_t)(first - shelf->starts);
}

static int by_size(const void *a, const void *b) {
  size_t x = *(const size_t *)a, y = *(const size_t *)b;
  return (x > y) - (x < y);
}

static bool cut_spans(struct shelf *shelf, const struct rule *rules, size_t count) {
  size_t *starts = shelf->starts = calloc(2 * count + 1, sizeof *starts);
  if (starts == NULL) return false;
  for (size_t i = 0; i < count; i++) {
    starts[2 * i] = rules[i].min_bytes;
    starts[2 * i + 1] = rules[i].max_bytes + 1;  // the largest size wraps to 0, which is there anyway
  }
  qsort(starts, 2 * count + 1, sizeof *starts, by_size);
  shelf->spans = 1;
  for (size_t i = 1; i <= 2 * count; i++) {
    if (starts[i] != starts[shelf->spans - 1]) starts[shelf->spans++] = starts[i];
  }
  return true;
}

// Of two rules with the same cell and regBuff, the later can never win where both apply.
struct tally {
  uint32_t cells[3];  // by regBuff: any, 0 and 1
  uint32_t count;
};

// Counts each span's candidates, and lists them too once there is room.
static void deal_rules(struct shelf *shelf, const struct rule *rules, size_t count, struct tally *tallies) {
  memset(tallies, 0, shelf->spans * sizeof *tallies);
  for (const struct rule *rule = rules; rule < rules + count; rule++) {
    uint32_t cell = 1U << ((rule->algorithm + 1) * (TUTTI_PROTOS + 1) + rule->protocol + 1);
    int channels = rule->channels < TUTTI_TUNER_MAX_CHANNELS ? rule->channels : TUTTI_TUNER_MAX_CHANNELS;
    struct candidate candidate = {rule->line, (int8_t)rule->algorithm, (int8_t)rule->protocol, (int8_t)channels,
                                  (int8_t)rule->reg_buff};
    for (size_t span = find_span(shelf, rule->min_bytes), last = find_span(shelf, rule->max_bytes); span <= last;
         span++) {
      struct tally *tally = &tallies[span];
      if ((tally->cells[0] | tally->cells[rule->reg_buff + 1]) & cell) continue;
      tally->cells[rule->reg_buff + 1] |= cell;
      if (shelf->candidates != NULL) shelf->candidates[shelf->offsets[span] + tally->count] = candidate;
      tally->count++;
    }
  }
}

static bool fill_shelf(struct shelf *shelf, const struct rule *rules, size_t count) {
  if (!cut_spans(shelf, rules, count)) return false;
  struct tally *tallies = malloc(shelf->spans * sizeof *tallies);
  shelf->offsets = calloc(shelf->spans + 1, sizeof *shelf->offsets);
  if (tallies != NULL && shelf->offsets != NULL) {
    deal_rules(shelf, rules, count, tallies);
    for (size_t span = 0; span < shelf->spans; span++)
      shelf->offsets[span + 1] = shelf->offsets[span] + tallies[span].count;
    shelf->candidates = calloc(shelf->offsets[shelf->spans] + 1, sizeof *shelf->candidates);
    if (shelf->candidates != NULL) deal_rules(shelf, rules, count, tallies);
  }
  free(tallies);
  return shelf->candidates != NULL;
}

static int by_shelf(const void *a, const void *b) {
  const struct rule *x = a, *y = b;
  if (x->pipe_ops != y->pipe_ops) return x->pipe_ops < y->pipe_ops ? -1 : 1;
  return x->line - y->line;
}

// `rules` are one collective's.
static bool fill_shelves(struct rule *rules, size_t count, struct shelf **out, size_t *out_count) {
  qsort(rules, count, sizeof *rules, by_shelf);
  size_t shelves = 1;
  for (size_t i = 0; i < count; i++) shelves += rules[i].pipe_ops != (i > 0 ? rules[i - 1].pipe_ops : TUTTI_ANY);
  if ((*out = calloc(shelves, sizeof **out)) == NULL) return false;
  *out_count = shelves;
  for (size_t i = 0, first = 0, end = 0; i < shelves; i++, first = end) {
    struct shelf *shelf = *out + i;
    shelf->pipe_ops = i == 0 ? TUTTI_ANY : rules[first].pipe_ops;
    while (end < count && rules[end].pipe_ops == shelf->pipe_ops) end++;
    if (!fill_shelf(shelf, rules + first, end - first)) return false;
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
    is_built = fill_shelves(chosen, count, &out->collectives[collective].shelves, &out->collectives[collective].count);
  }
  free(chosen);
  return is_built;
}

void rule_index_destroy(struct rule_index *index) {
  for (int collective = 0; collective < TUTTI_COLLECTIVES; collective++) {
    struct shelf *shelves = index->collectives[collective].shelves;
    for (size_t i = 0; i < index->collectives[collective].count; i++) {
      free(shelves[i].starts);
      free(shelves[i].offsets);
      free(shelves[i].candidates);
    }
    free(shelves);
  }
}

struct list {
  const struct candidate *next, *end;
};

static inline struct list list_for(const struct shelf *shelf, size_t bytes) {
  const uint32_t *offset = &shelf->offsets[find_span(shelf, bytes)];
  return (struct list){shelf->candidates + offset[0], shelf->candidates + offset[1]};
}

int rule_index_apply(const struct rule_index *index, tuttiTunerCall *call) {
  const struct shelf *shelves = index->collectives[call->collective].shelves, *own = shelves;
  for (size_t left = index->collectives[call->collective].count; left > 1; left -= left / 2)
    own = own[left / 2].pipe_ops <= call->numPipeOps ? own + left / 2 : own;
  struct list general = list_for(shelves, call->bytes), special = {NULL, NULL};
  if (own != shelves && own->pipe_ops == call->numPipeOps) special = list_for(own, call->bytes);

  while (general.next != general.end || special.next != special.end) {
    bool is_general =
        special.next == special.end || (general.next != general.end && general.next->place < special.next->place);
    const struct candidate *rule = is_general ? general.next++ : special.next++;
    if (rule->reg_buff != TUTTI_ANY && rule->reg_buff != call->regBuff) continue;
    if (!tuttiTunerPrefer(call, rule->algorithm, rule->protocol)) continue;
    tuttiTunerSetChannels(call, rule->channels);
    return rule->place;
  }
  return NO_RULE;
}
