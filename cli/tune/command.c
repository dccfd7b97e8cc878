// tutti tune
#include "cli/command.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <unistd.h>

#include "cli/directory.h"
#include "cli/launch/launch.h"
#include "cli/memory.h"
#include "cli/results/input.h"
#include "cli/sweep/folder.h"
#include "cli/sweep/sweep.h"
#include "cli/tune/context.h"
#include "cli/tune/verify.h"
#include "cli/tune/workload_sweep.h"
#include "cli/variables.h"
#include "cli/whole_file.h"
#include "plugins/readers/values.h"

static const struct command_option option_table[] = {
    {"output", 'o', WITH_LETTER, "RULES", "the rule file (default: none, but rules.csv with no INPUT)"},
    {"min-gain", 'G', LONG_ONLY, "PERCENT", "the least that a rule must gain over its range (default 5)"},
    {"job", 'J', LONG_ONLY, "TRACE", "tune only for the calls in a job's traces or logs, and say what it would save"},
    {"bench", 'B', LONG_ONLY, "COMMAND",
     "with --job and no INPUT, how to measure one size: a shell command in\nwhich {collective}, {ranks}, {nodes} and "
     "{bytes} are replaced"},
    {"ignore", 'I', LONG_ONLY, "NAME", "pool runs that differ in this variable, or with \"library\" in their release"},
    {"model", 'M', LONG_ONLY, "FILE", "also fit a model for the model plugin, and try it on sizes left out"},
    {"html", 'W', LONG_ONLY, "FILE", "also write a page with charts"},
    {"verify", 'V', LONG_ONLY, NULL,
     "run COMMAND with and without the rules, and drop those that do not hold up;\none that is no benchmark is timed "
     "as a whole"},
    {"repeats", 'r', LONG_ONLY, "N", "pairs of such runs (default 5)"},
    {"timeout", 'T', LONG_ONLY, "S", "seconds for one run (default 600)"},
    {"type", 'Y', LONG_ONLY, "TYPE", NULL},
    {"op", 'O', LONG_ONLY, "OP", "use only the measurements of this type or operator"},
    {"collective", 'C', LONG_ONLY, "NAME", NULL},
    {"ranks", 'n', WITH_LETTER, "N", NULL},
    {"nodes", 'N', LONG_ONLY, "N", "override what the inputs say; with no INPUT, what to measure (default allreduce)"},
    {"seconds", 'S', LONG_ONLY, "S", "with no INPUT, how long to sweep (default 45)"},
    HELP_OPTION,
    {0},
};

enum output { RULES, MODEL, PAGE, OUTPUTS };
enum { MOST_LOCAL_ROUNDS = 15 };

struct options {
  char **inputs;
  char **job_paths;
  int input_count, job_path_count, seconds;
  const char *benchmark, *ignored;
  const struct workload *workload;  // or NULL
  const char *outputs[OUTPUTS];
  struct word type, op;
  double least_gain;
  bool verifies;
  struct verification verification;
};

static bool take_option(int code, void *context) {
  struct options *options = context;
  switch (code) {
    case ARGUMENT: options->inputs[options->input_count++] = optarg; return true;
    case 'J': options->job_paths[options->job_path_count++] = optarg; return true;
    case 'B': options->benchmark = optarg; return true;
    case 'I': options->ignored = variables_set(options->ignored, optarg, "1"); return true;
    case 'o': options->outputs[RULES] = optarg; return true;
    case 'M': options->outputs[MODEL] = optarg; return true;
    case 'W': options->outputs[PAGE] = optarg; return true;
    case 'Y': options->type = word_from(optarg); return true;
    case 'O': options->op = word_from(optarg); return true;
    case 'V': return options->verifies = true;
    case 'G': return parse_percent_option("--min-gain", optarg, &options->least_gain);
    case 'r': return parse_number_option("--repeats", optarg, 2, 1000, &options->verification.repeats);
    case 'T': return parse_number_option("--timeout", optarg, 1, INT_MAX, &options->verification.timeout_s);
    case 'S': return parse_number_option("--seconds", optarg, 1, INT_MAX, &options->seconds);
    default: return labels_parse_option(&options->verification.flags, code, optarg);
  }
}

