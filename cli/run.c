// tutti run
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/launcher.h"
#include "cli/command.h"
#include "cli/launch/launch.h"
#include "cuda/driver_api.h"

static const struct command_option option_table[] = {
    {"ranks", 'n', WITH_LETTER, "N", "how many ranks to start"},
    {"fake-gpus", 'G', LONG_ONLY, "N", "give each process N CUDA devices in host memory; they run no kernels"},
    {"bind", 'B', LONG_ONLY, NULL, "give each rank its own share of the processors"},
    {"keep-going", 'K', LONG_ONLY, NULL, "let the others run on when a rank fails, for programs that recover"},
    HELP_OPTION,
    {0},
};

static bool take_option(int code, void *context) {
  struct local_job *job = context;
  switch (code) {
    case 'n': return parse_number_option("-n", optarg, 1, MAX_LOCAL_RANKS, &job->ranks);
    case 'G': return parse_number_option("--fake-gpus", optarg, 1, MAX_FAKE_GPUS, &job->fake_gpus);
    case 'B': job->binds = true; return true;
    default: job->keeps_going = true; return true;
  }
}

static int run_main(int argc, char **argv) {
  struct local_job job = {.uses_drop_in = true};
  int status = options_read(&run_command, argc, argv, take_option, &job);
  if (status != KEEP_GOING) return status;
  if (job.ranks == 0 && job.fake_gpus == 0) return usage_error("say how many ranks to start, as in -n 4");
  struct launch outer;
  if (job.ranks == 0 && launch_read(&outer) == STATUS_OK && outer.launcher == NULL)
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  if (optind == argc) return usage_error("name the program to run");
  job.command = argv + optind;
  return launch_local_job(&job);
}

const struct command run_command = {
    .name = "run",
    .summary = "start the ranks of a program on this machine",
    .run = run_main,
    .order = OPTIONS_FIRST,
    .options = option_table,
    .help_column = 21,
    .usage = "Usage: tutti run -n N [OPTION]... [--] PROGRAM [ARGUMENT]...\n"
             "       tutti run --fake-gpus N [OPTION]... [--] PROGRAM [ARGUMENT]...\n",
    .description =
        "Starts N ranks of PROGRAM on this machine, over loopback, with Tutti in place of NCCL.\n"
        "Each gets RANK, LOCAL_RANK, WORLD_SIZE, LOCAL_WORLD_SIZE, NCCL_COMM_ID and TUTTI_SECRET, so it can\n"
        "call tuttiCommInitFromEnv, or ncclGetUniqueId on every rank and then ncclCommInitRank.\n"
        "Signals are passed on. When a rank fails the others are stopped, and its status is the exit status.\n"
        "With --fake-gpus and no -n, PROGRAM runs once and gets none of these, so it can be or join any launcher.\n",
    .examples = "  tutti run -n 4 -- build/examples/launched\n"
                "  tutti run -n 1 -- ./program_linked_with_nccl\n"
                "  tutti run --fake-gpus 4 -- ./all_reduce_perf -g 4 -c 0\n"
                "  tutti run --fake-gpus 4 -- mpirun -n 4 ./program\n"
                "  NCCL_DEBUG=INFO tutti run -n 2 -- python3 train.py\n",
};
