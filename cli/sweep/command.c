// tutti sweep
#include "cli/command.h"

#include <getopt.h>
#include <limits.h>

#include "cli/memory.h"
#include "cli/sweep/sweep.h"
#include "cli/variables.h"
#include "plugins/readers/values.h"

static const struct command_option option_table[] = {
    {"output", 'o', WITH_LETTER, "DIR", "where results and logs go, for tutti tune"},
    {"repeats", 'r', WITH_LETTER, "N", "rounds (default 3)"},
    {"algorithms", 'A', LONG_ONLY, "LIST", "such as ring,tree (default: those that may exist for the collective)"},
    {"protocols", 'P', LONG_ONLY, "LIST", "of ll, ll128 and simple (default: all)"},
    {"channels", 'H', LONG_ONLY, "LIST", "-1 is the library's choice (default: -1,2,4,8,16,32; for Tutti -1,2,4)"},
    {"env", 'E', LONG_ONLY, "NAME=LIST",
     "also try each value of a variable, with nothing forced; write \\, for a comma\nin a value. Without one of the "
     "three options above, only variables are varied"},
    {"timeout", 'T', LONG_ONLY, "S", "seconds for one run (default 600)"},
    {"retry", 'R', LONG_ONLY, NULL, "run the settings that failed before again"},
    {"seed", 'S', LONG_ONLY, "N", "of the order (default 1)"},
    {"collective", 'C', LONG_ONLY, "NAME", NULL},
    {"ranks", 'n', WITH_UNLISTED_LETTER, "N", NULL},
    {"nodes", 'N', LONG_ONLY, "N", "for a benchmark whose output does not tell them"},
    HELP_OPTION,
    {0},
};

static const char *read_channels(const char *text, int *out) {
  return value_count(text, 1, TUTTI_TUNER_MAX_CHANNELS, out);
}

static const char *read_algorithm(const char *text, int *out) {
  *out = algorithm_named(text, false);
  return *out >= 0 ? NULL : "is none of tree, ring, collnet_direct, collnet_chain, nvls, nvls_tree and pat";
}

static const char *read_protocol(const char *text, int *out) {
  *out = protocol_named(text);
  return *out >= 0 ? NULL : "is none of ll, ll128 and simple";
}

static bool parse_list(const char *option, const char *(*read)(const char *, int *), struct choice_list *list) {
  char *copy = format_text("%s", optarg), *rest = copy;
  const char *cause = NULL;
  for (const char *text; cause == NULL && (text = strsep(&rest, ",")) != NULL;) {
    int item = 0, place = 0;
    cause = list->count < MAX_LIST_ITEMS ? read(text + strspn(text, " "), &item) : "is one too many";
    if (cause != NULL) usage_error("%s: '%s' %s", option, text, cause);
    while (place < list->count && list->items[place] != item) place++;
    if (cause == NULL && place == list->count) list->items[list->count++] = item;
  }
  free(copy);
  return cause == NULL;
}

static bool add_assignment(struct sweep_options *options, const char *name, const char *value) {
  const char *assignment = variables_set(NULL, name, value);
  if (assignment == NULL || variables_get(assignment, name) == NULL ||
      strcmp(variables_get(assignment, name), value) != 0) {
    usage_error("--env: a value of %s is empty or too long, or has a blank, a double quote, a # or more than ASCII",
                name);
    return false;
  }
  for (size_t i = 0; i < options->assignment_count; i++) {
    if (options->assignments[i] == assignment) return true;
  }
  options->assignments = make_room(options->assignments, options->assignment_count, sizeof *options->assignments);
  options->assignments[options->assignment_count++] = assignment;
  return true;
}

