// tutti plugin
#include "cli/command.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/plugin/plugin.h"

static const char help[] =
    "Usage: tutti plugin check LIB [OPTION]...\n"
    "       tutti plugin explain LIB --ranks N [OPTION]...\n"
    "\n"
    "LIB is a tuner plugin: a path, a file name, or a short name such as csv. It runs in child processes, with\n"
    "this environment. No GPU and no cluster are needed.\n"
    "\n"
    "check calls it as each release of NCCL, RCCL and Tutti would, on several ranks of several clusters. It lists\n"
    "the releases that would load it, then its faults. The exit status is 1 if there is a fault, 2 for bad usage.\n"
    "explain prints what it would choose, by collective and size.\n"
    "\n"
    "  -n, --ranks N      the ranks of the cluster; check tries it beside its own\n"
    "      --nodes N      the nodes that they are spread over (1)\n"
    "      --as RELEASE   act only as this release, such as nccl-2.27 or rccl-2.21 (explain: tutti)\n"
    "      --timeout S    count it as hung after S seconds in one child (30)\n"
    "  -v, --verbose      show what it prints, and what it logs outside its decisions\n"
    "  -h, --help         show this text\n"
    "For explain:\n"
    "      --pipe-ops N   the numPipeOps that it is told (1)\n"
    "      --registered   tell it that the buffers are registered\n"
    "      --nvls         with --as, offer NVLS and NVLS_TREE\n"
    "      --collnet      with --as, offer the two COLLNET algorithms\n"
    "\n"
    "Examples:\n"
    "  tutti plugin check ./libnccl-tuner-mine.so\n"
    "  tutti plugin explain basic --ranks 64 --nodes 8\n"
    "  NCCL_TUNER_CONFIG_FILE=rules.csv tutti plugin explain csv --ranks 8 --as nccl-2.30 --nvls\n";

enum { KEEP_GOING = -1 };

static int read_options(int argc, char **argv, struct plugin_options *out, const char **only_for_explain) {
  static const struct option options[] = {{"ranks", required_argument, NULL, 'n'},
                                          {"nodes", required_argument, NULL, 'N'},
                                          {"as", required_argument, NULL, 'A'},
                                          {"timeout", required_argument, NULL, 'T'},
                                          {"verbose", no_argument, NULL, 'v'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"pipe-ops", required_argument, NULL, 'P'},
                                          {"registered", no_argument, NULL, 'R'},
                                          {"nvls", no_argument, NULL, 'S'},
                                          {"collnet", no_argument, NULL, 'C'},
                                          {0}};
  for (int code, index = 0; (code = getopt_long(argc, argv, ":n:vh", options, &index)) != -1;) {
    bool is_valid = true;
    switch (code) {
      case 'n': is_valid = parse_number_option("--ranks", optarg, 2, MAX_RANKS, &out->ranks); break;
      case 'N': is_valid = parse_number_option("--nodes", optarg, 1, MAX_RANKS, &out->nodes); break;
      case 'T': is_valid = parse_number_option("--timeout", optarg, 1, INT_MAX, &out->seconds); break;
      case 'P': is_valid = parse_number_option("--pipe-ops", optarg, 1, INT_MAX, &out->pipe_ops); break;
      case 'A':
        if ((out->release = release_named(optarg)) != NULL) break;
        return usage_error("--as takes tutti, nccl-2.19 or later, or rccl-2.20 or later, not '%s'", optarg);
      case 'v': out->is_verbose = true; break;
      case 'R': out->is_registered = true; break;
      case 'S': out->features |= FEATURE_NVLS; break;
      case 'C': out->features |= FEATURE_COLLNET; break;
      case 'h': fputs(help, stdout); return EXIT_SUCCESS;
      default: return option_error(code, argv);
    }
    if (!is_valid) return EXIT_USAGE;
    if (strchr("PRSC", code) != NULL) *only_for_explain = options[index].name;
  }
  return KEEP_GOING;
}

int command_plugin(int argc, char **argv) {
  struct plugin_options options = {.pipe_ops = 1, .seconds = 30};
  const char *only_for_explain = NULL;
  int status = read_options(argc, argv, &options, &only_for_explain);
  if (status != KEEP_GOING) return status;
  if (optind == argc) return usage_error("say what to do: check or explain");
  bool explains = strcmp(argv[optind], "explain") == 0;
  if (!explains && strcmp(argv[optind], "check") != 0)
    return usage_error("'%s' is neither check nor explain", argv[optind]);
  if (argc - optind != 2) return usage_error("name one plugin, such as csv or ./libnccl-tuner-mine.so");
  if (!explains && only_for_explain != NULL) return usage_error("--%s is for explain", only_for_explain);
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
