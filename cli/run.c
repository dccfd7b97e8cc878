// tutti run
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/launcher.h"
#include "cli/command.h"
#include "cli/launch/launch.h"
#include "cuda/driver_api.h"

static const char help[] =
    "Usage: tutti run -n N [OPTION]... [--] PROGRAM [ARGUMENT]...\n"
    "       tutti run --fake-gpus N [OPTION]... [--] PROGRAM [ARGUMENT]...\n"
    "\n"
    "Starts N ranks of PROGRAM on this machine, over loopback, with Tutti in place of NCCL.\n"
    "Each gets RANK, LOCAL_RANK, WORLD_SIZE, LOCAL_WORLD_SIZE, NCCL_COMM_ID and TUTTI_SECRET, so it can\n"
    "call tuttiCommInitFromEnv, or ncclGetUniqueId on every rank and then ncclCommInitRank.\n"
    "Signals are passed on. When a rank fails the others are stopped, and its status is the exit status.\n"
    "With --fake-gpus and no -n, PROGRAM runs once and gets none of these, so it can be or join any launcher.\n"
    "\n"
    "  -n, --ranks N      how many ranks to start\n"
    "      --fake-gpus N  give each process N CUDA devices in host memory; they run no kernels\n"
    "      --bind         give each rank its own share of the processors\n"
    "      --keep-going   let the others run on when a rank fails, for programs that recover\n"
    "  -h, --help         show this text\n"
    "\n"
    "Examples:\n"
    "  tutti run -n 4 -- build/examples/launched\n"
    "  tutti run -n 1 -- ./program_linked_with_nccl\n"
    "  tutti run --fake-gpus 4 -- ./all_reduce_perf -g 4 -c 0\n"
    "  tutti run --fake-gpus 4 -- mpirun -n 4 ./program\n"
    "  NCCL_DEBUG=INFO tutti run -n 2 -- python3 train.py\n";

int command_run(int argc, char **argv) {
  static const struct option options[] = {
      {"ranks", required_argument, NULL, 'n'}, {"fake-gpus", required_argument, NULL, 'G'},
      {"bind", no_argument, NULL, 'B'},        {"keep-going", no_argument, NULL, 'K'},
      {"help", no_argument, NULL, 'h'},        {0}};
  struct local_job job = {.uses_drop_in = true};
  for (int code; (code = getopt_long(argc, argv, "+:n:h", options, NULL)) != -1;) {
    switch (code) {
      case 'n':
        if (!parse_number_option("-n", optarg, 1, MAX_LOCAL_RANKS, &job.ranks)) return EXIT_USAGE;
        break;
      case 'G':
        if (!parse_number_option("--fake-gpus", optarg, 1, MAX_FAKE_GPUS, &job.fake_gpus)) return EXIT_USAGE;
        break;
      case 'B': job.binds = true; break;
      case 'K': job.keeps_going = true; break;
      case 'h': fputs(help, stdout); return EXIT_SUCCESS;
      default: return option_error(code, argv);
    }
  }
  if (job.ranks == 0 && job.fake_gpus == 0) return usage_error("say how many ranks to start, as in -n 4");
  struct launch outer;
  if (job.ranks == 0 && launch_read(&outer) == STATUS_OK && outer.launcher == NULL)
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  if (optind == argc) return usage_error("name the program to run");
  job.command = argv + optind;
  return launch_local_job(&job);
}
