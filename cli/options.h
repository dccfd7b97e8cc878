// A subcommand declares its options once, in a table. This module derives getopt's tables, --help and the manual page
// from that. Commands and their tables are constant and static.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum option_form {
  LONG_ONLY,
  WITH_LETTER,           // the code is also a short option
  WITH_UNLISTED_LETTER,  // the same, but the help does not show it
};

// A row without a name is a heading in the help. A row without a name or a text ends the table.
struct command_option {
  const char *name;
  int code;
  enum option_form form;
  const char *value;  // what the help calls the option's value; NULL if it takes none
  const char *help;   // may have several lines; NULL to share the next row's
};
#define HELP_OPTION \
  { "help", 'h', WITH_LETTER, NULL, "show this text" }

enum argument_order {
  OPTIONS_ANYWHERE,
  OPTIONS_FIRST,      // the first other argument ends them, since it starts another program's command line
  ARGUMENTS_IN_TURN,  // each other argument before "--" is taken as an option with the code ARGUMENT
};
enum { ARGUMENT = 1 };

struct command {
  const char *name, *summary;
  int (*run)(int argc, char **argv);  // gets the arguments from its own name on, and returns the exit status
  enum argument_order order;
  const struct command_option *options;
  int help_column;                             // where the options' texts start
  const char *usage, *description, *examples;  // every line ends in a newline
};

// Takes one option, with its value in optarg. Returns false after printing a usage error.
typedef bool option_take_fn(int code, void *context);

// Passes each option to `take`, and leaves optind at the other arguments. Returns KEEP_GOING, or else the status to
// exit with, after --help or a mistake.
enum { KEEP_GOING = -1 };
int options_read(const struct command *command, int argc, char **argv, option_take_fn *take, void *context);

// The long name of the option with that code, which must exist.
const char *option_name(const struct command *command, int code);

// These write `tutti --help` and tutti(1). `commands` ends with NULL.
void overview_write(FILE *stream, const struct command *const *commands);
void manual_write(FILE *stream, const struct command *const *commands);
