#include "cli/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/memory.h"
#include "tutti/tutti.h"

#define PURPOSE "Collective communication with NCCL's interface, on CPUs.\n"
#define MORE_HELP "Each command has --help, with examples. --version prints the version.\n"

static bool is_end(const struct command_option *option) { return option->name == NULL && option->help == NULL; }

struct spelling {
  char text[200];
};

// Such as "-n, --ranks N". Moves *at to the last of the rows that share one text.
static struct spelling spell(const struct command_option **at) {
  struct spelling out = {""};
  for (;; ++*at) {
    const struct command_option *option = *at;
    char letter[8] = "";
    if (option->form == WITH_LETTER) snprintf(letter, sizeof letter, "-%c, ", option->code);
    size_t used = strlen(out.text);
    snprintf(out.text + used, sizeof out.text - used, "%s%s--%s%s%s", used > 0 ? ", " : "", letter, option->name,
             option->value != NULL ? " " : "", option->value != NULL ? option->value : "");
    if (option->help != NULL) return out;
  }
}

static size_t line_length(const char *text) { return strcspn(text, "\n"); }
static const char *next_line(const char *text) { return text + line_length(text) + (text[line_length(text)] == '\n'); }

static void write_option(FILE *stream, const char *spelling, const char *help, int column) {
  int used = fprintf(stream, "%*s%s", spelling[1] == '-' ? 6 : 2, "", spelling);
  if (used >= column || *help == '\0') {
    fputc('\n', stream);
    used = 0;
  }
  for (; *help != '\0'; help = next_line(help), used = 0)
    fprintf(stream, "%*s%.*s\n", column - used, "", (int)line_length(help), help);
}

static void write_help(FILE *stream, const struct command *command) {
  fprintf(stream, "%s\n%s\n", command->usage, command->description);
  for (const struct command_option *option = command->options; !is_end(option); option++) {
    if (option->name == NULL) {
      fprintf(stream, "%s\n", option->help);
      continue;
    }
    struct spelling spelling = spell(&option);
    write_option(stream, spelling.text, option->help, command->help_column);
  }
  fprintf(stream, "\nExamples:\n%s", command->examples);
}

static int option_error(int code, char **argv) {
  if (code == ':') return usage_error("%s needs a value", argv[optind - 1]);
  bool is_short = optopt > 0 && optopt <= UCHAR_MAX && strncmp(argv[optind - 1], "--", 2) != 0;
  return is_short ? usage_error("unknown option -%c", optopt) : usage_error("unknown option %s", argv[optind - 1]);
}

