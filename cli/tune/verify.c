#include "cli/tune/verify.h"

#include <errno.h>
#include <math.h>

#include "cli/chart/chart.h"
#include "cli/command.h"
#include "cli/memory.h"
#include "cli/sweep/folder.h"
#include "cli/whole_file.h"

// Each rule is tested once, on fresh runs, so there is no luck of the draw to allow for.
static const double SIGMAS = 2, LOSS_SIGMAS = 3, LEAST_LOSS = 0.02;

// In the grids of these runs, the rules together are the only setting.
#define THE_RULES ((struct setting){TUTTI_ANY, TUTTI_ANY, 1})

static int run_side(const struct verification *verification, const char *folder, const char *rules, int run,
                    struct measurements *all, double *seconds) {
  char *log = format_text("%s/%s.%d", folder, rules != NULL ? "rules" : "default", run / 2 + 1);
  struct trial trial = {verification->command, verification->timeout_s, rules, DEFAULT_SETTING, log, false,
                        verification->flags,   .is_any_program = true};
  struct trial_result result = trial_run(&trial, run == 0);
  seconds[run / 2 * 2 + (rules != NULL)] = result.seconds;
  for (size_t i = 0; i < result.measurements.count; i++) {
    if (rules != NULL) result.measurements.items[i].setting = THE_RULES;
    measurements_append(all, &result.measurements.items[i]);
  }
  if (result.end == TRIAL_FAILED || result.end == TRIAL_WRONG)
    command_warn("%s the rules, the command %s; see %s.out and .err", rules != NULL ? "with" : "without", result.cause,
                 log);
  measurements_destroy(&result.measurements);
  free(log);
  return result.end == TRIAL_PASSED        ? EXIT_SUCCESS
         : result.end == TRIAL_INTERRUPTED ? trials_interrupted_status()
                                           : EXIT_FAILURE;
}

// The sides take turns to go first, so that a drift favours neither.
static int measure(const struct verification *verification, const char *folder, const struct tuning *tuning,
                   struct measurements *out, double *seconds) {
  char *rules = format_text("%s/rules.csv", folder);
  struct whole_file file;
  bool is_written = whole_file_open(rules, &file);
  if (is_written) report_rules(file.stream, tuning);
  int status = is_written && whole_file_close(&file) ? EXIT_SUCCESS : EXIT_FAILURE;
  for (int run = 0; run < 2 * verification->repeats && status == EXIT_SUCCESS; run++) {
    if (run % 2 == 0) fprintf(stderr, "Verifying: pair %d of %d\n", run / 2 + 1, verification->repeats);
    status = run_side(verification, folder, (run + run / 2) % 2 == 1 ? rules : NULL, run, out, seconds);
  }
  free(rules);
  return status;
}

// The sweep picked the best of many, so its gains are on the high side; half of the least one must remain.
static bool holds(struct range *range, const struct grid *grid, double least_gain) {
  size_t first = grid->size_count, last = 0, count = 0;
  double sum = 0;
  bool loses = false;
  for (size_t size = 0; size < grid->size_count; size++) {
    const struct comparison *comparison = grid_comparison(grid, 0, size);
    if (grid->sizes[size] < range->min_bytes || grid->sizes[size] > range->max_bytes || isnan(comparison->gain))
      continue;
    if (count++ == 0) first = size;
    last = size;
    sum += comparison->gain;
    loses |= comparison->gain < -fmax(LEAST_LOSS, LOSS_SIGMAS * comparison->error);
  }
  if (count == 0) return true;
  range->verified_gain = sum / (double)count;
  const char *flaw = loses                                                   ? "it is slower at one of its sizes"
                     : range->verified_gain < least_gain / 2                 ? "that is too little"
                     : !search_is_beyond_noise(grid, 0, first, last, SIGMAS) ? "that is within the noise"
                                                                             : NULL;
  fprintf(stderr, "%s: %s from %s to %s: %.2fx expected, %.2fx found%s%s\n", flaw != NULL ? "Dropped" : "Kept",
          setting_describe(range_setting(range)).text,
          chart_label((double)range->grid->sizes[range->first], CHART_BYTES).text,
          chart_label((double)range->grid->sizes[range->last], CHART_BYTES).text, exp(range->gain),
          exp(range->verified_gain), flaw != NULL ? "; " : "", flaw != NULL ? flaw : "");
  return flaw == NULL;
}

