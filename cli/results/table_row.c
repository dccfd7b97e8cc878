#include "cli/results/table_row.h"

#include <ctype.h>
#include <math.h>

#include "base/arithmetic.h"
#include "cli/log_line.h"
#include "plugins/readers/values.h"

static const char BLANKS[] = " ", DIGITS[] = "0123456789";

struct token {
  char text[MAX_WORD_BYTES];
};

// Empty at the end of the line.
static struct token take_token(const char **rest) {
  struct token token;
  *rest += strspn(*rest, BLANKS);
  size_t length = strcspn(*rest, BLANKS), kept = min_size(length, sizeof token.text - 1);
  memcpy(token.text, *rest, kept);
  token.text[kept] = '\0';
  *rest += length;
  return token;
}

static enum table_column column_named(const char *name) {
  static const char *const names[] = {"time cputime", "algbw", "busbw", "#wrong wrong",
                                      "error",        "algo",  "proto", "nchannels"};
  for (enum table_column column = 0; column < COUNT_OF(names); column++) {
    if (name_is(name, names[column])) return column;
  }
  return strncmp(name, "i_", 2) == 0 ? TABLE_NUMBER : TABLE_OTHER;
}

bool table_layout_read(const char *line, struct table_layout *out) {
  const char *rest = strstr(line, "busbw") != NULL ? strstr(line, "size") : NULL;
  if (rest == NULL) return false;
  struct table_layout layout = {.count = 0};
  if (!name_is(take_token(&rest).text, "size") || !name_is(take_token(&rest).text, "count") ||
      !name_is(take_token(&rest).text, "type"))
    return false;
  for (struct token name; *(name = take_token(&rest)).text != '\0' && layout.count < MAX_TABLE_COLUMNS;) {
    layout.has_op |= name_is(name.text, "redop");
    layout.has_root |= name_is(name.text, "root");
    layout.has_cpu_time |= name_is(name.text, "cputime");
    if (!name_is(name.text, "redop root")) layout.columns[layout.count++] = column_named(name.text);
    if (name_is(name.text, "timestamp") && layout.count < MAX_TABLE_COLUMNS)
      layout.columns[layout.count++] = TABLE_OTHER;
  }
  while (layout.count > 0 && layout.columns[layout.count - 1] == TABLE_OTHER) layout.count--;
  *out = layout;
  return true;
}

static bool starts_type(const char *at) {
  static const char *const stems[] = {"float", "half", "double", "int", "uint", "bfloat", "f8", "fp8", "bf8", "char"};
  for (size_t i = 0; i < COUNT_OF(stems); i++) {
    if (strncmp(at, stems[i], strlen(stems[i])) == 0) return true;
  }
  return false;
}

char *table_row_find(char *line) {
  for (char *at = line; *(at += strcspn(at, DIGITS)) != '\0';) {
    char *size = at;
    at += strspn(at, DIGITS);
    char *count = at + strspn(at, BLANKS), *after = count + strspn(count, DIGITS),
         *type = after + strspn(after, BLANKS);
    bool is_free = size == line || strchr(" :]>|", size[-1]) != NULL;
    if (is_free && count > at && after > count && type > after && at - size < 19 && after - count < 19 &&
        starts_type(type))
      return size;
  }
  return NULL;
}

// N/A gives -1. Sets *step to the weight of the last digit. rccl-tests stars an error that is too large.
static bool read_number(const char *text, double *value, double *step) {
  *value = -1;
  *step = 0;
  if (strcmp(text, "N/A") == 0 || strcmp(text, "inf") == 0 || strcmp(text, "nan") == 0 || strcmp(text, "-nan") == 0)
    return true;
  char *end;
  if (!isdigit((unsigned char)*text) || text[strspn(text, "0123456789.e+-*")] != '\0') return false;
  *value = strtod(text, &end);
  const char *point = strchr(text, '.'), *exponent = strchr(text, 'e');
  *step = exponent != NULL ? pow(10, strtod(exponent + 1, NULL)) : 1;
  for (size_t digits = point != NULL ? strspn(point + 1, DIGITS) : 0; digits > 0; digits--) *step /= 10;
  return isfinite(*value) && (*end == '\0' || strcmp(end, "*") == 0);
}

