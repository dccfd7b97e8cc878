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

const char *const kind_names[] = {"broadcast", "reduce", "all_gather", "reduce_scatter", "all_reduce",
                                  "alltoall",  "gather", "scatter",    "sendrecv"};
const char *const device_names[] = {"host", "cuda"};

static const char help[] =
    "Usage: tutti bench [COLLECTIVE] [-n N] [OPTION]...\n"
    "\n"
    "Times a collective at a range of sizes, checks its results, and prints nccl-tests' table with the\n"
    "algorithm, protocol and channels that ran. A time is the slowest rank's mean over back-to-back calls.\n"
    "COLLECTIVE is allreduce (the default), reduce, reducescatter, allgather, broadcast, alltoall, gather,\n"
    "scatter or sendrecv. The exit status is 1 if any result is wrong.\n"
    "\n"
    "  -n, --ranks N          ranks to start here (default 2); under a launcher, leave it out\n"
    "  -b, --minbytes SIZE    first size, such as 8, 64K or 1G (default 8)\n"
    "  -e, --maxbytes SIZE    last size (default 32M, or the first if that is larger)\n"
    "  -f, --stepfactor F     multiply the size by F each time (default 2)\n"
    "  -i, --stepbytes SIZE   add SIZE each time instead\n"
    "  -d, --datatype TYPE    int8, uint8, int32, uint32, int64, uint64, half, float (the default), double,\n"
    "                         bfloat16, f8e4m3, f8e5m2 or all\n"
    "  -o, --op OP            sum (the default), prod, max, min, avg, mulsum or all\n"
    "  -r, --root RANK        a rank, or all (default 0)\n"
    "      --iters N          timed calls per size (default: 5 to 2000, by size)\n"
    "  -w, --warmup_iters N   untimed calls before them (default: 1 to 220, by size)\n"
    "  -c, --check N          calls on fresh data to check per size (default 1)\n"
    "      --lib LIBRARY      measure another library with NCCL's interface: a path or a file name\n"
    "      --device DEVICE    host memory, or cuda: device memory and a stream, with the GPUs dealt out in turn\n"
    "                         (default: host for Tutti, cuda for any other library)\n"
    "      --csv FILE         also write the results as CSV; with -, instead of the table\n"
    "      --json FILE        the same, as JSON\n"
    "  -h, --help             show this text\n"
    "\n"
    "Examples:\n"
    "  tutti bench -n 4\n"
    "  tutti bench allgather -n 2 -b 1K -e 128M -f 4 --csv allgather.csv\n"
    "  NCCL_ALGO=tree tutti bench -n 8 -d bfloat16 -o avg\n"
    "  tutti bench -n 8 --device cuda --lib libnccl.so.2\n"
    "  srun -N 2 --ntasks-per-node 4 tutti bench\n";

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

static bool parse_option(int code, struct bench_options *options, int *ranks) {
  switch (code) {
    case 'n': return parse_number_option("-n", optarg, 1, MAX_LOCAL_RANKS, ranks);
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

int command_bench(int argc, char **argv) {
  static const struct option table[] = {{"ranks", required_argument, NULL, 'n'},
                                        {"minbytes", required_argument, NULL, 'b'},
                                        {"maxbytes", required_argument, NULL, 'e'},
                                        {"stepbytes", required_argument, NULL, 'i'},
                                        {"stepfactor", required_argument, NULL, 'f'},
                                        {"datatype", required_argument, NULL, 'd'},
                                        {"op", required_argument, NULL, 'o'},
                                        {"root", required_argument, NULL, 'r'},
                                        {"iters", required_argument, NULL, 'I'},
                                        {"warmup_iters", required_argument, NULL, 'w'},
                                        {"check", required_argument, NULL, 'c'},
                                        {"device", required_argument, NULL, 'D'},
                                        {"lib", required_argument, NULL, 'L'},
                                        {"csv", required_argument, NULL, 'C'},
                                        {"json", required_argument, NULL, 'J'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  struct bench_options options = {ALL_REDUCE,           SIZE_MAX,      SIZE_MAX,
                                  .type = ncclFloat,    .op = ncclSum, .iterations = AUTOMATIC,
                                  .warmups = AUTOMATIC, .checks = 1,   .device = AUTOMATIC};
  int ranks = 0, kind = ALL_REDUCE;
  for (int code; (code = getopt_long(argc, argv, ":n:b:e:i:f:d:o:r:w:c:J:h", table, NULL)) != -1;) {
    if (code == 'h') return fputs(help, stdout) < 0;
    if (code == '?' || code == ':') return option_error(code, argv);
    if (!parse_option(code, &options, &ranks)) return EXIT_USAGE;
  }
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
  if (options.csv_path != NULL && options.json_path != NULL && strcmp(options.csv_path, options.json_path) == 0) {
    return usage_error("--csv and --json both name %s", options.csv_path);
  }
  if (options.library_path != NULL && options.library_path[0] == '\0') return usage_error("--lib needs a value");
  return open_libraries(&options) ? start(&options, ranks) : EXIT_FAILURE;
}
