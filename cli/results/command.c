// tutti results
#include "cli/command.h"

#include "cli/results/input.h"
#include "cli/whole_file.h"

static const char help[] =
    "Usage: tutti results FILE... [OPTION]...\n"
    "\n"
    "Prints the measurements in benchmark output as CSV. It reads nccl-tests, rccl-tests and tutti bench as text,\n"
    "CSV or JSON, the input of NVIDIA's optimize_config.py, and its own output. A FILE may be a folder, or - for\n"
    "standard input. What it skips, or takes from a file's name, it says on standard error. The exit status is 1\n"
    "if a FILE gives no rows.\n"
    "\n"
    "  -o, --output FILE      write there instead of to standard output\n"
    "  -h, --help             show this text\n"
    "These override what the files and their names say:\n"
    "      --collective NAME  allreduce, allgather, reducescatter, broadcast, reduce, alltoall, ...\n"
    "  -n, --ranks N\n"
    "      --nodes N\n"
    "      --algorithm NAME   tree, ring, collnet_direct, collnet_chain, nvls, nvls_tree or pat;\n"
    "                         default marks a run in which nothing was forced\n"
    "      --protocol NAME    ll, ll128, simple or default\n"
    "      --channels N       a count, or -1 for the library's choice\n"
    "\n"
    "Examples:\n"
    "  tutti results slurm-1234.out\n"
    "  tutti results --ranks 64 --nodes 8 --algorithm default pasted.txt -o default.csv\n"
    "  tutti bench -n 2 | tutti results -\n";

int command_results(int argc, char **argv) {
  static const struct option table[] = {CLUSTER_OPTIONS,
                                        {"algorithm", required_argument, NULL, 'A'},
                                        {"protocol", required_argument, NULL, 'P'},
                                        {"channels", required_argument, NULL, 'H'},
                                        {"output", required_argument, NULL, 'o'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  struct input_options options = PLAIN_INPUT;
  const char *output = NULL;
  for (int code; (code = getopt_long(argc, argv, ":n:o:h", table, NULL)) != -1;) {
    if (code == 'h') return fputs(help, stdout) < 0;
    if (code == '?' || code == ':') return option_error(code, argv);
    if (code == 'o')
      output = optarg;
    else if (!labels_parse_option(&options.flags, code, optarg))
      return EXIT_USAGE;
  }
  if (optind == argc) return usage_error("name a file or a folder, or - for standard input");
  if (output != NULL && input_includes(argv + optind, argc - optind, output))
    return usage_error("-o would overwrite the input %s", output);
  struct measurements measurements = {0};
  struct whole_file file;
  bool is_done = input_read(argv + optind, argc - optind, &options, &measurements) == INPUT_READ;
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
