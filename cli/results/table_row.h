// This module reads one row of nccl-tests' table, which may arrive in pieces over several lines.
#pragma once
#include "cli/results/measurement.h"

enum { MAX_TABLE_COLUMNS = 32, MAX_WORD_BYTES = 40 };

enum table_column {
  TABLE_TIME,
  TABLE_ALGBW,
  TABLE_BUSBW,
  TABLE_WRONG,
  TABLE_ERROR,
  TABLE_ALGO,
  TABLE_PROTO,
  TABLE_CHANNELS,
  TABLE_NUMBER,
  TABLE_OTHER
};

// The columns after the size, count, type, operator and root.
struct table_layout {
  enum table_column columns[MAX_TABLE_COLUMNS];
  int count;
  bool has_op, has_root, has_cpu_time;
};

struct table_timing {
  double time_us, algbw, busbw;              // negative if not given
  double time_step, algbw_step, busbw_step;  // of the last digit printed
  enum check check;
  bool is_whole;
};

struct table_row {
  struct table_layout layout;
  size_t bytes, count;
  struct word type, op;
  struct table_timing timings[2];  // out of place, and in place
  int halves, next_column, channels;
  char algorithm[MAX_WORD_BYTES], protocol[MAX_WORD_BYTES];
};

// False if the line is not the header.
bool table_layout_read(const char *line, struct table_layout *out);

// Where a row's size stands in the line, or NULL.
char *table_row_find(char *line);

// `text` is from table_row_find. Without a header, `layout` is NULL, and the row's own fields must show it.
void table_row_begin(struct table_row *row, const struct table_layout *layout, const char *text);

// Takes further fields from a line that has nothing else but a prefix. False if it is no such line.
bool table_row_continue(struct table_row *row, char *line);

static inline bool table_row_is_complete(const struct table_row *row) { return row->next_column == row->layout.count; }

// Whether the bandwidth printed fits the size and the time, as it does unless two rows got mixed.
bool table_timing_is_plausible(const struct table_timing *timing, size_t bytes);
