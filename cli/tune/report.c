#include "cli/tune/report.h"

#include <math.h>

#include "base/arithmetic.h"
#include "cli/chart/chart.h"
#include "cli/memory.h"

const char *const report_gain_titles[] = {"size", "default, us", "rule",         "with it, us",
                                          "gain", "noise",       "best measured"};

static void write_rule(FILE *stream, const struct range *range) {
  const struct grid *grid = range->grid;
  struct setting setting = range_setting(range);
  fprintf(stream, "%s,%zu,%zu,%s,%s,%d,%d,%d", collective_word(grid->collective), range->min_bytes, range->max_bytes,
          setting.algorithm >= 0 ? algorithm_word(setting.algorithm) : "-1",
          setting.protocol >= 0 ? protocol_word(setting.protocol) : "-1", setting.channels, grid->nodes, grid->ranks);
  if (grid->pipe_ops != UNKNOWN || grid->reg_buff != UNKNOWN)
    fprintf(stream, ",%d,%d", max_int(grid->pipe_ops, TUTTI_ANY), max_int(grid->reg_buff, TUTTI_ANY));
  fputc('\n', stream);
}

// Other readers take a comment only at the start of a line.
void report_rules(FILE *stream, const struct tuning *tuning) {
  fputs(RULE_FILE_MARK "\n# collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks\n", stream);
  bool is_sure = true;
  for (size_t i = 0; i < tuning->grids.count; i++)
    is_sure &= search_runs_needed(&tuning->grids.items[i], tuning->least_gain) == 0;
  if (tuning->ranges.count == 0) {
    fputs(!is_sure                                               ? "# No rules: too noisy to tell.\n"
          : tuning->workload != NULL || tuning->grids.count == 0 ? "# No rules.\n"
                                                                 : "# No rules: the default is right.\n",
          stream);
  }
  for (size_t i = 0; i < tuning->ranges.count; i++) {
    const struct range *range = &tuning->ranges.items[i];
    fprintf(stream, "# %.2fx as fast as the default", exp(range->gain));
    fprintf(stream, isnan(range->verified_gain) ? "\n" : ", and %.2fx when verified\n", exp(range->verified_gain));
    write_rule(stream, range);
  }
}

// The grid's setting_count if none beats the default.
static size_t find_best(const struct grid *grid, size_t size, double *gain) {
  size_t best = grid->setting_count;
  *gain = 0;
  for (size_t setting = 0; setting < grid->setting_count; setting++) {
    if (grid_comparison(grid, setting, size)->gain > *gain)
      best = setting, *gain = grid_comparison(grid, setting, size)->gain;
  }
  return best;
}

// A large gain that only lacks a second timing should not pass unmentioned.
static bool has_lone_gain(const struct tuning *tuning, const struct grid *grid) {
  const double large = 0.2, sigmas = 4;
  for (size_t size = 0; size < grid->size_count && tuning->dropped == 0; size++) {
    double gain;
    size_t best = find_best(grid, size, &gain);
    if (gain < fmax(large, tuning->least_gain) || ranges_find(&tuning->ranges, grid, size) != NULL) continue;
    if (!grid_comparison(grid, best, size)->is_repeated && gain > sigmas * grid_comparison(grid, best, size)->error)
      return true;
  }
  return false;
}

// At most sizes that have a setting ahead of the default.
static bool is_noisy(const struct grid *grid) {
  const double high = 0.1;
  int balance = 0;
  for (size_t size = 0; size < grid->size_count; size++) {
    double gain;
    size_t best = find_best(grid, size, &gain);
    if (best < grid->setting_count) balance += grid_comparison(grid, best, size)->error > high ? 1 : -1;
  }
  return balance > 0;
}

