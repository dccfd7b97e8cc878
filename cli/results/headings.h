// This module follows the headings in a file of several runs, such as "## NCCL_ALGO=Tree". A heading covers every run
// until the next heading of its level or a higher one.
#pragma once
#include "cli/results/labels.h"

enum { HEADING_LEVELS = 8, NO_HEADING = -1 };

// It starts from headings_clear. Level 0 is the shell's environment, which only changes and is never replaced.
struct headings {
  struct assignments levels[HEADING_LEVELS];
  bool has_run;  // since the last heading
};

void headings_clear(struct headings *headings);

// NO_HEADING for any other line. `assigns` says whether the line sets a variable.
int heading_level(const char *line, bool assigns);
void headings_take(struct headings *headings, int level, const char *line);

// Completes a run's own assignments. A run that contradicts a heading ends it.
void headings_apply(struct headings *headings, struct assignments *own);
