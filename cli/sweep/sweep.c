#include "cli/sweep/sweep.h"

#include <math.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "cli/command.h"
#include "cli/memory.h"
#include "cli/results/input.h"
#include "cli/sweep/folder.h"
#include "cli/variables.h"

// Every setting is compared with the default, so its noise counts the most.
enum { SETTINGS_PER_DEFAULT_RUN = 10, LEAST_BUDGETED_ROUNDS = 3 };

#define UNAVAILABLE "is not available here"

struct job {
  struct candidate candidate;
  int repeat;
};

struct sweep {
  const struct sweep_options *options;
  struct folder folder;
  struct candidate *settings;
  size_t setting_count;
  // From the first run.
  bool is_tutti, tells_what_ran, is_measured[TUTTI_COLLECTIVES];
  int nodes;
  bool is_confirmed[TUTTI_ALGOS][TUTTI_PROTOS], has_seen_plugin, cannot_confirm;
  int runs;
  double seconds;
};

static struct setting_text describe(struct candidate candidate) {
  struct setting_text out = setting_describe(candidate.setting);
  if (candidate.assignment != NULL) snprintf(out.text, sizeof out.text, "%s", candidate.assignment);
  return out;
}

// With variables to vary, settings are forced only if some are asked for.
static bool forces_settings(const struct sweep_options *options) {
  return options->assignment_count == 0 ||
         options->algorithms.count + options->protocols.count + options->channels.count > 0;
}

static int defaults_per_round(const struct sweep *sweep) {
  return 1 + (int)sweep->setting_count / SETTINGS_PER_DEFAULT_RUN;
}

static struct trial_result run_once(struct sweep *sweep, struct job job, const char *rules) {
  const struct sweep_options *options = sweep->options;
  char *log = folder_log(&sweep->folder, job.candidate, job.repeat);
  struct trial trial = {options->command,
                        options->timeout_s,
                        rules,
                        job.candidate.setting,
                        log,
                        job.repeat == 0,
                        options->flags,
                        .assignment = job.candidate.assignment};
  struct trial_result result = trial_run(&trial, sweep->settings == NULL);
  // Such runs could not be compared with those that the folder has.
  for (size_t i = 0; i < result.measurements.count && sweep->settings != NULL && !folder_has_contexts(&sweep->folder);
       i++) {
    struct measurement *one = &result.measurements.items[i];
    one->release = one->hosts = NULL;
    one->variables = variables_merge(NULL, job.candidate.assignment);
  }
  size_t used = strlen(result.cause);
  if (result.end == TRIAL_FAILED || result.end == TRIAL_WRONG)
    snprintf(result.cause + used, sizeof result.cause - used, " (see %s.out and .err)",
             strstr(log + strlen(sweep->folder.path), "logs/"));
  sweep->runs++;
  sweep->seconds += result.seconds;
  free(log);
  return result;
}

static bool learn(struct sweep *sweep, const struct measurements *measurements) {
  bool is_tuned = false;
  const char *obstacle = NULL;
  for (size_t i = 0; i < measurements->count; i++) {
    const struct measurement *one = &measurements->items[i];
    if (one->is_alone)
      obstacle = "runs with one rank, so nothing is communicated; is the benchmark built with MPI?";
    else if (one->collective == UNKNOWN)
      obstacle = "does not tell its collective; add --collective";
    else if (one->ranks == UNKNOWN || one->nodes == UNKNOWN)
      obstacle = "does not tell its rank and node counts; add --ranks and --nodes";
    else if (one->collective < TUTTI_COLLECTIVES)
      is_tuned = sweep->is_measured[one->collective] = true;
    sweep->tells_what_ran |= !setting_is_unknown(one->ran);
    sweep->nodes = one->nodes;
  }
  if (obstacle == NULL && !is_tuned && forces_settings(sweep->options))
    obstacle = "measures no collective that tuners are asked about";
  if (obstacle != NULL) command_warn("the command %s", obstacle);
  return obstacle == NULL;
}

