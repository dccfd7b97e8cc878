#include "cli/doctor/checkup.h"

#include <stdarg.h>
#include <stdio.h>

void checkup_section(const struct checkup *checkup, const char *title) {
  if (checkup->rank == 0) printf("\n%s\n", title);
}

void checkup_row(const struct checkup *checkup, const char *label, const char *format, ...) {
  if (checkup->rank != 0) return;
  va_list arguments;
  va_start(arguments, format);
  printf("  %-28s ", label);
  vprintf(format, arguments);
  putchar('\n');
  va_end(arguments);
}

void checkup_problem(struct checkup *checkup, const char *format, ...) {
  char text[2 * MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  checkup->problems++;
  if (checkup->rank == 0) {
    printf("  PROBLEM: %s\n", text);
  } else {
    printf("  PROBLEM on rank %d: %s\n", checkup->rank, text);
  }
  fflush(stdout);  // a launcher may end this rank as soon as another has failed
}

bool checkup_passes(struct checkup *checkup, enum status status) {
  if (status != STATUS_OK) checkup_problem(checkup, "%s", status_message());
  return status == STATUS_OK;
}
