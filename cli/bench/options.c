// tutti bench: its arguments, and starting its ranks.
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/launcher.h"
#include "base/types.h"
#include "cli/bench/bench.h"
#include "cli/bench/workspace.h"
#include "cli/command.h"
#include "cli/launch/launch.h"
#include "cli/libraries.h"

const char *const kind_names[] = {"broadcast", "reduce", "all_gather", "reduce_scatter", "all_reduce",
                                  "alltoall",  "gather", "scatter",    "sendrecv"};
const char *const device_names[] = {"host", "cuda"};

static const struct command_option option_table[] = {
    {"ranks", 'n', WITH_LETTER, "N", "ranks to start here (default 2); under a launcher, leave it out"},
    {"minbytes", 'b', WITH_LETTER, "SIZE", "first size, such as 8, 64K or 1G (default 8)"},
    {"maxbytes", 'e', WITH_LETTER, "SIZE", "last size (default 32M, or the first if that is larger)"},
    {"stepfactor", 'f', WITH_LETTER, "F", "multiply the size by F each time (default 2)"},
    {"stepbytes", 'i', WITH_LETTER, "SIZE", "add SIZE each time instead"},
    {"datatype", 'd', WITH_LETTER, "TYPE",
     "int8, uint8, int32, uint32, int64, uint64, half, float (the default), double,\n"
     "bfloat16, f8e4m3, f8e5m2 or all"},
    {"op", 'o', WITH_LETTER, "OP", "sum (the default), prod, max, min, avg, mulsum or all"},
    {"root", 'r', WITH_LETTER, "RANK", "a rank, or all (default 0)"},
    {"iters", 'I', LONG_ONLY, "N", "timed calls per size (default: 5 to 2000, by size)"},
    {"warmup_iters", 'w', WITH_LETTER, "N", "untimed calls before them (default: 1 to 220, by size)"},
    {"check", 'c', WITH_LETTER, "N", "calls on fresh data to check per size (default 1)"},
    {"lib", 'L', LONG_ONLY, "LIBRARY", "measure another library with NCCL's interface: a path or a file name"},
    {"device", 'D', LONG_ONLY, "DEVICE",
     "host memory, or cuda: device memory and a stream, with the GPUs dealt out in turn\n"
     "(default: host for Tutti, cuda for any other library)"},
    {"csv", 'C', LONG_ONLY, "FILE", "also write the results as CSV; with -, instead of the table"},
    {"json", 'J', WITH_UNLISTED_LETTER, "FILE", "the same, as JSON"},
    HELP_OPTION,
    {0},
};

static bool parse_name(const char *what, const char *text, const char *const *names, int count, int *out) {
  const char *usual = name_is(text, "premulsum") ? file_op_names[PRE_MUL_SUM] : name_of_type(text);
  if (name_find(usual, names, count, out)) return true;
  *out = EVERY;
  if (strcmp(text, "all") == 0 && (names == file_type_names || names == file_op_names)) return true;
  char list[256] = "";
  for (int i = 0; i < count; i++)
    snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i > 0 ? ", " : "", names[i]);
  usage_error("unknown %s '%s'; choose from %s", what, text, list);
  return false;
}

static bool take_option(int code, void *context) {
  struct bench_options *options = context;
  switch (code) {
    case 'n': return parse_number_option("-n", optarg, 1, MAX_LOCAL_RANKS, &options->local_ranks);
    case 'b': return parse_size_option("-b", optarg, &options->min_bytes);
    case 'e': return parse_size_option("-e", optarg, &options->max_bytes);
    case 'i': return parse_size_option("-i", optarg, &options->step_bytes);
    case 'f': return parse_number_option("-f", optarg, 1, 1 << 15, &options->step_factor);
    case 'd': return parse_name("type", optarg, file_type_names, ncclNumTypes, &options->type);
    case 'o': return parse_name("operator", optarg, file_op_names, PATTERN_OPS, &options->op);
    case 'r':
      options->root = EVERY;
      return strcmp(optarg, "all") == 0 || parse_number_option("-r", optarg, 0, MAX_RANKS - 1, &options->root);
    case 'I': return parse_number_option("--iters", optarg, 1, INT_MAX, &options->iterations);
    case 'w': return parse_number_option("-w", optarg, 0, INT_MAX, &options->warmups);
    case 'c': return parse_number_option("-c", optarg, 0, INT_MAX, &options->checks);
    case 'D': return parse_name("device", optarg, device_names, DEVICES, &options->device);
    case 'L': options->library_path = optarg; return true;
    case 'C': options->csv_path = optarg; return true;
    default: options->json_path = optarg; return true;
  }
}