static int read_options(int argc, char **argv, struct options *options) {
  int status = options_read(&tune_command, argc, argv, take_option, options);
  if (status != KEEP_GOING) return status;
  if (options->verifies && optind < argc) options->verification.command = argv + optind;
  while (!options->verifies && optind < argc) options->inputs[options->input_count++] = argv[optind++];
  const struct labels *flags = &options->verification.flags;
  if (options->benchmark != NULL && (options->job_path_count == 0 || options->input_count > 0))
    return usage_error("--bench goes with --job, in place of measurements");
  if (options->input_count > 0 || options->job_path_count > 0) {
    bool lacks_command = options->verifies && options->verification.command == NULL;
    return lacks_command ? usage_error("--verify needs the benchmark or the job's command after --") : KEEP_GOING;
  }
  if (flags->ranks == UNKNOWN) return usage_error("name the measurements, or tune Tutti on this machine with -n RANKS");
  if (flags->ranks < 2 || flags->ranks > MAX_LOCAL_RANKS)
    return usage_error("-n must be from 2 to %d: one rank has nothing to tune", MAX_LOCAL_RANKS);
  if (flags->nodes > 1)
    return usage_error("with no input there is one node; for more, use tutti sweep with a launcher");
  if (flags->collective >= TUTTI_COLLECTIVES)
    return usage_error("tuners are not asked about %s", collective_word(flags->collective));
  return KEEP_GOING;
}

static bool is_foreign_file(const char *path) {
  char start[sizeof RULE_FILE_MARK] = "";
  FILE *file = fopen(path, "re");
  bool is_foreign = file != NULL && fgets(start, sizeof start, file) != NULL && strcmp(start, RULE_FILE_MARK) != 0;
  if (file != NULL) fclose(file);
  return is_foreign;
}

// Before anything is measured.
static int check_outputs(struct options *options) {
  const char **outputs = options->outputs;
  if (options->input_count == 0 && outputs[RULES] == NULL) {
    outputs[RULES] = "rules.csv";
    if (is_foreign_file(outputs[RULES]))
      return usage_error("rules.csv was not written by tutti tune; name the rule file with -o");
  }
  for (enum output output = 0; output < OUTPUTS; output++) {
    const char *path = outputs[output];
    if (path == NULL) continue;
    for (enum output other = 0; other < output; other++) {
      if (outputs[other] != NULL && strcmp(outputs[other], path) == 0)
        return usage_error("two outputs both name %s", path);
    }
    if (input_includes(options->inputs, options->input_count, path) ||
        input_includes(options->job_paths, options->job_path_count, path))
      return usage_error("the input %s would be overwritten", path);
    if (!whole_file_can_write(path)) return EXIT_FAILURE;
  }
  return KEEP_GOING;
}

static bool read_grids(const struct options *options, struct tuning *out) {
  struct input_options input = PLAIN_INPUT;
  struct measurements all = {0};
  // With a job, they stand in for what its traces lack.
  if (options->workload == NULL) input.flags = options->verification.flags;
  bool is_read = input_read(options->inputs, options->input_count, &input, &all) != INPUT_UNREADABLE;
  size_t kept = 0;
  for (size_t i = 0; i < all.count; i++) {
    const struct measurement *one = &all.items[i];
    bool is_wanted = (*options->type.text == '\0' || strcmp(one->type.text, options->type.text) == 0) &&
                     (*options->op.text == '\0' || strcmp(one->op.text, options->op.text) == 0);
    if (is_wanted) all.items[kept++] = *one;
  }
  if (kept == 0 && all.count > 0) command_warn("no measurement has that type and operator");
  all.count = kept;
  if (options->workload != NULL) workload_keep_measurements(options->workload, &all);
  // That the measurements are all of what the job does not use is an answer too.
  bool is_answered = is_read && kept > 0 && all.count == 0;
  if (is_read) {
    contexts_settle(&all, options->ignored);
    out->grids = grids_create(&all);
    out->advice = advice_create(&all, options->workload, options->least_gain);
  }
  is_answered |= out->grids.count > 0 || out->advice.count > 0;
  if (is_read && !is_answered) command_warn("nothing here can be tuned, so no rule is written");
  measurements_destroy(&all);
  return is_answered;
}