// The first run shows what is worth trying, and that the command works at all.
static int run_first(struct sweep *sweep) {
  struct job job = {{DEFAULT_SETTING, NULL}, 1};
  struct trial_result result = {.end = TRIAL_PASSED};
  bool is_resumed = folder_has_result(&sweep->folder, job.candidate, job.repeat);
  if (is_resumed) {
    char *path = folder_result(&sweep->folder, job.candidate, job.repeat);
    input_read(&path, 1, &PLAIN_INPUT, &result.measurements);
    result.is_tutti = folder_is_of_tutti(&sweep->folder);
    free(path);
  } else {
    if (!sweep->options->is_brief) command_warn("running the command as it is");
    result = run_once(sweep, job, NULL);
  }
  sweep->is_tutti = result.is_tutti;
  if (result.end == TRIAL_FAILED || result.end == TRIAL_WRONG)
    command_warn("with nothing forced, the command %s", result.cause);
  bool is_ready =
      result.end == TRIAL_PASSED && learn(sweep, &result.measurements) &&
      (is_resumed || (folder_note_library(&sweep->folder, result.is_tutti) &&
                      folder_write_result(&sweep->folder, job.candidate, job.repeat, &result.measurements)));
  measurements_destroy(&result.measurements);
  return is_ready ? KEEP_GOING : result.end == TRIAL_INTERRUPTED ? trials_interrupted_status() : EXIT_FAILURE;
}

// Whether the library may have the algorithm for a collective that is measured. The runs will show if it does.
static bool may_exist(const struct sweep *sweep, int algorithm) {
  const bool *is = sweep->is_measured;
  bool has_parts = is[TUTTI_ALL_GATHER] || is[TUTTI_REDUCE_SCATTER],
       is_rooted = is[TUTTI_BROADCAST] || is[TUTTI_REDUCE];
  bool is_all_reduce = is[TUTTI_ALL_REDUCE], is_tutti = sweep->is_tutti, spans_nodes = sweep->nodes > 1;
  switch (algorithm) {
    case TUTTI_ALGO_TREE: return is_all_reduce || (is_tutti && is_rooted);
    case TUTTI_ALGO_COLLNET_DIRECT: return !is_tutti && spans_nodes && (is_all_reduce || has_parts);
    case TUTTI_ALGO_COLLNET_CHAIN: return !is_tutti && spans_nodes && is_all_reduce;
    case TUTTI_ALGO_NVLS: return is_tutti ? !spans_nodes : is_all_reduce || has_parts;
    case TUTTI_ALGO_NVLS_TREE: return spans_nodes && (is_tutti || is_all_reduce);
    case TUTTI_ALGO_PAT: return has_parts || (is_tutti && is_all_reduce);
    default: return true;
  }
}

static bool is_listed(const struct choice_list *list, int item) {
  for (int i = 0; i < list->count; i++) {
    if (list->items[i] == item) return true;
  }
  return false;
}

static bool is_wanted(const struct sweep *sweep, int algorithm, int protocol) {
  const struct choice_list *algorithms = &sweep->options->algorithms, *protocols = &sweep->options->protocols;
  bool may_have_protocol = sweep->is_tutti || algorithm <= TUTTI_ALGO_RING || protocol == TUTTI_PROTO_SIMPLE;
  return forces_settings(sweep->options) &&
         (algorithms->count > 0 ? is_listed(algorithms, algorithm) : may_exist(sweep, algorithm)) &&
         (protocols->count == 0 || is_listed(protocols, protocol)) &&
         (may_have_protocol || (algorithms->count > 0 && protocols->count > 0));
}

