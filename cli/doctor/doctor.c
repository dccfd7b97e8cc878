// tutti doctor
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/doctor/report.h"
#include "tutti/tutti.h"

static const char help[] =
    "Usage: tutti doctor [OPTION]...\n"
    "\n"
    "Shows how Tutti sees this machine: the vector instructions in use, each setting and its source, NCCL\n"
    "settings that have no effect here, likely misspellings, the plugins, and which interface is chosen and why.\n"
    "Under a launcher, rank 0 prints that, and the ranks test that they reach each other. They wait 60 seconds\n"
    "for that, unless TUTTI_INIT_TIMEOUT and TUTTI_TIMEOUT say otherwise.\n"
    "The exit status is 1 if it finds a problem.\n"
    "\n"
    "      --alone  do not contact the other ranks\n"
    "  -h, --help   show this text\n"
    "\n"
    "Examples:\n"
    "  tutti doctor\n"
    "  NCCL_CONF_FILE=cluster.conf tutti doctor\n"
    "  srun -N 4 tutti doctor\n"
    "  torchrun --nproc-per-node 2 --no-python tutti doctor\n";

static int examine(bool is_alone) {
  struct launch launch;
  struct error bad_launch;
  error_save(&bad_launch, launch_read(&launch));
  if (bad_launch.status != STATUS_OK) launch = (struct launch){0};
  struct doctor_report report = {.rank = is_alone ? 0 : launch.rank};
  char host[HOST_NAME_BYTES];
  host_name(host);
  if (report.rank == 0) printf("Tutti %s on %s\n", tuttiGetVersion(), host);
  examine_machine(&report);
  examine_settings(&report);
  examine_plugins(&report);
  doctor_section(&report, "Launcher");
  doctor_passes(&report, error_restore(&bad_launch));
  struct interface chosen = {0};
  examine_network(&report, &launch, &chosen);
  // A rank with a problem joins all the same, since the others would wait for it.
  if (launch.launcher != NULL && !is_alone) examine_reach(&report, &chosen);
  if (report.rank == 0 && report.problems == 0) puts("\nNo problems found.");
  if (report.rank == 0 && report.problems > 0)
    printf("\n%d problem%s found.\n", report.problems, report.problems > 1 ? "s" : "");
  return report.problems == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_doctor(int argc, char **argv) {
  static const struct option options[] = {{"alone", no_argument, NULL, 'A'}, {"help", no_argument, NULL, 'h'}, {0}};
  bool is_alone = false;
  for (int code; (code = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
    switch (code) {
      case 'A': is_alone = true; break;
      case 'h': fputs(help, stdout); return EXIT_SUCCESS;
      default: return option_error(code, argv);
    }
  }
  return optind < argc ? usage_error("unexpected argument '%s'", argv[optind]) : examine(is_alone);
}
