// This module reads a file as rows of fields, and collects warnings so that many of one kind become one message. The
// reader owns the text, and a row's fields point into it until csv_close.
// Threads: one at a time for each reader.
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { MAX_FIELDS = 40, WARNING_KINDS = 32, LISTED_LINES = 6, CAUSE_BYTES = 240, NO_FIELD = -1 };

struct warner {
  void (*warn)(void *context, const char *message);
  void *context;
};

struct row {
  int line;
  int count;  // up to the last field that is not empty
  char separator;
  const char *fields[MAX_FIELDS];
};

struct warning {
  int count, lines[LISTED_LINES];
  char cause[CAUSE_BYTES];  // of the first
};

struct csv_reader {
  const char *path;
  struct warner warner;
  char *text;  // owned
  char *rest;
  int line;
  char separator;  // of every row, once the caller has set it
  struct warning warnings[WARNING_KINDS];
};

// Warns and returns false if the file cannot be read.
bool csv_open(const char *path, struct warner warner, struct csv_reader *out);

// The next row with anything in it, without comments, quotes or blanks around fields. Commas, semicolons, tabs, bars or
// spaces separate the fields, whichever follows the row's first.
bool csv_next(struct csv_reader *reader, struct row *out);

// Empty if the row has no such field.
static inline const char *row_field(const struct row *row, int index) {
  return index >= 0 && index < row->count ? row->fields[index] : "";
}

// `names` are spellings separated by spaces. Returns the first field that is one of them, or NO_FIELD.
int row_find(const struct row *row, const char *names);

// About the latest row, or the whole file if `line` is 0. `kind` is below WARNING_KINDS. Returns false, for the
// caller to pass on.
bool csv_warn(struct csv_reader *reader, int kind, const char *format, ...) __attribute__((format(printf, 3, 4)));

// Gives the warnings, in the order of their lines.
void csv_close(struct csv_reader *reader);