// False if the runs had nothing to do with the rules.
static bool judge(const struct grids *grids, struct tuning *tuning) {
  size_t kept = 0, tested = 0;
  for (size_t i = 0; i < tuning->ranges.count; i++) {
    struct range range = tuning->ranges.items[i];
    bool is_kept = true;
    for (const struct grid *grid = grids->items; grid != NULL && grid < grids->items + grids->count; grid++) {
      if (grid->collective == range.grid->collective && grid->ranks == range.grid->ranks &&
          grid->nodes == range.grid->nodes)
        is_kept &= holds(&range, grid, tuning->least_gain);
    }
    if (!isnan(range.verified_gain)) tested++;
    if (is_kept) tuning->ranges.items[kept++] = range;
  }
  tuning->dropped = tuning->ranges.count - kept;
  tuning->ranges.count = kept;
  if (tested == 0) command_warn("the command ran none of the collectives, clusters and sizes that the rules are for");
  return tested > 0;
}

// Student's t for 95% of cases on both sides, by the first terms of its expansion; exact values for the fewest pairs.
static double needed_errors(int pairs) {
  double freedom = pairs - 1;
  return pairs == 2 ? 12.7 : pairs == 3 ? 4.3 : 1.96 + 2.37 / freedom + 2.82 / pow(freedom, 2) + 2.56 / pow(freedom, 3);
}

// `seconds` has each pair's time without the rules and then with them. All rules stand or fall together.
static void judge_times(const double *seconds, int pairs, struct tuning *tuning) {
  double sum = 0, squares = 0, without = 0, with = 0;
  for (const double *pair = seconds; pair < seconds + 2 * (size_t)pairs; pair += 2) {
    sum += log(pair[1] / pair[0]), squares += pow(log(pair[1] / pair[0]), 2);
    without += pair[0] / pairs, with += pair[1] / pairs;
  }
  double change = sum / pairs, error = sqrt(fmax(squares / pairs - change * change, 0) / (pairs - 1));
  double margin = needed_errors(pairs) * error;
  char *verdict =
      change > margin ? format_text("That is slower beyond the noise, so the rules are dropped.")
      : change < -margin
          ? format_text("They save %.1f%% of its time, beyond the noise.", -100 * expm1(change))
          : format_text("That is too noisy to tell: about %.0f more pairs would show a difference of %.1f%%. The rules "
                        "are kept.",
                        fmin(fmax(ceil(pairs * (pow(3 * error / fmax(fabs(change), 0.01), 2) - 1)), 2), 1e6),
                        100 * fmax(fabs(change), 0.01));
  tuning->timing =
      format_text("The command took %.3f s without the rules and %.3f s with them, as means of %d runs. %s", without,
                  with, pairs, verdict);
  free(verdict);
  if (change <= margin) return;
  tuning->dropped = tuning->ranges.count;
  tuning->ranges.count = 0;
}

int verify_ranges(const struct verification *verification, struct tuning *tuning) {
  char *pattern = format_text("%s.verify-XXXXXX", verification->beside);
  char *folder = mkdtemp(pattern) != NULL ? realpath(pattern, NULL) : NULL;
  if (folder == NULL) command_warn("cannot make the folder %s: %s", pattern, strerror(errno));
  struct measurements measurements = {0};
  double *seconds = allocate(2 * (size_t)verification->repeats, sizeof *seconds);
  int status = folder != NULL ? measure(verification, folder, tuning, &measurements, seconds) : EXIT_FAILURE;
  if (status != EXIT_FAILURE) folder_remove(folder);  // after a failure, its logs are needed
  if (status == EXIT_SUCCESS && measurements.count == 0) {
    judge_times(seconds, verification->repeats, tuning);
  } else if (status == EXIT_SUCCESS) {
    struct grids grids = grids_create(&measurements);
    status = judge(&grids, tuning) ? EXIT_SUCCESS : EXIT_FAILURE;
    grids_destroy(&grids);
  }
  measurements_destroy(&measurements);
  free(seconds);
  free(folder);
  free(pattern);
  return status;
}
