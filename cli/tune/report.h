// This module writes the results of tutti tune: the rule file, the text for the terminal, and the page. The caller owns
// the streams.
#pragma once
#include "cli/tune/advice.h"
#include "cli/tune/model.h"
#include "cli/tune/search.h"

// The first line of every rule file written here.
#define RULE_FILE_MARK "# Written by tutti tune."

struct tuning {
  struct grids grids;
  struct ranges ranges;
  double least_gain;
  struct model_quality *qualities;  // owned; for each grid, or NULL
  size_t dropped;                   // by verification
  char *timing;                     // owned; what verification found of a program that was only timed, or NULL
  struct advice advice;
  const struct workload *workload;  // or NULL
};

void report_rules(FILE *stream, const struct tuning *tuning);
void report_text(FILE *stream, const struct tuning *tuning);
void report_page(FILE *page, const struct tuning *tuning);

// For both reports: a sentence on one grid, to be freed, and the warnings that apply, up to a NULL.
char *report_verdict(const struct tuning *tuning, const struct grid *grid);
char *report_model_verdict(const struct tuning *tuning, const struct grid *grid);  // NULL without a model
enum { MAX_WARNINGS = 8 };
void report_find_warnings(const struct tuning *tuning, const char *out[MAX_WARNINGS + 1]);

// A row of the table of gains, as text.
enum { GAIN_COLUMNS = 7 };
extern const char *const report_gain_titles[GAIN_COLUMNS];
void report_gain_row(const struct tuning *tuning, const struct grid *grid, size_t size,
                     struct setting_text out[GAIN_COLUMNS]);