// Before the ranks start, so that a failure is told once.
static bool open_libraries(struct bench_options *options) {
  if (!library_open(options->library_path, &options->library)) return false;
  bool is_guessed = options->device == AUTOMATIC;
  if (is_guessed) options->device = options->library.get_last_call != NULL ? DEVICE_HOST : DEVICE_CUDA;
  return options->device == DEVICE_HOST ||
         workspace_load_cuda(is_guessed ? "; if the library takes host memory, add --device host" : "");
}

static int start(const struct bench_options *options, int ranks) {
  const tuttiLoader_t *ccl = &options->library.ccl;
  if (pattern_reduces(options->kind) && (options->op == PRE_MUL_SUM || options->op == EVERY) &&
      (ccl->RedOpCreatePreMulSum == NULL || ccl->RedOpDestroy == NULL))
    return usage_error("%s has no ncclRedOpCreatePreMulSum, which the operator mulsum needs", ccl->path);
  struct launch launch;
  if (launch_read(&launch) != STATUS_OK) return usage_error("%s", status_message());
  if (launch.launcher != NULL && ranks != 0 && ranks != launch.ranks) {
    return usage_error(
        "-n is %d, but the launcher (%s) has started %d ranks; leave -n out, and use --iters for iterations", ranks,
        launch.launcher, launch.ranks);
  }
  if (ranks == 0) ranks = launch.launcher != NULL ? launch.ranks : 2;
  if (options->root >= ranks) return usage_error("-r is %d, but the ranks are 0 to %d", options->root, ranks - 1);
  if (launch.launcher != NULL) return bench_measure(options);
  return launch_local_job(&(struct local_job){ranks, .function = bench_measure, .argument = options, .binds = true});
}

static int bench_main(int argc, char **argv) {
  struct bench_options options = {ALL_REDUCE,           SIZE_MAX,      SIZE_MAX,
                                  .type = ncclFloat,    .op = ncclSum, .iterations = AUTOMATIC,
                                  .warmups = AUTOMATIC, .checks = 1,   .device = AUTOMATIC};
  int kind = ALL_REDUCE;
  int status = options_read(&bench_command, argc, argv, take_option, &options);
  if (status != KEEP_GOING) return status;
  if (argc - optind > 1)
    return usage_error("name one collective, not both '%s' and '%s'", argv[optind], argv[optind + 1]);
  if (optind < argc && !parse_name("collective", argv[optind], kind_names, SEND_RECV + 1, &kind)) return EXIT_USAGE;
  options.kind = (enum pattern_kind)kind;
  if (options.min_bytes == SIZE_MAX) options.min_bytes = min_size(8, options.max_bytes);
  if (options.max_bytes == SIZE_MAX) options.max_bytes = max_size((size_t)32 << 20, options.min_bytes);
  if (options.min_bytes > options.max_bytes)
    return usage_error("-b (%zu bytes) is larger than -e (%zu bytes)", options.min_bytes, options.max_bytes);
  if (options.step_factor == 0) options.step_factor = options.step_bytes > 0 ? 1 : 2;
  if (options.step_bytes == 0) options.step_bytes = (size_t)1 << 20;
  if (options.json_path != NULL && !HAVE_JANSSON) return usage_error("cannot write JSON: " LACKS_JANSSON);
  if (options.csv_path != NULL && options.json_path != NULL && strcmp(options.csv_path, options.json_path) == 0) {
    return usage_error("--csv and --json both name %s", options.csv_path);
  }
  if (options.library_path != NULL && options.library_path[0] == '\0') return usage_error("--lib needs a value");
  return open_libraries(&options) ? start(&options, options.local_ranks) : EXIT_FAILURE;
}

const struct command bench_command = {
    .name = "bench",
    .summary = "time a collective and check its results",
    .run = bench_main,
    .order = OPTIONS_ANYWHERE,
    .options = option_table,
    .help_column = 25,
    .usage = "Usage: tutti bench [COLLECTIVE] [-n N] [OPTION]...\n",
    .description =
        "Times a collective at a range of sizes, checks its results, and prints nccl-tests' table with the\n"
        "algorithm, protocol and channels that ran. A time is the slowest rank's mean over back-to-back calls.\n"
        "COLLECTIVE is allreduce (the default), reduce, reducescatter, allgather, broadcast, alltoall, gather,\n"
        "scatter or sendrecv. The exit status is 1 if any result is wrong.\n",
    .examples = "  tutti bench -n 4\n"
                "  tutti bench allgather -n 2 -b 1K -e 128M -f 4 --csv allgather.csv\n"
                "  NCCL_ALGO=tree tutti bench -n 8 -d bfloat16 -o avg\n"
                "  tutti bench -n 8 --device cuda --lib libnccl.so.2\n"
                "  srun -N 2 --ntasks-per-node 4 tutti bench\n",
};
