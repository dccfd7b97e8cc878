// This module writes one self-contained HTML page: text, tables, and charts as inline SVG. The page has no scripts,
// loads nothing, and follows the reader's light or dark setting. Every string is escaped, so any may come from a user's
// file. The caller owns the stream, and checks it for errors when closing it.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "base/status.h"

void page_begin(FILE *page, const char *title);
void page_end(FILE *page);

void page_heading(FILE *page, const char *format, ...) PRINTF_LIKE(2);
void page_paragraph(FILE *page, const char *format, ...) PRINTF_LIKE(2);
void page_warning(FILE *page, const char *format, ...) PRINTF_LIKE(2);
void page_code(FILE *page, const char *text);

// What lies between these is folded away until the reader asks for it.
void page_fold_begin(FILE *page, const char *format, ...) PRINTF_LIKE(2);
void page_fold_end(FILE *page);

struct page_table {
  FILE *page;
  const char *alignments;
  size_t column;
};

// `alignments` has 'l' or 'r' for each of the `titles`, and must outlive the table. Fields fill rows from left to
// right.
struct page_table page_table_begin(FILE *page, const char *alignments, const char *const *titles);
void page_field(struct page_table *table, const char *format, ...) PRINTF_LIKE(2);
void page_table_end(struct page_table *table);

enum chart_unit {
  CHART_NUMBER,        // 0.25, 1200, 3.5M
  CHART_BYTES,         // 512 B, 64 KiB
  CHART_MICROSECONDS,  // 12 µs, 3.4 ms, 2 s
  CHART_PERCENT,       // of 100
};

struct chart_label {
  char text[32];
};

// A value as the charts write it, for tables that should agree with them.
struct chart_label chart_label(double value, enum chart_unit unit);

struct chart_axis {
  const char *title;
  enum chart_unit unit;
  bool is_log;  // a linear y axis includes 0
};

enum chart_stroke {
  CHART_LINE,
  CHART_DOTS,    // no line between the points
  CHART_FAINT,   // thin and grey, behind the others, until it is pointed at
  CHART_DASHED,  // in the colour of text: a reference
  CHART_BOLD,    // the result
};

// One that is not finite, or not positive on a log axis, is left out and breaks the line.
struct chart_point {
  double x, y;
};

struct chart_series {
  const char *name;
  const struct chart_point *points;
  size_t count;
  enum chart_stroke stroke;
};

struct line_chart {
  const char *title;
  struct chart_axis x, y;
  const struct chart_series *series;
  size_t count;
};

// Pointing at a name in the legend picks out its line, and pointing at a point shows its values.
void page_line_chart(FILE *page, const struct line_chart *chart);

// Horizontal bars, from the top down, each of one or more stacked parts.
struct bar_chart {
  const char *title;
  enum chart_unit unit;
  const char *const *labels;
  size_t count;
  const double *values;           // bar by bar, and within a bar part by part; what is not positive counts as 0
  const char *const *part_names;  // NULL for plain bars
  size_t parts;                   // 0 for plain bars
};

void page_bar_chart(FILE *page, const struct bar_chart *chart);
