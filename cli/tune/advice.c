#include "cli/tune/advice.h"

#include <math.h>

#include "cli/memory.h"
#include "cli/tune/difference.h"
#include "cli/variables.h"

enum { MOST_VARIANTS = 256 };

// Whole runs are taken to differ by this much where no repeats show it.
static const double SIGMAS = 3.5, RUN_OFFSET = 0.012;

static bool is_unforced(const struct measurement *one) {
  return !one->is_alone && (setting_is_default(one->setting) || one->is_unlabelled);
}

static const struct measurement *find_baseline(const struct measurements *measurements) {
  const struct measurement *best = NULL;
  for (size_t i = 0; i < measurements->count; i++) {
    const struct measurement *one = &measurements->items[i];
    if (!is_unforced(one) || one->check == CHECK_WRONG) continue;
    if (best == NULL || measurement_compare_plainness(one, best) < 0) best = one;
  }
  return best;
}

// Runs of no known setting count only where there are no others.
static struct selection select_runs(const struct measurements *measurements, const char *release,
                                    const char *variables) {
  struct selection chosen = {0};
  for (int takes_unknown = 0; takes_unknown < 2 && chosen.count == 0; takes_unknown++) {
    for (size_t i = 0; i < measurements->count; i++) {
      const struct measurement *one = &measurements->items[i];
      if (is_unforced(one) && one->is_unlabelled == takes_unknown && one->release == release &&
          one->variables == variables)
        selection_add(&chosen, one);
    }
  }
  return chosen;
}

// False if the variant shares no size with the baseline, or none that the job uses.
static bool weigh(struct variant *variant, struct selection baseline, struct selection runs,
                  const struct workload *workload) {
  struct differences differences = {0};
  differences_add(&differences, baseline, runs);
  double total = 0, gain = 0, errors = 0, squares = 0;
  bool is_repeated = true;
  for (size_t i = 0; i < differences.count; i++) {
    const struct difference *one = &differences.items[i];
    double weight = workload != NULL ? workload_weight(workload, one->before, one->before_us) : 1;
    if (weight == 0) continue;
    total += weight, gain -= weight * one->change;
    errors += weight * one->error, squares += pow(weight * one->error, 2);
    variant->worst_gain = fmin(variant->worst_gain, -one->change);
    is_repeated &= one->is_repeated;
  }
  for (size_t i = 0; i < runs.count; i++) variant->is_wrong |= runs.items[i]->check == CHECK_WRONG;
  free(differences.items);
  if (total == 0) return false;
  double shared = differences.correlation;
  variant->gain = gain / total;
  variant->error = fmax(sqrt(shared * errors * errors + (1 - shared) * squares) / total, is_repeated ? 0 : RUN_OFFSET);
  return true;
}

static bool change_the_same(const char *baseline, const char *a, const char *b) {
  const char *all = variables_merge(variables_merge(baseline, a), b);
  for (struct variable one; variables_next(&all, &one);) {
    const char *usual = variables_get(baseline, one.name);
    if (variables_get(a, one.name) != usual && variables_get(b, one.name) != usual) return true;
  }
  return false;
}

static bool wins(const struct variant *variant, double least_gain) {
  return !variant->is_wrong && variant->gain >= fmax(least_gain, SIGMAS * variant->error);
}

static void recommend(struct advice *advice, double least_gain) {
  for (size_t i = 0; i < advice->count; i++) {
    struct variant *variant = &advice->variants[i];
    variant->is_recommended = wins(variant, least_gain);
    for (size_t k = 0; k < advice->count && variant->is_recommended; k++) {
      const struct variant *rival = &advice->variants[k];
      bool is_better = rival->gain > variant->gain || (rival->gain == variant->gain && k < i);
      if (is_better && wins(rival, least_gain) &&
          change_the_same(advice->baseline, variant->variables, rival->variables))
        variant->is_recommended = false;
    }
  }
}