static bool parse_variable(struct sweep_options *options) {
  struct variable variable;
  const char *rest = optarg;
  if (!variables_next(&rest, &variable) || strncmp(optarg, variable.name, strlen(variable.name)) != 0 ||
      optarg[strlen(variable.name)] != '=') {
    usage_error("--env takes a variable and its values, as in NCCL_BUFFSIZE=1048576,8388608");
    return false;
  }
  if (variable_is_secret(variable.name)) {
    usage_error("--env: %s looks like a secret, and a sweep records the values that it tries", variable.name);
    return false;
  }
  char *values = strdupa(strchr(optarg, '=') + 1), *value = values, *to = values;
  for (const char *from = values;; from++) {
    bool is_last = *from == '\0';
    if (!is_last && *from != ',') {
      from += from[0] == '\\' && from[1] == ',';
      *to++ = *from;
      continue;
    }
    *to++ = '\0';
    if (!add_assignment(options, variable.name, value)) return false;
    if (is_last) return true;
    value = to;
  }
}

static bool take_option(int code, void *context) {
  struct sweep_options *options = context;
  switch (code) {
    case 'o': options->folder = optarg; return true;
    case 'r': return parse_number_option("--repeats", optarg, 1, 1000, &options->repeats);
    case 'T': return parse_number_option("--timeout", optarg, 1, INT_MAX, &options->timeout_s);
    case 'S': return parse_number_option("--seed", optarg, 0, INT_MAX, &options->seed);
    case 'E': return parse_variable(options);
    case 'R': return options->retries = true;
    case 'A': return parse_list("--algorithms", read_algorithm, &options->algorithms);
    case 'P': return parse_list("--protocols", read_protocol, &options->protocols);
    case 'H': return parse_list("--channels", read_channels, &options->channels);
    default: return labels_parse_option(&options->flags, code, optarg);
  }
}

static int sweep_main(int argc, char **argv) {
  struct sweep_options options = {.flags = NO_LABELS, .repeats = 3, .timeout_s = DEFAULT_TIMEOUT_S, .seed = 1};
  int status = options_read(&sweep_command, argc, argv, take_option, &options);
  if (status == KEEP_GOING && (options.folder == NULL || *options.folder == '\0'))
    status = usage_error("name a folder for the results with -o");
  if (status == KEEP_GOING && optind == argc)
    status = usage_error("name the benchmark after --, as in: tutti sweep -o sweep -- tutti bench");
  options.command = argv + optind;
  if (status == KEEP_GOING) status = trials_begin() ? sweep_run(&options) : EXIT_FAILURE;
  free(options.assignments);
  return status;
}

const struct command sweep_command = {
    .name = "sweep",
    .summary = "run a benchmark under each setting, or each value of a variable",
    .run = sweep_main,
    .order = OPTIONS_FIRST,
    .options = option_table,
    .help_column = 26,
    .usage = "Usage: tutti sweep -o DIR [OPTION]... -- COMMAND [ARGUMENT]...\n",
    .description =
        "Runs a benchmark as it is, and under each algorithm, protocol and channel count, in rounds of shuffled "
        "order.\n"
        "COMMAND is nccl-tests or rccl-tests, under any launcher, or tutti bench. The csv plugin applies the "
        "settings,\n"
        "so every rank must see DIR and get NCCL_TUNER_PLUGIN, NCCL_TUNER_CONFIG_FILE and LD_LIBRARY_PATH.\n"
        "A setting that fails is recorded and not repeated. After an interruption, give the same command again.\n",
    .examples =
        "  tutti sweep -o sweep -- tutti bench -n 4 -e 8M\n"
        "  tutti sweep -o sweep --channels -1,8,32 -- srun -N 2 --ntasks-per-node 8 all_reduce_perf -b 8 -e 1G -f 2\n"
        "  tutti sweep -o sweep --env NCCL_BUFFSIZE=1048576,16777216 -- srun -N 2 all_reduce_perf -b 1M -e 1G -f 2\n"
        "  tutti sweep -o sweep -- mpirun -n 16 -H a:8,b:8 -x NCCL_TUNER_PLUGIN -x NCCL_TUNER_CONFIG_FILE \\\n"
        "      -x LD_LIBRARY_PATH all_gather_perf -b 1K -e 1G -f 2\n",
};