static bool write_output(enum output output, const char *path, struct tuning *tuning) {
  struct whole_file file;
  if (path == NULL) return true;
  if (!whole_file_open(path, &file)) return false;
  if (output == MODEL) {
    tuning->qualities = allocate(tuning->grids.count, sizeof *tuning->qualities);
    model_write(file.stream, &tuning->grids, tuning->least_gain, tuning->qualities);
  } else {
    (output == RULES ? report_rules : report_page)(file.stream, tuning);
  }
  return whole_file_close(&file);
}

static bool publish(const struct options *options, struct tuning *tuning) {
  FILE *stream = stdout;
  bool is_written = true;
  for (enum output output = 0; output < OUTPUTS; output++) {
    is_written &= write_output(output, options->outputs[output], tuning);
    if (options->outputs[output] != NULL && strcmp(options->outputs[output], "-") == 0) stream = stderr;
  }
  report_text(stream, tuning);
  const char *warnings[MAX_WARNINGS + 1], *rules = options->outputs[RULES];
  if (is_written && rules != NULL && stream == stdout) {
    char *path = realpath(rules, NULL);
    if (tuning->ranges.count == 0)
      printf("%s has no rules.\n", rules);
    else
      printf("\nTo use them: NCCL_TUNER_PLUGIN=libnccl-tuner-csv.so NCCL_TUNER_CONFIG_FILE=%s\n",
             path != NULL ? path : rules);
    free(path);
  }
  fflush(stream);
  report_find_warnings(tuning, warnings);
  for (const char **warning = warnings; *warning != NULL; warning++) command_warn("warning: %s", *warning);
  return is_written;
}

static int tune(const struct options *options) {
  struct tuning tuning = {.least_gain = options->least_gain, .workload = options->workload};
  int status = read_grids(options, &tuning) ? EXIT_SUCCESS : EXIT_FAILURE;
  for (size_t i = 0; i < tuning.grids.count; i++)
    search_ranges(&tuning.grids.items[i], tuning.least_gain, &tuning.ranges);
  if (options->workload != NULL) workload_keep_ranges(options->workload, &tuning.ranges);
  if (options->verification.command != NULL && tuning.ranges.count > 0)
    status = trials_begin() ? verify_ranges(&options->verification, &tuning) : EXIT_FAILURE;
  if (status == EXIT_SUCCESS && !publish(options, &tuning)) status = EXIT_FAILURE;
  advice_destroy(&tuning.advice);
  free(tuning.timing);
  free(tuning.qualities);
  free(tuning.ranges.items);
  grids_destroy(&tuning.grids);
  return status;
}

static int sweep_and_tune(struct options options, char *const *command) {
  // Other nodes must see the rule files of a user's benchmark.
  char *folder = options.benchmark != NULL ? format_text("%s.sweep", options.verification.beside)
                                           : format_text("%s/tutti-tune-XXXXXX", temporary_folder());
  if (options.benchmark == NULL && mkdtemp(folder) == NULL) {
    command_warn("cannot make the folder %s: %s", folder, strerror(errno));
    free(folder);
    return EXIT_FAILURE;
  }
  struct sweep_options sweep = {folder,
                                command,
                                NO_LABELS,
                                .repeats = options.benchmark != NULL ? 3 : MOST_LOCAL_ROUNDS,
                                .timeout_s = options.verification.timeout_s,
                                .budget_s = options.benchmark != NULL ? 0 : options.seconds,
                                .is_brief = true};
  int status = !trials_begin()   ? EXIT_FAILURE
               : command != NULL ? sweep_run(&sweep)
                                 : workload_sweep(options.workload, options.benchmark, &sweep);
  options.inputs = &folder;
  options.input_count = 1;
  options.type = options.op = word_from("");
  if (options.verification.command == NULL) options.verification.command = command;
  if (status == EXIT_SUCCESS) status = tune(&options);
  if (status == EXIT_FAILURE || (options.benchmark != NULL && status != EXIT_USAGE))
    command_warn("the sweep is kept in %s", folder);
  else if (options.benchmark == NULL)
    folder_remove(folder);
  free(folder);
  return status;
}

