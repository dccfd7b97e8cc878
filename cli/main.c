// The tutti command.
#include <dlfcn.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/settings.h"
#include "cli/command.h"
#include "plugins/readers/values.h"
#include "tutti/tutti.h"

static const struct {
  const char *name, *summary;
  int (*run)(int argc, char **argv);
} commands[] = {
    {"run", "start the ranks of a program on this machine", command_run},
    {"bench", "time a collective and check its results", command_bench},
    {"sweep", "run a benchmark under each algorithm, protocol and channel count", command_sweep},
    {"results", "print the measurements in benchmark output as CSV", command_results},
    {"tune", "turn measurements into tuner rules, or tune Tutti on this machine", command_tune},
    {"plugin", "check a tuner plugin, or show what it would choose", command_plugin},
    {"trace", "sum up traces and logs: what ran, who was late, where ranks diverged", command_trace},
    {"doctor", "show how Tutti sees this machine and its settings", command_doctor},
};

static char program[32] = "tutti";

static void print_warning(const char *format, va_list arguments) {
  char text[2 * MESSAGE_BYTES];
  vsnprintf(text, sizeof text, format, arguments);
  fprintf(stderr, "%s: %s\n", program, text);
}

void command_warn(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_warning(format, arguments);
  va_end(arguments);
}

int usage_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_warning(format, arguments);
  va_end(arguments);
  fprintf(stderr, "Try '%s --help'.\n", program);
  return EXIT_USAGE;
}

int option_error(int code, char **argv) {
  if (code == ':') return usage_error("%s needs a value", argv[optind - 1]);
  bool is_short = optopt > 0 && optopt <= UCHAR_MAX && strncmp(argv[optind - 1], "--", 2) != 0;
  return is_short ? usage_error("unknown option -%c", optopt) : usage_error("unknown option %s", argv[optind - 1]);
}

bool parse_number_option(const char *option, const char *text, int least, int most, int *out) {
  long long value;
  if (!parse_integer(text, 10, &value) || value < least || value > most) {
    usage_error("%s takes a whole number from %d to %d, not '%s'", option, least, most, text);
    return false;
  }
  *out = (int)value;
  return true;
}

bool parse_size_option(const char *option, const char *text, size_t *out) {
  char *end;
  double value = strtod(text, &end);
  size_t unit = value_size_unit(end);
  value *= (double)unit;
  if (end == text || unit == 0 || !(value >= 0 && value < 0x1p48)) {
    usage_error("%s takes a size such as 8, 64K, 128M or 1G, not '%s'", option, text);
    return false;
  }
  *out = (size_t)value;
  return true;
}

const char *library_folder(void) {
  static char folder[PATH_MAX];
  Dl_info library;
  // Not by a function's address: under tutti run, the preloaded drop-in has those.
  void *handle = dlopen(LIBRARY_SONAME, RTLD_NOW | RTLD_NOLOAD);
  if (handle == NULL || dladdr(dlsym(handle, "tuttiGetVersion"), &library) == 0 ||
      realpath(library.dli_fname, folder) == NULL)
    return ".";
  *strrchr(folder, '/') = '\0';
  return folder;
}

static void print_help(FILE *stream) {
  fputs("Usage: tutti COMMAND [ARGUMENT]...\n\nCollective communication with NCCL's interface, on CPUs.\n\nCommands:\n",
        stream);
  for (size_t i = 0; i < COUNT_OF(commands); i++) fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
  fputs("\nEach command has --help, with examples. --version prints the version.\n", stream);
}

static int dispatch(int argc, char **argv) {
  if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
    print_help(argc < 2 ? stderr : stdout);
    return argc < 2 ? EXIT_USAGE : EXIT_SUCCESS;
  }
  if (strcmp(argv[1], "--version") == 0) {
    printf("tutti %s\n", tuttiGetVersion());
    return EXIT_SUCCESS;
  }
  for (size_t i = 0; i < COUNT_OF(commands); i++) {
    if (strcmp(argv[1], commands[i].name) != 0) continue;
    snprintf(program, sizeof program, "tutti %s", commands[i].name);
    return commands[i].run(argc - 1, argv + 1);
  }
  return usage_error("unknown command '%s'", argv[1]);
}

int main(int argc, char **argv) {
  int status = dispatch(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  command_warn("cannot write to standard output");
  return status != EXIT_SUCCESS ? status : EXIT_FAILURE;
}
