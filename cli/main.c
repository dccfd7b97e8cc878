// The tutti command.
#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "cli/command.h"
#include "cli/whole_file.h"
#include "plugins/readers/values.h"
#include "tutti/tutti.h"

static const struct command *const commands[] = {
    &run_command,    &bench_command, &sweep_command,   &results_command, &tune_command,
    &plugin_command, &trace_command, &compare_command, &doctor_command,  NULL};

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

bool parse_percent_option(const char *option, const char *text, double *out) {
  char *end;
  double percent = strtod(text, &end);
  *out = log1p(percent / 100);
  if (end > text && (*end == '\0' || strcmp(end, "%") == 0) && percent >= 0 && percent <= 1e6) return true;
  usage_error("%s takes a percentage such as 5, not '%s'", option, text);
  return false;
}

const char *library_folder(void) {
  static char folder[PATH_MAX];
  Dl_info library;
  // Not by a function's address: under tutti run, the preloaded drop-in has those.
  void *handle = dlopen(LIBRARY_SONAME, RTLD_NOW | RTLD_NOLOAD);
  if (handle == NULL || dladdr(dlsym(handle, "tuttiGetVersion"), &library) == 0 ||
      realpath(library.dli_fname, folder) == NULL) {
    command_warn("cannot find the folder of %s", LIBRARY_SONAME);
    exit(EXIT_FAILURE);
  }
  *strrchr(folder, '/') = '\0';
  return folder;
}

static bool fill_manual(FILE *stream, void *unused) {
  (void)unused;
  manual_write(stream, commands);
  return true;
}

static int dispatch(int argc, char **argv) {
  if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
    overview_write(argc < 2 ? stderr : stdout, commands);
    return argc < 2 ? EXIT_USAGE : EXIT_SUCCESS;
  }
  if (strcmp(argv[1], "--version") == 0) {
    printf("tutti %s\n", tuttiGetVersion());
    return EXIT_SUCCESS;
  }
  // For the build.
  if (argc == 3 && strcmp(argv[1], "--write-manual") == 0)
    return whole_file_write(argv[2], fill_manual, NULL) ? EXIT_SUCCESS : EXIT_FAILURE;
  for (size_t i = 0; commands[i] != NULL; i++) {
    if (strcmp(argv[1], commands[i]->name) != 0) continue;
    snprintf(program, sizeof program, "tutti %s", commands[i]->name);
    return commands[i]->run(argc - 1, argv + 1);
  }
  return usage_error("unknown command '%s'", argv[1]);
}

int main(int argc, char **argv) {
  int status = dispatch(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  command_warn("cannot write to standard output");
  return status != EXIT_SUCCESS ? status : EXIT_FAILURE;
}