static void list_settings(struct sweep *sweep) {
  static const struct choice_list for_tutti = {{TUTTI_ANY, 2, 4}, 3}, for_gpus = {{TUTTI_ANY, 2, 4, 8, 16, 32}, 6};
  const struct sweep_options *options = sweep->options;
  struct choice_list channels = options->channels.count > 0 ? options->channels
                                : sweep->is_tutti           ? for_tutti
                                                            : for_gpus;
  int pairs = 0;
  for (int pair = 0; pair < TUTTI_ALGOS * TUTTI_PROTOS; pair++)
    pairs += is_wanted(sweep, pair / TUTTI_PROTOS, pair % TUTTI_PROTOS);
  if (options->budget_s > 0 && sweep->seconds * pairs * channels.count * LEAST_BUDGETED_ROUNDS > options->budget_s)
    channels.count = 1;
  sweep->settings =
      allocate((size_t)pairs * (size_t)channels.count + options->assignment_count, sizeof *sweep->settings);
  for (int pair = 0; pair < TUTTI_ALGOS * TUTTI_PROTOS; pair++) {
    for (int i = 0; i < channels.count && is_wanted(sweep, pair / TUTTI_PROTOS, pair % TUTTI_PROTOS); i++) {
      sweep->settings[sweep->setting_count++].setting =
          (struct setting){pair / TUTTI_PROTOS, pair % TUTTI_PROTOS, channels.items[i]};
    }
  }
  for (size_t i = 0; i < options->assignment_count; i++)
    sweep->settings[sweep->setting_count++] = (struct candidate){DEFAULT_SETTING, options->assignments[i]};
  for (size_t i = 0; i < sweep->setting_count && options->retries; i++)
    folder_forget_failure(&sweep->folder, sweep->settings[i]);
}

static bool has_failed(const struct sweep *sweep, struct candidate candidate) {
  char *cause = folder_read_failure(&sweep->folder, candidate);
  bool has_cause = cause != NULL;
  free(cause);
  return has_cause;
}

static bool is_pending(const struct sweep *sweep, struct job job) {
  return !has_failed(sweep, job.candidate) && !folder_has_result(&sweep->folder, job.candidate, job.repeat);
}

static size_t list_round(const struct sweep *sweep, int round, struct job *jobs) {
  size_t count = 0;
  for (size_t i = 0; i < sweep->setting_count; i++) jobs[count++] = (struct job){sweep->settings[i], round + 1};
  for (int i = 1; i <= defaults_per_round(sweep); i++)
    jobs[count++] = (struct job){{DEFAULT_SETTING, NULL}, round * defaults_per_round(sweep) + i};
  unsigned short state[3] = {(unsigned short)round, (unsigned short)sweep->options->seed,
                             (unsigned short)(sweep->options->seed >> 16)};
  for (size_t i = count; i > 1; i--) {
    size_t other = (size_t)(nrand48(state) >> 8) % i;
    struct job last = jobs[i - 1];
    jobs[i - 1] = jobs[other];
    jobs[other] = last;
  }
  return count;
}

static bool rule_out_pair(struct sweep *sweep, struct setting setting) {
  for (size_t i = 0; i < sweep->setting_count; i++) {
    struct setting other = sweep->settings[i].setting;
    if (other.algorithm == setting.algorithm && other.protocol == setting.protocol &&
        !folder_write_failure(&sweep->folder, sweep->settings[i], UNAVAILABLE))
      return false;
  }
  return true;
}

static bool ran_as_asked(const struct measurements *measurements, struct setting asked) {
  for (size_t i = 0; i < measurements->count; i++) {
    struct setting ran = measurements->items[i].setting;
    if (ran.algorithm == asked.algorithm && ran.protocol == asked.protocol) return true;
  }
  return false;
}

