#include "cli/plugin/unused_rules.h"

#include "cli/command.h"
#include "cli/memory.h"
#include "plugins/readers/names.h"
#include "plugins/rules/index.h"

enum { MOST_NAMED = 10 };

struct review {
  const struct plugin_options *options;
  struct cluster cluster;
  struct rules rules;
  struct rule_index index;
  bool *acts;  // owned; by rule
};

// The answer of the kit under versions 1 and 2 is narrower than what the release has.
static void remove_unsafe_cells(const struct review *review, float costs[CELLS]) {
  const char *setting = getenv("TUTTI_TUNER_ALLOW_LL128");
  if (release_checks_answers(review->cluster.release) || (setting != NULL && strcmp(setting, "1") == 0)) return;
  for (int cell = PROTOCOL_LL128; cell < CELLS; cell += PROTOCOLS) costs[cell] = -1;
}

static tuttiTunerCall call_of(const struct review *review, int collective, size_t bytes, float costs[CELLS]) {
  // What is available does not depend on the size, and a cost model has no answer for the most extreme ones.
  cluster_fill_table(&review->cluster, review->options->features, (enum collective)collective, 1 << 20, costs);
  remove_unsafe_cells(review, costs);
  return tuttiTunerQuestion_(NULL, collective, bytes, review->options->pipe_ops, costs, review->cluster.release->rows,
                             PROTOCOLS);
}

// Notes the rules that win at this size, with and without registered buffers and a condition on numPipeOps.
static void note_winners(struct review *review, int collective, size_t bytes) {
  for (int variant = 0; variant < 4; variant++) {
    float costs[CELLS];
    tuttiTunerCall call = call_of(review, collective, bytes, costs);
    call.regBuff = variant % 2;
    if (variant >= 2) call.numPipeOps = 0;
    int place = rule_index_apply(&review->index, &call);
    if (place != NO_RULE) review->acts[place] = true;
  }
}

static bool admits(int condition, int value) { return condition == TUTTI_ANY || condition == value; }

static void warn_of_rule(const struct review *review, const char *path, const struct rule *rule) {
  float costs[CELLS];
  tuttiTunerCall call = call_of(review, rule->collective, rule->min_bytes, costs);
  if (tuttiTunerPrefer(&call, rule->algorithm, rule->protocol)) {
    command_warn("%s:%d: this rule does nothing, since earlier ones take all its sizes", path, rule->line);
    return;
  }
  bool is_gpu = review->cluster.release != tutti_release;
  const char *hint = "";
  if (is_gpu && rule->algorithm >= TUTTI_ALGO_COLLNET_DIRECT && review->options->features == 0)
    hint = "; --nvls and --collnet add hardware";
  if (rule->protocol == TUTTI_PROTO_LL128 && !release_checks_answers(review->cluster.release))
    hint = "; LL128 needs TUTTI_TUNER_ALLOW_LL128=1 there";
  command_warn("%s:%d: this rule does nothing, since %s has no %s/%s for %s on this cluster%s", path, rule->line,
               review->cluster.release->name,
               rule->algorithm == TUTTI_ANY ? "any" : file_algorithm_names[rule->algorithm],
               rule->protocol == TUTTI_ANY ? "any" : file_protocol_names[rule->protocol],
               file_collective_names[rule->collective], hint);
}

// The winner changes only where a rule starts or has just ended.
static void review_rules(struct review *review, const char *path) {
  const struct plugin_options *options = review->options;
  const struct rule *rules = review->rules.items, *end = rules + review->rules.count;
  for (const struct rule *rule = rules; rule < end; rule++) {
    note_winners(review, rule->collective, rule->min_bytes);
    note_winners(review, rule->collective, rule->max_bytes + 1);
  }
  size_t unused = 0;
  for (const struct rule *rule = rules; rule < end; rule++) {
    bool is_for_others = !admits(rule->ranks, options->ranks) || !admits(rule->nodes, options->nodes) ||
                         !admits(rule->pipe_ops, options->pipe_ops);
    if (!is_for_others && !review->acts[rule - rules] && unused++ < MOST_NAMED) warn_of_rule(review, path, rule);
  }
  if (unused > MOST_NAMED) command_warn("%s: %zu more rules do nothing", path, unused - MOST_NAMED);
}

static void ignore_warning(void *context, const char *message) { (void)context, (void)message; }

void warn_of_unused_rules(const struct plugin_options *options, const struct release *release) {
  struct review review = {.options = options};
  const char *path = rule_file_path();
  if (path == NULL || !rule_file_read(path, (struct warner){ignore_warning, NULL}, &review.rules)) return;
  review.acts = allocate(review.rules.count + 1, sizeof *review.acts);
  if (!rule_index_create(&review.rules, (size_t)options->ranks, (size_t)options->nodes, &review.index) ||
      cluster_create(release, options->ranks, options->nodes, &review.cluster) != STATUS_OK) {
    command_warn("%s: there is no memory to look for rules that do nothing", path);
  } else if (review.rules.count == 0) {
    command_warn("%s has no rules", path);
  } else if (review.index.rules == 0) {
    command_warn("%s: none of the rules is for this cluster of %d ranks on %d node%s; see their nNodes and nRanks",
                 path, options->ranks, options->nodes, options->nodes == 1 ? "" : "s");
  } else {
    review_rules(&review, path);
  }
  cluster_destroy(&review.cluster);
  rule_index_destroy(&review.index);
  rules_destroy(&review.rules);
  free(review.acts);
}