static bool take_field(struct table_row *row, const char *text) {
  enum table_column column = row->layout.columns[row->next_column];
  if (column == TABLE_ALGO || column == TABLE_PROTO)
    snprintf(column == TABLE_ALGO ? row->algorithm : row->protocol, MAX_WORD_BYTES, "%s", text);
  if (column == TABLE_ALGO || column == TABLE_PROTO || column == TABLE_OTHER) return true;
  double value, step;
  bool is_check = column == TABLE_WRONG || column == TABLE_ERROR;
  if (!read_number(text, &value, &step) && !(is_check && text[strlen(text) - 1] == LOG_LINE_SPOILT)) return false;
  if (column == TABLE_TIME && row->halves < 2)
    row->timings[row->halves++] = (struct table_timing){value, -1, -1, .time_step = step};
  if (column == TABLE_CHANNELS) row->channels = value <= MAX_SWEPT_CHANNELS ? (int)value : 0;
  if (row->halves == 0) return true;
  struct table_timing *timing = &row->timings[row->halves - 1];
  if (column == TABLE_ALGBW) timing->algbw = value, timing->algbw_step = step;
  if (column == TABLE_BUSBW) timing->busbw = value, timing->busbw_step = step, timing->is_whole = true;
  // The old error column is a rounding error; only the footer says whether it was too large.
  if (is_check && value >= 0)
    timing->check = (column == TABLE_WRONG && value > 0) || strchr(text, '*') != NULL ? CHECK_WRONG : CHECK_OK;
  return true;
}

static void take_fields(struct table_row *row, const char *rest) {
  for (struct token token; !table_row_is_complete(row) && *(token = take_token(&rest)).text != '\0';
       row->next_column++) {
    if (!take_field(row, token.text)) return;
  }
}

// Rows without a header have had theirs cut off by grep or by hand. A half has four fields.
static struct table_layout guess_layout(const char *rest) {
  struct table_layout layout = {
      {TABLE_TIME, TABLE_ALGBW, TABLE_BUSBW, TABLE_WRONG, TABLE_TIME, TABLE_ALGBW, TABLE_BUSBW, TABLE_WRONG},
      .count = 8};
  struct token token = take_token(&rest);
  layout.has_op = isalpha((unsigned char)*token.text);
  if (layout.has_op) token = take_token(&rest);
  // The bandwidths have a point, so a root shows by the field that follows it or by the count of them.
  double value, step;
  int numbers = 0;
  bool is_root = strncmp(token.text, "-1", 2) == 0;
  for (; read_number(token.text, &value, &step) || (numbers == 0 && is_root); token = take_token(&rest)) numbers++;
  layout.has_root = is_root || numbers % 4 == 1;
  if (!layout.has_op || !layout.has_root) layout.columns[3] = layout.columns[7] = TABLE_ERROR;
  if (numbers == 9 && isalpha((unsigned char)*token.text) && protocol_named(take_token(&rest).text) >= 0) {
    for (enum table_column column = TABLE_ALGO; column <= TABLE_CHANNELS; column++)
      layout.columns[layout.count++] = column;
  }
  return layout;
}

// Without what a log message glued to it.
static struct word op_from(const char *text) {
  static const char *const ops[] = {"sum", "prod", "max", "min", "avg", "mulsum", "none"};
  for (size_t i = 0; i < COUNT_OF(ops) && strchr(text, LOG_LINE_SPOILT) != NULL; i++) {
    if (strncmp(text, ops[i], strlen(ops[i])) == 0) return word_from(ops[i]);
  }
  return word_from(text);
}

void table_row_begin(struct table_row *row, const struct table_layout *layout, const char *text) {
  *row = (struct table_row){.bytes = strtoull(take_token(&text).text, NULL, 10)};
  row->count = strtoull(take_token(&text).text, NULL, 10);
  row->type = word_from(take_token(&text).text);
  row->layout = layout != NULL ? *layout : guess_layout(text);
  // Some versions leave the operator blank where there is none.
  if (row->layout.has_op && isalpha((unsigned char)text[strspn(text, BLANKS)]))
    row->op = op_from(take_token(&text).text);
  if (row->layout.has_root) take_token(&text);
  take_fields(row, text);
}

bool table_row_continue(struct table_row *row, char *line) {
  const char *start = line, *rest = line;
  double value, step;
  for (int numbers = 0; numbers < 3;) {
    struct token token = take_token(&rest);
    if (*token.text == '\0') return false;
    if (read_number(token.text, &value, &step)) {
      numbers++;
      continue;
    }
    // Times in a prefix have colons too.
    if (numbers > 0 || strpbrk(token.text, ":]|,-") == NULL) return false;
    start = rest;
  }
  if (row->layout.columns[row->next_column] != TABLE_TIME) return false;
  log_line_drop_prefix_copies(line, (size_t)(start - line));
  take_fields(row, start);
  return true;
}

bool table_timing_is_plausible(const struct table_timing *timing, size_t bytes) {
  if (timing->algbw < 0 || timing->time_us <= timing->time_step) return true;
  double least = (double)bytes / 1000 / (timing->time_us + timing->time_step);
  double most = (double)bytes / 1000 / (timing->time_us - timing->time_step);
  // Old versions leave a rank's own share out of AllGather's and ReduceScatter's bandwidth.
  return timing->algbw + timing->algbw_step >= least * 0.49 && timing->algbw - timing->algbw_step <= most * 1.01;
}
