// tutti compare
#include "cli/command.h"

#include <getopt.h>
#include <math.h>

#include "base/descriptor.h"
#include "cli/chart/chart.h"
#include "cli/compare/changes.h"
#include "cli/compare/hosts.h"
#include "cli/results/input.h"
#include "cli/trace/walk.h"
#include "cli/whole_file.h"

// As diff has them, so that a script can tell a regression from a comparison that failed.
enum { EXIT_REGRESSION = 1, EXIT_TROUBLE = 2 };

static const struct command_option option_table[] = {
    {"hosts", 'H', LONG_ONLY, NULL, "find the bad node among runs on pairs of hosts"},
    {"min-change", 'G', LONG_ONLY, "PERCENT", "the least difference that counts (default 5; with --hosts, 15)"},
    {"html", 'W', LONG_ONLY, "FILE", "also write a page with charts; with -, instead of the text"},
    HELP_OPTION,
    {0},
};

#define ANY_RUNS ((struct input_options){NO_LABELS, UNKNOWN_SETTING, .accepts_gaps = true})

struct options {
  bool surveys_hosts;
  double least_change;  // a logarithm; negative until it is given
  const char *html_path;
  char **paths;
  int path_count;
};

// One of the two is NULL.
struct outcome {
  const struct changes *changes;
  const struct host_survey *survey;
};

static void write_outcome(struct document *document, const struct outcome *outcome) {
  if (outcome->changes != NULL) changes_write(document, outcome->changes);
  if (outcome->survey != NULL) host_survey_write(document, outcome->survey);
}

static bool fill_page(FILE *stream, void *context) {
  const struct outcome *outcome = context;
  page_begin(stream, outcome->changes != NULL ? "Before and after" : "Hosts");
  write_outcome(&(struct document){stream, .is_html = true}, outcome);
  page_end(stream);
  return true;
}

static int publish(const struct options *options, struct outcome outcome, bool is_bad) {
  const char *page = options->html_path;
  if (page == NULL || strcmp(page, "-") != 0) write_outcome(&(struct document){stdout, .is_html = false}, &outcome);
  if (page != NULL && !whole_file_write(page, fill_page, &outcome)) return EXIT_TROUBLE;
  return is_bad ? EXIT_REGRESSION : EXIT_SUCCESS;
}

static int survey_hosts(const struct options *options) {
  struct measurements measurements = {0};
  struct host_survey survey = {0};
  int status = EXIT_TROUBLE;
  if (input_read(options->paths, options->path_count, &ANY_RUNS, &measurements) != INPUT_UNREADABLE &&
      host_survey_create(&measurements, options->least_change, &survey))
    status = publish(options, (struct outcome){.survey = &survey}, host_survey_shows_fault(&survey));
  host_survey_destroy(&survey);
  measurements_destroy(&measurements);
  return status;
}

// What one path turns out to hold. A benchmark's output may have the library's log in it too.
enum content { NOTHING, TRACES, RESULTS, LOGS };

static enum content read_side(char *path, struct diagnosis *diagnosis, struct measurements *measurements) {
  struct trace_inputs inputs = {0};
  diagnosis->warnings.is_held = true;
  inputs_gather(&inputs, &path, 1, diagnosis);
  walk_traces(&inputs, NULL, diagnosis);
  enum content content = diagnosis->traces + inputs.recording_count > 0 ? TRACES : RESULTS;
  inputs_destroy(&inputs);
  struct input_options quiet = ANY_RUNS;
  quiet.is_quiet = true;
  if (content == RESULTS && diagnosis->logs > 0) {
    struct measurements trial = {0};
    input_read(&path, 1, &quiet, &trial);
    if (trial.count + trial.failure_count == 0) content = LOGS;
    measurements_destroy(&trial);
  }
  if (content == RESULTS) {
    bool is_read = input_read(&path, 1, &ANY_RUNS, measurements) != INPUT_UNREADABLE;
    if (is_read && measurements->count + measurements->failure_count > 0) return RESULTS;
    if (is_read && diagnosis->warnings.has_error) warnings_release(&diagnosis->warnings);
    return NOTHING;
  }
  warnings_release(&diagnosis->warnings);
  return diagnosis->warnings.has_error ? NOTHING : content;
}

