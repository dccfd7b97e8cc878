// tutti doctor
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/doctor/report.h"
#include "tutti/tutti.h"

static const struct command_option option_table[] = {
    {"alone", 'A', LONG_ONLY, NULL, "do not contact the other ranks"},
    HELP_OPTION,
    {0},
};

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
  check_rule_file(&report, &launch, examine_plugins(&report));
  doctor_section(&report, "Launcher");
  doctor_passes(&report, error_restore(&bad_launch));
  struct interface chosen = {0};
  examine_network(&report, &launch, &chosen);
  // A rank with a problem joins all the same, since the others would wait for it.
  if (launch.launcher != NULL && !is_alone) examine_reach(&report, &chosen);
  if (report.rank == 0 && report.problems + report.warnings == 0) puts("\nNo problems found.");
  if (report.rank == 0 && report.problems == 0 && report.warnings > 0)
    printf("\nNothing would stop a job, but %d thing%s above may not do what was meant.\n", report.warnings,
           report.warnings > 1 ? "s" : "");
  if (report.rank == 0 && report.problems > 0)
    printf("\n%d problem%s found.\n", report.problems, report.problems > 1 ? "s" : "");
  return report.problems == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool take_option(int code, void *is_alone) {
  *(bool *)is_alone |= code == 'A';
  return true;
}

static int doctor_main(int argc, char **argv) {
  bool is_alone = false;
  int status = options_read(&doctor_command, argc, argv, take_option, &is_alone);
  if (status != KEEP_GOING) return status;
  return optind < argc ? usage_error("unexpected argument '%s'", argv[optind]) : examine(is_alone);
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "show how Tutti sees this machine and its settings",
    .run = doctor_main,
    .order = OPTIONS_ANYWHERE,
    .options = option_table,
    .help_column = 15,
    .usage = "Usage: tutti doctor [OPTION]...\n",
    .description =
        "Shows how Tutti sees this machine: the vector instructions in use, each setting and its source, NCCL\n"
        "settings that have no effect here, likely misspellings, the plugins, and which interface is chosen and why.\n"
        "It warns of nccl.conf lines that NVIDIA's library ignores, and of tuner rules that will do nothing.\n"
        "Under a launcher, rank 0 prints that, and the ranks test that they reach each other. They wait 60 seconds\n"
        "for that, unless TUTTI_INIT_TIMEOUT and TUTTI_TIMEOUT say otherwise.\n"
        "The exit status is 1 if it finds a problem.\n",
    .examples = "  tutti doctor\n"
                "  NCCL_CONF_FILE=cluster.conf tutti doctor\n"
                "  srun -N 4 tutti doctor\n"
                "  torchrun --nproc-per-node 2 --no-python tutti doctor\n",
};
