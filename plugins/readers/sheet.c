#include "plugins/readers/sheet.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugins/readers/text.h"
#include "plugins/readers/values.h"

enum { WARNING_BYTES = 1000, MAX_SHEET_BYTES = 16 << 20 };

bool sheet_open(const char *path, struct warner warner, struct sheet *out) {
  char cause[CAUSE_BYTES], message[WARNING_BYTES];
  char *text = text_load(path, MAX_SHEET_BYTES, cause, sizeof cause);
  *out = (struct sheet){path, warner, text, text, .line = 0};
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

bool sheet_next(struct sheet *sheet, struct row *out) {
  while (sheet->rest != NULL) {
    char *rest = strsep(&sheet->rest, "\n"), separator = sheet->separator;
    if (separator == '\0') separator = find_separator(rest);
    *out = (struct row){.line = ++sheet->line, .separator = separator};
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
    if (value_is(row->fields[index], names)) return index;
  }
  return NO_FIELD;
}

bool sheet_complain(struct sheet *sheet, int kind, const char *format, ...) {
  struct complaint *complaint = &sheet->complaints[kind];
  if (complaint->count < LISTED_LINES) complaint->lines[complaint->count] = sheet->line;
  if (complaint->count++ > 0) return false;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(complaint->cause, sizeof complaint->cause, format, arguments);
  va_end(arguments);
  return false;
}

static void give_warning(const struct sheet *sheet, const struct complaint *complaint) {
  char message[WARNING_BYTES], others[160] = "";
  int more = complaint->count - 1, used = 0;
  if (more > 0) used = snprintf(others, sizeof others, " (and %d more like it: line%s", more, more > 1 ? "s" : "");
  for (int i = 1; i <= more && i < LISTED_LINES; i++)
    used += snprintf(others + used, sizeof others - (size_t)used, "%s %d", i > 1 ? "," : "", complaint->lines[i]);
  const char *ending = more >= LISTED_LINES ? ", ...)" : more > 0 ? ")" : "";
  if (complaint->lines[0] > 0) {
    snprintf(message, sizeof message, "%.500s:%d: %s%s%s", sheet->path, complaint->lines[0], complaint->cause, others,
             ending);
  } else {
    snprintf(message, sizeof message, "%.500s: %s", sheet->path, complaint->cause);
  }
  sheet->warner.warn(sheet->warner.context, message);
}

static int by_line(const void *a, const void *b) {
  return ((const struct complaint *)a)->lines[0] - ((const struct complaint *)b)->lines[0];
}

void sheet_close(struct sheet *sheet) {
  qsort(sheet->complaints, COMPLAINT_KINDS, sizeof *sheet->complaints, by_line);
  for (int kind = 0; kind < COMPLAINT_KINDS; kind++) {
    if (sheet->complaints[kind].count > 0) give_warning(sheet, &sheet->complaints[kind]);
  }
  free(sheet->text);
}