char *report_verdict(const struct tuning *tuning, const struct grid *grid) {
  double sum = 0, best_sum = 0, worst = 0, best, sizes = (double)grid->size_count;
  size_t rules = 0;
  for (size_t size = 0; size < grid->size_count; size++) {
    const struct range *range = ranges_find(&tuning->ranges, grid, size);
    find_best(grid, size, &best);
    best_sum += best;
    if (range == NULL) continue;
    rules += size == range->first;
    sum += grid_comparison(grid, range->setting, size)->gain;
    worst = fmin(worst, grid_comparison(grid, range->setting, size)->gain);
  }
  size_t runs = rules == 0 && tuning->dropped == 0 ? search_runs_needed(grid, tuning->least_gain) : 0;
  if (runs == 0 && rules == 0 && has_lone_gain(tuning, grid)) runs = 1;
  if (runs > 0) {
    return format_text(
        "Too noisy to tell: a setting may gain %g%% or more, but none is beyond the noise. About %zu more "
        "run%s of the default and of each setting would tell.",
        100 * expm1(tuning->least_gain), runs, runs > 1 ? "s" : "");
  }
  if (rules == 0 && tuning->workload != NULL && tuning->dropped == 0)
    return format_text("No setting gains %g%% beyond the noise at the job's sizes.", 100 * expm1(tuning->least_gain));
  if (rules == 0) {
    return format_text(
        "The default is right, as far as these measurements show: no setting %s by %g%% and beyond the noise.",
        tuning->dropped > 0 ? "held up in beating it" : "beats it", 100 * expm1(tuning->least_gain));
  }
  return format_text("%zu rule%s %.3fx the default's speed over %zu size%s (geometric mean), and at worst %.3fx. The "
                     "best at each size would give %.3fx.",
                     rules, rules > 1 ? "s give" : " gives", exp(sum / sizes), grid->size_count,
                     grid->size_count > 1 ? "s" : "", exp(worst), exp(best_sum / sizes));
}

char *report_model_verdict(const struct tuning *tuning, const struct grid *grid) {
  if (tuning->qualities == NULL) return NULL;
  const struct model_quality *quality = &tuning->qualities[grid - tuning->grids.items];
  if (isnan(quality->gain))
    return format_text("The model leaves this out: it needs three sizes, and has no terms for numPipeOps or regBuff.");
  if (isnan(quality->median_error)) return format_text("The sizes are too far apart to try the model on one left out.");
  return format_text("On sizes left out of its fit, the model's error is %.1f%% (median; 90th percentile %.1f%%), and "
                     "its choices give %.3fx, at worst %.3fx.",
                     100 * quality->median_error, 100 * quality->high_error, exp(quality->gain),
                     exp(quality->worst_gain));
}

void report_find_warnings(const struct tuning *tuning, const char *out[MAX_WARNINGS + 1]) {
  bool has_noise = false, has_lone = false, forces_ll128 = false, is_partial = false, lacks_repeats = false,
       has_types = false, has_one_size = false, is_unverified = false, is_verified = tuning->dropped > 0;
  for (size_t i = 0; i < tuning->ranges.count; i++) {
    const struct range *range = &tuning->ranges.items[i];
    has_one_size |= range->grid->size_count == 1 && tuning->workload == NULL;
    forces_ll128 |= range_setting(range).protocol == TUTTI_PROTO_LL128;
    is_partial |= range_setting(range).algorithm < 0 || range_setting(range).protocol < 0;
    *(isnan(range->verified_gain) ? &is_unverified : &is_verified) = true;
  }
  for (size_t i = 0; i < tuning->grids.count; i++) {
    const struct grid *grid = &tuning->grids.items[i];
    lacks_repeats |= !grid->has_repeats;
    has_types |= grid->has_several_types;
    has_noise |= is_noisy(grid);
    has_lone |= has_lone_gain(tuning, grid);
    for (size_t setting = 0; tuning->qualities != NULL && setting < grid->setting_count; setting++)
      forces_ll128 |= grid->settings[setting].protocol == TUTTI_PROTO_LL128;
  }
  if (forces_ll128)
    *out++ = "Forcing LL128 is unsafe where NCCL or RCCL itself turns it off: on such hardware it corrupts data "
             "silently. Do not set NCCL_PROTO to make a tuner's choice of it apply.";
  if (is_partial)
    *out++ = "A rule has -1 for its algorithm or protocol, since the input does not tell what ran. Only Tutti's csv "
             "plugin reads that; tutti sweep measures whole settings.";
  if (lacks_repeats && !is_verified)
    *out++ = "Without repeats, the noise is judged from neighbouring sizes, and a run that was slow throughout cannot "
             "be told from a slow setting. Repeat the runs, or use --verify.";
  if (has_noise)
    *out++ =
        "The noise is above 10%, so only large gains can be seen. Measure on a quieter machine, or with more repeats.";
  if (has_lone)
    *out++ = "A large gain at a single size has no rule, since one timing may be an outlier. Repeat the runs.";
  if (has_one_size)
    *out++ =
        "Only one size was measured, so its rule reaches only from a fifth below that to a quarter above. It will not "
        "serve other sizes; --job shows whether a job's are covered.";
  if (has_types)
    *out++ =
        "A tuner is not told the type or the operator, so each gain is that of the worst. --type and --op choose one.";
  if (is_verified && is_unverified)
    *out++ = "Some rules are not verified, since the command did not run their collective, cluster and sizes.";
  *out = NULL;
}