static int tune_for_job(struct options options) {
  struct workload workload;
  int status = EXIT_FAILURE;
  options.workload = &workload;
  if (!workload_read(options.job_paths, options.job_path_count, &options.verification.flags, &workload)) {
    command_warn("the job cannot be weighed, so no rule is written");
  } else if (workload.count == 0) {
    puts("Rules would save nothing: 0% of the job's time. It makes no call that a tuner is asked about.");
    status = EXIT_SUCCESS;
  } else {
    status = options.input_count > 0 ? tune(&options) : sweep_and_tune(options, NULL);
  }
  free(workload.demands);
  return status;
}

static int tune_this_machine(struct options options) {
  const struct labels *flags = &options.verification.flags;
  const char *collective = collective_word(flags->collective >= 0 ? flags->collective : TUTTI_ALL_REDUCE);
  char *program = or_exit(realpath("/proc/self/exe", NULL)), *ranks = format_text("%d", flags->ranks);
  char *command[] = {program,
                     "bench",
                     (char *)collective,
                     "-n",
                     ranks,
                     "-b",
                     "16",
                     "-e",
                     "4M",
                     "-f",
                     "4",
                     "--csv",
                     "-",
                     "-d",
                     *options.type.text != '\0' ? options.type.text : "float",
                     "-o",
                     *options.op.text != '\0' ? options.op.text : "sum",
                     NULL};
  int status = sweep_and_tune(options, command);
  free(ranks);
  free(program);
  return status;
}

static int tune_main(int argc, char **argv) {
  struct options options = {allocate((size_t)argc, sizeof *options.inputs),
                            allocate((size_t)argc, sizeof *options.job_paths), .seconds = 45, .least_gain = log(1.05),
                            .verification = {.flags = NO_LABELS, .repeats = 5, .timeout_s = DEFAULT_TIMEOUT_S}};
  int status = read_options(argc, argv, &options);
  if (status == KEEP_GOING) status = check_outputs(&options);
  const char *rules = options.outputs[RULES];
  options.verification.beside =
      rules != NULL && strcmp(rules, "-") != 0 && strncmp(rules, "/dev/", 5) != 0 ? rules : "rules";
  if (status == KEEP_GOING)
    status = options.job_path_count > 0 ? tune_for_job(options)
             : options.input_count > 0  ? tune(&options)
                                        : tune_this_machine(options);
  free(options.job_paths);
  free(options.inputs);
  return status;
}

const struct command tune_command = {
    .name = "tune",
    .summary = "turn measurements into tuner rules, or tune Tutti on this machine",
    .run = tune_main,
    .order = ARGUMENTS_IN_TURN,
    .options = option_table,
    .help_column = 25,
    .usage = "Usage: tutti tune INPUT... [-o RULES] [OPTION]... [--verify -- COMMAND [ARGUMENT]...]\n"
             "       tutti tune --job TRACE [INPUT... | --bench COMMAND] [OPTION]...\n"
             "       tutti tune -n N [-o RULES] [OPTION]...\n",
    .description =
        "Writes the few rules that beat the default by more than the noise, for the csv plugin or RCCL's built-in\n"
        "tuner, and prints the gain to expect. An INPUT is a folder from tutti sweep, or any file or folder that\n"
        "tutti results reads. With no INPUT, it sweeps Tutti with N ranks on this machine and verifies the rules,\n"
        "in about a minute. Where runs differ in an environment variable, it recommends a value.\n",
    .examples =
        "  tutti tune -n 4\n"
        "  tutti tune sweep -o rules.csv --html report.html\n"
        "  tutti tune sweep -o rules.csv --verify -- srun -N 2 --ntasks-per-node 8 all_reduce_perf -b 8 -e 1G -f 2\n"
        "  tutti tune sweep --job traces -o rules.csv --verify -- srun ./train --steps 50\n"
        "  tutti tune --job traces --bench 'srun -N {nodes} -n {ranks} {collective}_perf -b {bytes} -e {bytes}'\n"
        "  tutti tune default.log ring_ll.log tree_ll.log --model model.txt\n",
};