int options_read(const struct command *command, int argc, char **argv, option_take_fn *take, void *context) {
  static const char *const modes[] = {[OPTIONS_ANYWHERE] = ":", [OPTIONS_FIRST] = "+:", [ARGUMENTS_IN_TURN] = "-:"};
  size_t rows = 0;
  while (!is_end(&command->options[rows])) rows++;
  struct option *names = allocate(rows, sizeof *names), *name = names;
  char *letters = allocate(2 * rows + 2, 1), *letter = stpcpy(letters, modes[command->order]);
  for (const struct command_option *option = command->options; !is_end(option); option++) {
    if (option->name == NULL) continue;
    *name++ =
        (struct option){option->name, option->value != NULL ? required_argument : no_argument, NULL, option->code};
    if (option->form == LONG_ONLY) continue;
    *letter++ = (char)option->code;
    if (option->value != NULL) *letter++ = ':';
  }
  int status = KEEP_GOING;
  for (int code; status == KEEP_GOING && (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
    if (code == 'h') {
      write_help(stdout, command);
      status = EXIT_SUCCESS;
    } else if (code == '?' || code == ':') {
      status = option_error(code, argv);
    } else if (!take(code, context)) {
      status = EXIT_USAGE;
    }
  }
  free(letters);
  free(names);
  return status;
}

const char *option_name(const struct command *command, int code) {
  const struct command_option *option = command->options;
  while (option->code != code) option++;
  return option->name;
}

void overview_write(FILE *stream, const struct command *const *commands) {
  fputs("Usage: tutti COMMAND [ARGUMENT]...\n\n" PURPOSE "\nCommands:\n", stream);
  for (; *commands != NULL; commands++) fprintf(stream, "  %-9s%s\n", (*commands)->name, (*commands)->summary);
  fputs("\n" MORE_HELP, stream);
}

// Each line goes between `before` and `after`. An empty one starts a paragraph.
static void write_roff(FILE *stream, const char *before, const char *text, const char *after) {
  for (; *text != '\0'; text = next_line(text)) {
    if (*text == '\n') {
      fputs(".PP\n", stream);
      continue;
    }
    fprintf(stream, "%s\\&", before);
    for (const char *at = text; at < text + line_length(text); at++) {
      const char *escape = *at == '\\' ? "\\e" : *at == '-' ? "\\-" : *at == '\'' ? "\\(aq" : NULL;
      fputs(escape != NULL ? escape : (char[]){*at, '\0'}, stream);
    }
    fprintf(stream, "%s\n", after);
  }
}

static void write_paragraph(FILE *stream, const char *text) {
  fputs(".PP\n", stream);
  write_roff(stream, "", text, "");
}

static void write_verbatim(FILE *stream, const char *text) {
  fputs(".PP\n.nf\n", stream);
  write_roff(stream, "", text, "");
  fputs(".fi\n", stream);
}

static void write_section(FILE *stream, const struct command *command) {
  fprintf(stream, ".SS tutti %s\n", command->name);
  write_verbatim(stream, command->usage);
  write_paragraph(stream, command->description);
  for (const struct command_option *option = command->options; !is_end(option); option++) {
    if (option->name == NULL) {
      write_paragraph(stream, option->help);
      continue;
    }
    struct spelling spelling = spell(&option);
    write_roff(stream, ".TP\n\\fB", spelling.text, "\\fR");
    write_roff(stream, "", option->help, "");
  }
  write_paragraph(stream, "Examples:");
  write_verbatim(stream, command->examples);
}

static const char manual_start[] = ".nh\n.ad l\n"
                                   ".SH NAME\n"
                                   "tutti \\- run, measure and tune jobs that use NCCL's interface\n"
                                   ".SH SYNOPSIS\n"
                                   ".B tutti\n"
                                   ".IR COMMAND \" [\" ARGUMENT ]...\n"
                                   ".SH DESCRIPTION\n";

static const char manual_end[] =
    ".SH ENVIRONMENT\n"
    "The library reads NCCL's variables, such as\n"
    ".BR NCCL_DEBUG \", \" NCCL_ALGO \", \" NCCL_SOCKET_IFNAME \" and \" NCCL_TUNER_PLUGIN ,\n"
    "and its own, which begin with\n.BR TUTTI_ .\n"
    ".B tutti doctor\nshows those in effect, and\n.I settings.md\ndescribes them all.\n"
    ".SH FILES\n"
    ".TP\n.IR ~/.nccl.conf \", \" /etc/nccl.conf\n"
    "Settings, as NAME=VALUE lines.\n.B NCCL_CONF_FILE\nnames a file to read in place of the first.\n"
    ".SH EXIT STATUS\n"
    "0 on success, 2 for a mistake in the arguments, and otherwise 1 unless the command's section says more.\n"
    ".SH SEE ALSO\n"
    "The manual, in\n.I share/doc/tutti\nunder the installation's prefix.\n";

void manual_write(FILE *stream, const struct command *const *commands) {
  fprintf(stream, ".TH TUTTI 1 \"\" \"tutti %s\" \"User Commands\"\n%s", tuttiGetVersion(), manual_start);
  write_paragraph(stream, PURPOSE "\nCommands:");
  fputs(".PP\n.nf\n", stream);
  for (const struct command *const *each = commands; *each != NULL; each++) {
    fprintf(stream, "\\&  %-9s", (*each)->name);
    write_roff(stream, "", (*each)->summary, "");
  }
  fputs(".fi\n", stream);
  write_paragraph(stream, MORE_HELP);
  fputs(".SH COMMANDS\n", stream);
  for (; *commands != NULL; commands++) write_section(stream, *commands);
  fputs(manual_end, stream);
}