#define PRINT_FIELD(field, ...) snprintf((field).text, sizeof(field).text, __VA_ARGS__)

void report_gain_row(const struct tuning *tuning, const struct grid *grid, size_t size,
                     struct setting_text out[GAIN_COLUMNS]) {
  const struct range *range = ranges_find(&tuning->ranges, grid, size);
  double best_gain, time_us = grid->default_us[size];
  size_t best = find_best(grid, size, &best_gain);
  memset(out, 0, GAIN_COLUMNS * sizeof *out);
  PRINT_FIELD(out[0], "%s", chart_label((double)grid->sizes[size], CHART_BYTES).text);
  PRINT_FIELD(out[1], "%.2f", time_us);
  PRINT_FIELD(out[2], "%s", range != NULL ? setting_describe(range_setting(range)).text : "-");
  PRINT_FIELD(out[6], "default");
  if (best < grid->setting_count) {
    PRINT_FIELD(out[5], "%.1f%%", 100 * grid_comparison(grid, range != NULL ? range->setting : best, size)->error);
    PRINT_FIELD(out[6], "%.2fx %s", exp(best_gain), setting_describe(grid->settings[best]).text);
  }
  if (range == NULL) return;
  double gain = grid_comparison(grid, range->setting, size)->gain;
  PRINT_FIELD(out[3], "%.2f", time_us * exp(-gain));
  PRINT_FIELD(out[4], "%.2fx", exp(gain));
}

static void print_row(FILE *stream, const char *const fields[GAIN_COLUMNS]) {
  fprintf(stream, "%10s %12s  %-24s %12s %7s %7s  %s\n", fields[0], fields[1], fields[2], fields[3], fields[4],
          fields[5], fields[6]);
}

void report_text(FILE *stream, const struct tuning *tuning) {
  for (const struct grid *grid = tuning->grids.items; grid < tuning->grids.items + tuning->grids.count; grid++) {
    fprintf(stream, "%s: the default and %zu other setting%s\n", grid_title(grid).text, grid->setting_count,
            grid->setting_count > 1 ? "s" : "");
    print_row(stream, report_gain_titles);
    for (size_t size = 0; size < grid->size_count; size++) {
      struct setting_text row[GAIN_COLUMNS];
      const char *fields[GAIN_COLUMNS];
      report_gain_row(tuning, grid, size, row);
      for (int column = 0; column < GAIN_COLUMNS; column++) fields[column] = row[column].text;
      print_row(stream, fields);
    }
    char *verdict = report_verdict(tuning, grid), *model = report_model_verdict(tuning, grid);
    fprintf(stream, "%s\n%s%s\n", verdict, model != NULL ? model : "", model != NULL ? "\n" : "");
    free(model);
    free(verdict);
  }
  for (size_t i = 0; i < tuning->ranges.count; i++) write_rule(stream, &tuning->ranges.items[i]);
  char *advice = advice_describe(&tuning->advice, tuning->least_gain);
  if (advice != NULL)
    fprintf(stream, "%sVariables, with nothing forced:\n%s", tuning->ranges.count > 0 ? "\n" : "", advice);
  free(advice);
  char *saving = tuning->workload != NULL ? workload_verdict(tuning->workload, &tuning->grids, &tuning->ranges) : NULL;
  if (saving != NULL) fprintf(stream, "%s%s\n", tuning->ranges.count > 0 ? "\n" : "", saving);
  free(saving);
  if (tuning->timing != NULL) fprintf(stream, "%s\n", tuning->timing);
}
