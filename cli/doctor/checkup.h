// The doctor's report: sections of aligned rows, and a count of what is wrong.
#pragma once
#include <stdbool.h>

#include "base/status.h"

struct checkup {
  int rank;  // under a launcher, ranks other than 0 print only their problems
  int problems;
};

void checkup_section(const struct checkup *checkup, const char *title);
void checkup_row(const struct checkup *checkup, const char *label, const char *format, ...) PRINTF_LIKE(3);

// Something that would make a job fail, or not do what was asked.
void checkup_problem(struct checkup *checkup, const char *format, ...) PRINTF_LIKE(2);

// Makes this thread's message a problem if `status` is a failure. Returns true if it is not.
bool checkup_passes(struct checkup *checkup, enum status status);
