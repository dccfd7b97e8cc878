#include "plugins/readers/csv.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugins/readers/ascii.h"
#include "plugins/readers/values.h"

enum { WARNING_BYTES = 1000, MAX_FILE_BYTES = 16 << 20 };

bool csv_open(const char *path, struct warner warner, struct csv_reader *out) {
  char cause[CAUSE_BYTES], message[WARNING_BYTES];
  char *text = ascii_load(path, MAX_FILE_BYTES, cause, sizeof cause);
  *out = (struct csv_reader){path, warner, text, text, .line = 0};
  if (text != NULL) return true;
  snprintf(message, sizeof message, "cannot read %.600s: %s", path, cause);
  warner.warn(warner.context, message);
  return false;
}

// A spreadsheet's error values are not comments: cutting a row short at one would widen its rule.
static bool starts_comment(const char *at) {
  static const char *const errors[] = {"#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"};
  for (size_t i = 0; *at == '#' && i < sizeof errors / sizeof *errors; i++) {
    if (strncmp(at, errors[i], strlen(errors[i])) == 0) return false;
  }
  return *at == '#';
}

static char find_separator(const char *line) {
  bool is_quoted = false;
  for (const char *at = line + strspn(line, " \t"); *at != '\0' && (is_quoted || !starts_comment(at)); at++) {
    is_quoted ^= *at == '"';
    if (is_quoted || strchr(",;|\t", *at) == NULL) continue;
    char after = at[strspn(at, " \t")];  // a tab before a comma is only padding
    if (*at != '\t' || (after != ',' && after != ';')) return *at;
  }
  return ' ';
}

static bool is_padding(char c, char separator) { return c == ' ' || (c == '\t' && separator != '\t'); }

// Cuts one field out of the line in place. *rest becomes NULL after the last.
static char *take_field(char **rest, char separator) {
  char *from = *rest;
  while (is_padding(*from, separator)) from++;
  char *field = from, *to = from;
  // A quote that never closes stays in the field, and spoils it.
  if ((*from == '"' || *from == '\'') && strchr(from + 1, *from) != NULL) {
    char quote = *from++;
    for (; *from != '\0' && (*from != quote || from[1] == quote); from++) {
      from += *from == quote;
      *to++ = *from;
    }
    from += *from == quote;
  }
  while (*from != '\0' && *from != separator && !starts_comment(from)) *to++ = *from++;
  *rest = *from == separator ? from + 1 : NULL;
  *to = '\0';
  // A spreadsheet quotes a comment along with its cell.
  char *comment = strchr(field, '#');
  if (comment != NULL && starts_comment(comment)) to = comment, *rest = NULL;
  while (to > field && (to[-1] == ' ' || to[-1] == '\t')) to--;
  *to = '\0';
  return field + strspn(field, " \t");
}

bool csv_next(struct csv_reader *reader, struct row *out) {
  while (reader->rest != NULL) {
    char *rest = strsep(&reader->rest, "\n"), separator = reader->separator;
    if (separator == '\0') separator = find_separator(rest);
    *out = (struct row){.line = ++reader->line, .separator = separator};
    for (int index = 0; rest != NULL; index += index < MAX_FIELDS - 1) {
      const char *field = take_field(&rest, separator);
      if (*field != '\0') out->count = index + 1;
      if (*field != '\0' || index >= out->count) out->fields[index] = field;
    }
    if (out->count > 0 && strncmp(out->fields[0], "```", 3) != 0) return true;  // pasted from Markdown
  }
  return false;
}

int row_find(const struct row *row, const char *names) {
  for (int index = 0; index < row->count; index++) {
    if (name_is(row->fields[index], names)) return index;
  }
  return NO_FIELD;
}

bool csv_warn(struct csv_reader *reader, int kind, const char *format, ...) {
  struct warning *warning = &reader->warnings[kind];
  if (warning->count < LISTED_LINES) warning->lines[warning->count] = reader->line;
  if (warning->count++ > 0) return false;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(warning->cause, sizeof warning->cause, format, arguments);
  va_end(arguments);
  return false;
}

static void give_warning(const struct csv_reader *reader, const struct warning *warning) {
  char message[WARNING_BYTES], others[160] = "";
  int more = warning->count - 1, used = 0;
  if (more > 0) used = snprintf(others, sizeof others, " (and %d more like it: line%s", more, more > 1 ? "s" : "");
  for (int i = 1; i <= more && i < LISTED_LINES; i++)
    used += snprintf(others + used, sizeof others - (size_t)used, "%s %d", i > 1 ? "," : "", warning->lines[i]);
  const char *ending = more >= LISTED_LINES ? ", ...)" : more > 0 ? ")" : "";
  if (warning->lines[0] > 0) {
    snprintf(message, sizeof message, "%.500s:%d: %s%s%s", reader->path, warning->lines[0], warning->cause, others,
             ending);
  } else {
    snprintf(message, sizeof message, "%.500s: %s", reader->path, warning->cause);
  }
  reader->warner.warn(reader->warner.context, message);
}

static int by_line(const void *a, const void *b) {
  return ((const struct warning *)a)->lines[0] - ((const struct warning *)b)->lines[0];
}

void csv_close(struct csv_reader *reader) {
  qsort(reader->warnings, WARNING_KINDS, sizeof *reader->warnings, by_line);
  for (int kind = 0; kind < WARNING_KINDS; kind++) {
    if (reader->warnings[kind].count > 0) give_warning(reader, &reader->warnings[kind]);
  }
  free(reader->text);
}
