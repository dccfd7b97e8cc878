// This header declares the subcommands, and what main.c gives them for their options and messages.
// Threads: the command has one, and so do all the modules under cli/ that say nothing else.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

enum { EXIT_USAGE = 2 };

// Each gets the arguments from its own name on, and returns the exit status.
int command_run(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_sweep(int argc, char **argv);
int command_results(int argc, char **argv);
int command_tune(int argc, char **argv);
int command_trace(int argc, char **argv);
int command_plugin(int argc, char **argv);
int command_doctor(int argc, char **argv);

// Prints `tutti COMMAND: message` on standard error.
void command_warn(const char *format, ...) PRINTF_LIKE(1);

// The same, with a pointer to --help. Returns EXIT_USAGE.
int usage_error(const char *format, ...) PRINTF_LIKE(1);

// For getopt_long's '?' and ':', with an option string that starts with ':' or "+:". Returns EXIT_USAGE.
int option_error(int code, char **argv);

// These print their own errors. A size may end in K, M or G, which count in 1024s.
bool parse_number_option(const char *option, const char *text, int least, int most, int *out);
bool parse_size_option(const char *option, const char *text, size_t *out);

// The folder that holds libtutti.so and the plugins.
const char *library_folder(void);
