// tutti results
#include "cli/command.h"

#include <getopt.h>

#include "cli/results/input.h"
#include "cli/whole_file.h"

static const struct command_option option_table[] = {
    {"output", 'o', WITH_LETTER, "FILE", "write there instead of to standard output"},
    HELP_OPTION,
    {.help = "These override what the files and their names say:"},
    {"collective", 'C', LONG_ONLY, "NAME", "allreduce, allgather, reducescatter, broadcast, reduce, alltoall, ..."},
    {"ranks", 'n', WITH_LETTER, "N", ""},
    {"nodes", 'N', LONG_ONLY, "N", ""},
    {"algorithm", 'A', LONG_ONLY, "NAME",
     "tree, ring, collnet_direct, collnet_chain, nvls, nvls_tree or pat;\n"
     "default marks a run in which nothing was forced"},
    {"protocol", 'P', LONG_ONLY, "NAME", "ll, ll128, simple or default"},
    {"channels", 'H', LONG_ONLY, "N", "a count, or -1 for the library's choice"},
    {0},
};

struct options {
  struct input_options input;
  const char *output;
};

static bool take_option(int code, void *context) {
  struct options *options = context;
  if (code == 'o') options->output = optarg;
  return code == 'o' || labels_parse_option(&options->input.flags, code, optarg);
}

static int results_main(int argc, char **argv) {
  struct options options = {PLAIN_INPUT, NULL};
  int status = options_read(&results_command, argc, argv, take_option, &options);
  if (status != KEEP_GOING) return status;
  const char *output = options.output;
  if (optind == argc) return usage_error("name a file or a folder, or - for standard input");
  if (output != NULL && input_includes(argv + optind, argc - optind, output))
    return usage_error("-o would overwrite the input %s", output);
  struct measurements measurements = {0};
  struct whole_file file;
  bool is_done = input_read(argv + optind, argc - optind, &options.input, &measurements) == INPUT_READ;
  if (measurements.count > 0 && output == NULL) {
    measurements_write(stdout, &measurements);
  } else if (measurements.count > 0 && whole_file_open(output, &file)) {
    measurements_write(file.stream, &measurements);
    is_done &= whole_file_close(&file);
  } else {
    is_done = false;
  }
  measurements_destroy(&measurements);
  return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command results_command = {
    .name = "results",
    .summary = "print the measurements in benchmark output as CSV",
    .run = results_main,
    .order = OPTIONS_ANYWHERE,
    .options = option_table,
    .help_column = 25,
    .usage = "Usage: tutti results FILE... [OPTION]...\n",
    .description =
        "Prints the measurements in benchmark output as CSV. It reads nccl-tests, rccl-tests and tutti bench as text,\n"
        "CSV or JSON, the input of NVIDIA's optimize_config.py, and its own output. A FILE may be a folder, or - for\n"
        "standard input. What it skips, or takes from a file's name, it says on standard error. The exit status is 1\n"
        "if a FILE gives no rows.\n",
    .examples = "  tutti results slurm-1234.out\n"
                "  tutti results --ranks 64 --nodes 8 --algorithm default pasted.txt -o default.csv\n"
                "  tutti bench -n 2 | tutti results -\n",
};