struct advice advice_create(const struct measurements *measurements, const struct workload *workload,
                            double least_gain) {
  const struct measurement *plain = find_baseline(measurements);
  if (plain == NULL) return (struct advice){0};
  struct advice advice = {plain->variables, allocate(MOST_VARIANTS, sizeof *advice.variants), 0};
  struct selection baseline = select_runs(measurements, plain->release, plain->variables);
  const char *seen[MOST_VARIANTS] = {plain->variables};
  for (size_t i = 0, seen_count = 1; i < measurements->count && seen_count < MOST_VARIANTS; i++) {
    const struct measurement *one = &measurements->items[i];
    size_t place = 0;
    while (place < seen_count && seen[place] != one->variables) place++;
    if (place < seen_count || !is_unforced(one) || one->release != plain->release) continue;
    struct variant variant = {seen[seen_count++] = one->variables, .worst_gain = INFINITY};
    struct selection runs = select_runs(measurements, plain->release, one->variables);
    if (weigh(&variant, baseline, runs, workload)) {
      variant.change = variables_describe_change(plain->variables, one->variables);
      advice.variants[advice.count++] = variant;
    }
    free(runs.items);
  }
  free(baseline.items);
  recommend(&advice, least_gain);
  return advice;
}

void advice_destroy(struct advice *advice) {
  for (size_t i = 0; i < advice->count; i++) free(advice->variants[i].change);
  free(advice->variants);
}

// Values come from users' files, so they are quoted for the shell.
static void write_commands(FILE *stream, const char *baseline, const char *variables) {
  const char *all = variables_merge(baseline, variables);
  for (struct variable one; variables_next(&all, &one);) {
    const char *value = variables_get(variables, one.name);
    if (value == variables_get(baseline, one.name)) continue;
    if (value == NULL) {
      fprintf(stream, "Recommended: unset %s\n", one.name);
      continue;
    }
    bool is_plain =
        value[strspn(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.,:/=+-")] == '\0';
    fprintf(stream, "Recommended: export %s=%s", one.name, is_plain ? "" : "'");
    for (; *value != '\0'; value++) fputs(*value == '\'' ? "'\\''" : (char[]){*value, '\0'}, stream);
    fputs(is_plain ? "\n" : "'\n", stream);
  }
}

char *advice_describe(const struct advice *advice, double least_gain) {
  if (advice->count == 0) return NULL;
  char *text;
  size_t bytes, recommended = 0;
  double doubt = 0;  // by what factor the runs must grow to settle the most doubtful variant
  FILE *stream = or_exit(open_memstream(&text, &bytes));
  for (const struct variant *one = advice->variants; one < advice->variants + advice->count; one++) {
    fprintf(stream, "%s: ", one->change);
    if (one->is_wrong) fputs("gave wrong results\n", stream);
    if (one->is_wrong) continue;
    fprintf(stream, "%.3fx the speed, with a noise of %.1f%%; at its worst size %.3fx\n", exp(one->gain),
            100 * one->error, exp(one->worst_gain));
    if (one->gain + 2 * one->error >= least_gain)
      doubt = fmax(doubt, pow(SIGMAS * one->error / fmax(one->gain, least_gain), 2));
  }
  for (const struct variant *one = advice->variants; one < advice->variants + advice->count; one++) {
    if (one->is_recommended) write_commands(stream, advice->baseline, one->variables);
    recommended += one->is_recommended;
  }
  if (recommended > 1) fputs("These were not measured together.\n", stream);
  if (recommended == 0 && doubt > 1)
    fprintf(stream, "Too noisy to tell which is best: that would take about %.0f times as many runs.\n",
            ceil(fmin(doubt, 1e6)));
  if (recommended == 0 && doubt <= 1)
    fprintf(stream, "Leave the variables as they are: no value gains %g%% beyond the noise.\n",
            100 * expm1(least_gain));
  fclose(stream);
  return or_exit(text);
}