static int compare_sides(const struct options *options) {
  static const char *const names[] = {[TRACES] = "traces", [RESULTS] = "benchmark results", [LOGS] = "logs"};
  struct diagnosis diagnoses[2] = {0};
  struct measurements measurements[2] = {0};
  struct changes changes = {.least_change = options->least_change};
  enum content contents[2];
  int status = EXIT_TROUBLE;
  descriptor_raise_limit();
  for (int side = 0; side < 2; side++)
    contents[side] = read_side(options->paths[side], &diagnoses[side], &measurements[side]);
  if (contents[0] == NOTHING || contents[1] == NOTHING) {
    command_warn("%s cannot be compared", options->paths[contents[0] != NOTHING]);
  } else if (contents[0] != contents[1]) {
    command_warn("%s holds %s, and %s holds %s", options->paths[0], names[contents[0]], options->paths[1],
                 names[contents[1]]);
  } else {
    if (contents[0] == RESULTS) changes_from_results(&changes, measurements);
    if (contents[0] != RESULTS) changes_from_traces(&changes, diagnoses);
    status = publish(options, (struct outcome){.changes = &changes}, changes_show_regression(&changes));
  }
  if (status == EXIT_SUCCESS && changes.count == 0) {
    command_warn("no time could be compared: %s",
                 contents[0] == LOGS ? "logs have none" : "the two share no collective, cluster and size");
    status = EXIT_TROUBLE;
  }
  changes_destroy(&changes);
  for (int side = 0; side < 2; side++) {
    diagnosis_destroy(&diagnoses[side]);
    measurements_destroy(&measurements[side]);
  }
  return status;
}

static bool take_option(int code, void *context) {
  struct options *options = context;
  options->surveys_hosts |= code == 'H';
  if (code == 'W') options->html_path = optarg;
  return code != 'G' || parse_percent_option("--min-change", optarg, &options->least_change);
}

static int compare_main(int argc, char **argv) {
  struct options options = {.least_change = -1};
  int status = options_read(&compare_command, argc, argv, take_option, &options);
  if (status != KEEP_GOING) return status;
  options.paths = argv + optind;
  options.path_count = argc - optind;
  if (options.surveys_hosts ? options.path_count == 0 : options.path_count != 2)
    return usage_error("name two files or folders, or give --hosts and the runs");
  for (int i = 0; i < options.path_count && !options.surveys_hosts; i++) {
    struct stat file;
    // Each is read more than once, to find out what it holds.
    if (strcmp(options.paths[i], "-") == 0 || (stat(options.paths[i], &file) == 0 && S_ISFIFO(file.st_mode)))
      return usage_error("%s is a pipe; save it to a file first", options.paths[i]);
  }
  if (options.html_path != NULL && input_includes(options.paths, options.path_count, options.html_path))
    return usage_error("--html would overwrite the input %s", options.html_path);
  if (options.html_path != NULL && !whole_file_can_write(options.html_path)) return EXIT_TROUBLE;
  if (options.least_change < 0) options.least_change = log(options.surveys_hosts ? 1.15 : 1.05);
  return options.surveys_hosts ? survey_hosts(&options) : compare_sides(&options);
}

const struct command compare_command = {
    .name = "compare",
    .summary = "show what changed between two runs, or find the bad node",
    .run = compare_main,
    .order = OPTIONS_ANYWHERE,
    .options = option_table,
    .help_column = 28,
    .usage = "Usage: tutti compare BEFORE AFTER [OPTION]...\n"
             "       tutti compare --hosts PATH... [OPTION]...\n",
    .description =
        "Shows the sizes whose times differ by more than the noise, and what else differs: the library's release, its\n"
        "settings and the algorithm. BEFORE and AFTER are files or folders, of what tutti results reads or of what\n"
        "tutti trace reads. With --hosts, it compares runs on pairs of hosts with each other.\n"
        "\n"
        "The exit status is 1 for a regression, a bad node or a slow pair, and 2 if nothing could be compared.\n",
    .examples = "  tutti compare last-week/ today/ --html report.html\n"
                "  tutti compare traces-before traces-after --min-change 10\n"
                "  tutti compare --hosts pairwise-runs/\n",
};
