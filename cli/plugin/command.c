// tutti plugin
#include "cli/command.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/plugin/plugin.h"

static const struct command_option option_table[] = {
    {"ranks", 'n', WITH_LETTER, "N", "the ranks of the cluster; check tries it beside its own"},
    {"nodes", 'N', LONG_ONLY, "N", "the nodes that they are spread over (1)"},
    {"as", 'A', LONG_ONLY, "RELEASE", "act only as this release, such as nccl-2.27 or rccl-2.21 (explain: tutti)"},
    {"timeout", 'T', LONG_ONLY, "S", "count it as hung after S seconds in one child (30)"},
    {"verbose", 'v', WITH_LETTER, NULL, "show what it prints, and what it logs outside its decisions"},
    HELP_OPTION,
    {.help = "For explain:"},
    {"pipe-ops", 'P', LONG_ONLY, "N", "the numPipeOps that it is told (1)"},
    {"registered", 'R', LONG_ONLY, NULL, "tell it that the buffers are registered"},
    {"nvls", 'S', LONG_ONLY, NULL, "with --as, offer NVLS and NVLS_TREE"},
    {"collnet", 'C', LONG_ONLY, NULL, "with --as, offer the two COLLNET algorithms"},
    {0},
};

static bool take_option(int code, void *context) {
  struct plugin_options *out = context;
  if (strchr("PRSC", code) != NULL) out->only_for_explain = option_name(&plugin_command, code);
  switch (code) {
    case 'n': return parse_number_option("--ranks", optarg, 2, MAX_RANKS, &out->ranks);
    case 'N': return parse_number_option("--nodes", optarg, 1, MAX_RANKS, &out->nodes);
    case 'T': return parse_number_option("--timeout", optarg, 1, INT_MAX, &out->seconds);
    case 'P': return parse_number_option("--pipe-ops", optarg, 1, INT_MAX, &out->pipe_ops);
    case 'v': out->is_verbose = true; return true;
    case 'R': out->is_registered = true; return true;
    case 'S': out->features |= FEATURE_NVLS; return true;
    case 'C': out->features |= FEATURE_COLLNET; return true;
    default:
      if ((out->release = release_named(optarg)) != NULL) return true;
      usage_error("--as takes tutti, nccl-2.19 or later, or rccl-2.20 or later, not '%s'", optarg);
      return false;
  }
}

static int plugin_main(int argc, char **argv) {
  struct plugin_options options = {.pipe_ops = 1, .seconds = 30};
  int status = options_read(&plugin_command, argc, argv, take_option, &options);
  if (status != KEEP_GOING) return status;
  if (optind == argc) return usage_error("say what to do: check or explain");
  bool explains = strcmp(argv[optind], "explain") == 0;
  if (!explains && strcmp(argv[optind], "check") != 0)
    return usage_error("'%s' is neither check nor explain", argv[optind]);
  if (argc - optind != 2) return usage_error("name one plugin, such as csv or ./libnccl-tuner-mine.so");
  if (!explains && options.only_for_explain != NULL)
    return usage_error("--%s is for explain", options.only_for_explain);
  if (options.ranks == 0 && (explains || options.nodes > 0))
    return usage_error("say how large the cluster is, as in --ranks 64 --nodes 8");
  if (options.nodes > options.ranks) return usage_error("%d ranks cannot fill %d nodes", options.ranks, options.nodes);
  if (options.features != 0 && (options.release == NULL || options.release == tutti_release))
    return usage_error("--nvls and --collnet need --as with a release of NCCL or RCCL");
  if (options.nodes == 0) options.nodes = 1;

  // The loader never looks in the working directory, but someone who names a file there means it.
  char path[PATH_MAX];
  struct stat file;
  options.library = argv[optind + 1];
  if (strchr(options.library, '/') == NULL && strstr(options.library, ".so") != NULL &&
      stat(options.library, &file) == 0) {
    snprintf(path, sizeof path, "./%s", options.library);
    options.library = path;
  }
  return explains ? plugin_explain(&options) : plugin_check(&options);
}

const struct command plugin_command = {
    .name = "plugin",
    .summary = "check a tuner plugin, or show what it would choose",
    .run = plugin_main,
    .order = OPTIONS_ANYWHERE,
    .options = option_table,
    .help_column = 21,
    .usage = "Usage: tutti plugin check LIB [OPTION]...\n"
             "       tutti plugin explain LIB --ranks N [OPTION]...\n",
    .description =
        "LIB is a tuner plugin: a path, a file name, or a short name such as csv. It runs in child processes, with\n"
        "this environment. No GPU and no cluster are needed.\n"
        "\n"
        "check calls it as each release of NCCL, RCCL and Tutti would, on several ranks of several clusters. It lists\n"
        "the releases that would load it, then its faults. The exit status is 1 if there is a fault, 2 for bad usage.\n"
        "explain prints what it would choose, by collective and size.\n",
    .examples = "  tutti plugin check ./libnccl-tuner-mine.so\n"
                "  tutti plugin explain basic --ranks 64 --nodes 8\n"
                "  NCCL_TUNER_CONFIG_FILE=rules.csv tutti plugin explain csv --ranks 8 --as nccl-2.30 --nvls\n",
};