// A plugin that never loaded would pass for settings that are all as fast as the default, or all unavailable. A run
// with the TUNING log shows the truth; its timings are not kept. Returns KEEP_GOING or an exit status.
static int confirm(struct sweep *sweep, struct setting setting, const char *rules, bool *is_available) {
  struct trial_result result = run_once(sweep, (struct job){{setting, NULL}, 0}, rules);
  measurements_destroy(&result.measurements);
  if (result.end == TRIAL_INTERRUPTED) return trials_interrupted_status();
  if (result.end != TRIAL_PASSED) return KEEP_GOING;  // the timed run will show it
  if (result.has_log && !result.has_plugin) {
    command_warn(
        "the library did not load the csv plugin with its rules, so nothing can be forced. It needs NCCL 2.19 or "
        "RCCL 2.20. "
        "Every rank must get NCCL_TUNER_PLUGIN, NCCL_TUNER_CONFIG_FILE and LD_LIBRARY_PATH, and see %s and %s",
        library_folder(), rules);
    return EXIT_FAILURE;
  }
  sweep->has_seen_plugin = result.has_plugin;
  sweep->cannot_confirm = !result.has_log;
  if (sweep->cannot_confirm)
    command_warn("the command shows no log under NCCL_DEBUG=INFO, so the settings are taken to apply, unconfirmed");
  sweep->is_confirmed[setting.algorithm][setting.protocol] = true;
  *is_available = result.has_hits;
  return KEEP_GOING;
}

// Sets *outcome, to be freed, unless the sweep must stop.
static int record(struct sweep *sweep, struct job job, const struct trial_result *result, char **outcome) {
  const struct folder *folder = &sweep->folder;
  bool is_default = setting_is_default(job.candidate.setting) && job.candidate.assignment == NULL, is_written = true;
  if (result->end == TRIAL_INTERRUPTED) return trials_interrupted_status();
  if (result->end != TRIAL_PASSED && is_default) {
    command_warn("with nothing forced, the command now %s", result->cause);
    return EXIT_FAILURE;
  }
  if (result->end != TRIAL_PASSED) is_written = folder_write_failure(folder, job.candidate, result->cause);
  // Wrong results stay in sight, so that tutti tune trusts the pair with no channel count.
  if (result->end != TRIAL_FAILED)
    is_written &= folder_write_result(folder, job.candidate, job.repeat, &result->measurements);
  *outcome = result->end == TRIAL_PASSED ? format_text("%.1f s", result->seconds) : format_text("%s", result->cause);
  return is_written ? KEEP_GOING : EXIT_FAILURE;
}

static int measure(struct sweep *sweep, struct job job, const char *rules, bool *is_available, char **outcome) {
  struct trial_result result = run_once(sweep, job, rules);
  int status = KEEP_GOING;
  *is_available =
      rules == NULL || result.end != TRIAL_PASSED || ran_as_asked(&result.measurements, job.candidate.setting);
  if (!*is_available && !sweep->has_seen_plugin && !sweep->cannot_confirm)
    status = confirm(sweep, job.candidate.setting, rules, &(bool){false});
  if (status == KEEP_GOING && !*is_available && !rule_out_pair(sweep, job.candidate.setting)) status = EXIT_FAILURE;
  if (status == KEEP_GOING) status = record(sweep, job, &result, outcome);
  measurements_destroy(&result.measurements);
  return status;
}

static int run_job(struct sweep *sweep, struct job job, char **outcome) {
  struct setting setting = job.candidate.setting;
  bool is_forced = !setting_is_default(setting), is_available = true;
  char *rules = is_forced ? folder_write_rules(&sweep->folder, setting) : NULL;
  int status = is_forced && rules == NULL ? EXIT_FAILURE : KEEP_GOING;
  if (rules != NULL && job.repeat == 1 && !sweep->tells_what_ran && !sweep->cannot_confirm &&
      !sweep->is_confirmed[setting.algorithm][setting.protocol])
    status = confirm(sweep, setting, rules, &is_available);
  if (status == KEEP_GOING && !is_available && !rule_out_pair(sweep, setting)) status = EXIT_FAILURE;
  if (status == KEEP_GOING && is_available) status = measure(sweep, job, rules, &is_available, outcome);
  if (!is_available) {
    free(*outcome);
    *outcome = format_text(UNAVAILABLE);
  }
  free(rules);
  return status;
}

