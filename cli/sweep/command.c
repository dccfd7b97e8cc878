// tutti sweep
#include "cli/command.h"

#include <limits.h>

#include "cli/memory.h"
#include "cli/sweep/sweep.h"
#include "plugins/readers/values.h"

static const char help[] =
    "Usage: tutti sweep -o DIR [OPTION]... -- COMMAND [ARGUMENT]...\n"
    "\n"
    "Runs a benchmark as it is, and under each algorithm, protocol and channel count, in rounds of shuffled order.\n"
    "COMMAND is nccl-tests or rccl-tests, under any launcher, or tutti bench. The csv plugin applies the settings,\n"
    "so every rank must see DIR and get NCCL_TUNER_PLUGIN, NCCL_TUNER_CONFIG_FILE and LD_LIBRARY_PATH.\n"
    "A setting that fails is recorded and not repeated. After an interruption, give the same command again.\n"
    "\n"
    "  -o, --output DIR        where results and logs go, for tutti tune\n"
    "  -r, --repeats N         rounds (default 3)\n"
    "      --algorithms LIST   such as ring,tree (default: those that may exist for the collective)\n"
    "      --protocols LIST    of ll, ll128 and simple (default: all)\n"
    "      --channels LIST     -1 is the library's choice (default: -1,2,4,8,16,32; for Tutti -1,2,4)\n"
    "      --timeout S         seconds for one run (default 600)\n"
    "      --retry             run the settings that failed before again\n"
    "      --seed N            of the order (default 1)\n"
    "      --collective NAME, --ranks N, --nodes N\n"
    "                          for a benchmark whose output does not tell them\n"
    "  -h, --help              show this text\n"
    "\n"
    "Examples:\n"
    "  tutti sweep -o sweep -- tutti bench -n 4 -e 8M\n"
    "  tutti sweep -o sweep --channels -1,8,32 -- srun -N 2 --ntasks-per-node 8 all_reduce_perf -b 8 -e 1G -f 2\n"
    "  tutti sweep -o sweep -- mpirun -n 16 -H a:8,b:8 -x NCCL_TUNER_PLUGIN -x NCCL_TUNER_CONFIG_FILE \\\n"
    "      -x LD_LIBRARY_PATH all_gather_perf -b 1K -e 1G -f 2\n";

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

static bool parse_option(int code, struct sweep_options *options) {
  switch (code) {
    case 'o': options->folder = optarg; return true;
    case 'r': return parse_number_option("--repeats", optarg, 1, 1000, &options->repeats);
    case 'T': return parse_number_option("--timeout", optarg, 1, INT_MAX, &options->timeout_s);
    case 'S': return parse_number_option("--seed", optarg, 0, INT_MAX, &options->seed);
    case 'R': return options->retries = true;
    case 'A': return parse_list("--algorithms", read_algorithm, &options->algorithms);
    case 'P': return parse_list("--protocols", read_protocol, &options->protocols);
    case 'H': return parse_list("--channels", read_channels, &options->channels);
    default: return labels_parse_option(&options->flags, code, optarg);
  }
}

int command_sweep(int argc, char **argv) {
  static const struct option table[] = {CLUSTER_OPTIONS,
                                        {"output", required_argument, NULL, 'o'},
                                        {"repeats", required_argument, NULL, 'r'},
                                        {"algorithms", required_argument, NULL, 'A'},
                                        {"protocols", required_argument, NULL, 'P'},
                                        {"channels", required_argument, NULL, 'H'},
                                        {"timeout", required_argument, NULL, 'T'},
                                        {"retry", no_argument, NULL, 'R'},
                                        {"seed", required_argument, NULL, 'S'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  struct sweep_options options = {.flags = NO_LABELS, .repeats = 3, .timeout_s = DEFAULT_TIMEOUT_S, .seed = 1};
  for (int code; (code = getopt_long(argc, argv, "+:o:r:n:h", table, NULL)) != -1;) {
    if (code == 'h') return fputs(help, stdout) < 0;
    if (code == '?' || code == ':') return option_error(code, argv);
    if (!parse_option(code, &options)) return EXIT_USAGE;
  }
  if (options.folder == NULL || *options.folder == '\0') return usage_error("name a folder for the results with -o");
  if (optind == argc) return usage_error("name the benchmark after --, as in: tutti sweep -o sweep -- tutti bench");
  options.command = argv + optind;
  return trials_begin() ? sweep_run(&options) : EXIT_FAILURE;
}
