// This header declares the subcommands, and what main.c gives them for their options and messages.
// Threads: the command has one, and so do all the modules under cli/ that say nothing else.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"
#include "cli/options.h"

enum { EXIT_USAGE = 2 };

extern const struct command run_command, bench_command, sweep_command, results_command, tune_command, plugin_command,
    trace_command, compare_command, doctor_command;

// Prints `tutti COMMAND: message` on standard error.
void command_warn(const char *format, ...) PRINTF_LIKE(1);

// The same, with a pointer to --help. Returns EXIT_USAGE.
int usage_error(const char *format, ...) PRINTF_LIKE(1);

// These print their own errors. A size may end in K, M, G or T, which count in 1024s.
bool parse_number_option(const char *option, const char *text, int least, int most, int *out);
bool parse_size_option(const char *option, const char *text, size_t *out);

// Gives the logarithm of the ratio, such as ln(1.05) for 5 or 5%.
bool parse_percent_option(const char *option, const char *text, double *out);

// The folder that holds libtutti.so and the plugins.
const char *library_folder(void);