static int count_pending(const struct sweep *sweep, int first_round, struct job *scratch) {
  int pending = 0;
  for (int round = first_round; round < sweep->options->repeats; round++) {
    for (size_t count = list_round(sweep, round, scratch); count-- > 0;) pending += is_pending(sweep, scratch[count]);
  }
  return pending;
}

static void show_progress(const struct sweep *sweep, struct job job, int done, int pending, const char *outcome) {
  double left_s = ceil(pending * sweep->seconds / sweep->runs);
  fprintf(stderr, "[%d/%d, %.0f:%02.0f left] %s, run %d: %s\n", done, done + pending, floor(left_s / 60),
          fmod(left_s, 60), describe(job.candidate).text, job.repeat, outcome);
}

static int run_rounds(struct sweep *sweep) {
  const struct sweep_options *options = sweep->options;
  size_t room = sweep->setting_count + (size_t)defaults_per_round(sweep);
  struct job *jobs = allocate(2 * room, sizeof *jobs), *scratch = jobs + room;
  int status = KEEP_GOING, done = 0, pending = count_pending(sweep, 0, scratch);
  for (int round = 0; round < options->repeats && status == KEEP_GOING; round++) {
    if (options->budget_s > 0 && round >= 2 && sweep->seconds * (round + 1) / round > options->budget_s) break;
    if (options->is_brief)
      fprintf(stderr, "Round %d of %zu settings, after %.0f s\n", round + 1, sweep->setting_count, sweep->seconds);
    for (size_t i = 0, count = list_round(sweep, round, jobs); i < count && status == KEEP_GOING; i++) {
      char *outcome = NULL;
      if (!is_pending(sweep, jobs[i])) continue;
      status = run_job(sweep, jobs[i], &outcome);
      pending = has_failed(sweep, jobs[i].candidate) ? count_pending(sweep, round, scratch) : pending - 1;
      if (status == KEEP_GOING && !options->is_brief) show_progress(sweep, jobs[i], ++done, pending, outcome);
      free(outcome);
    }
  }
  free(jobs);
  return status;
}

static int summarise(const struct sweep *sweep) {
  size_t failed = 0, unavailable = 0;
  for (size_t i = 0; i < sweep->setting_count; i++) {
    char *cause = folder_read_failure(&sweep->folder, sweep->settings[i]);
    bool is_unavailable = cause != NULL && strcmp(cause, UNAVAILABLE) == 0;
    if (cause != NULL && !is_unavailable) command_warn("%s %s", describe(sweep->settings[i]).text, cause);
    failed += cause != NULL && !is_unavailable;
    unavailable += is_unavailable;
    free(cause);
  }
  size_t measured = sweep->setting_count - failed - unavailable;
  if (measured == 0) {
    command_warn("no setting could be measured: %zu failed, and %zu did not run when asked for. Does every rank get "
                 "NCCL_TUNER_PLUGIN, "
                 "NCCL_TUNER_CONFIG_FILE and LD_LIBRARY_PATH? --retry tries them again",
                 failed, unavailable);
  } else if (!sweep->options->is_brief) {
    printf("Measured the default and %zu settings; %zu failed, and %zu are not available here. Next:\n  tutti tune %s "
           "-o rules.csv\n",
           measured, failed, unavailable, sweep->options->folder);
  }
  return measured > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int sweep_run(const struct sweep_options *options) {
  struct sweep sweep = {.options = options};
  if (!folder_open(options->folder, options->command, &sweep.folder)) return EXIT_FAILURE;
  int status = run_first(&sweep);
  if (status == KEEP_GOING) {
    list_settings(&sweep);
    status = run_rounds(&sweep);
  }
  if (status == KEEP_GOING)
    status = summarise(&sweep);
  else if (sweep.settings != NULL && !options->is_brief)
    command_warn("stopped; the same command takes the sweep up where it left off");
  free(sweep.settings);
  folder_close(&sweep.folder);
  return status;
}
