#include "cli/doctor/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void doctor_section(const struct doctor_report *report, const char *title) {
  if (report->rank == 0) printf("\n%s\n", title);
}

void doctor_row(const struct doctor_report *report, const char *label, const char *format, ...) {
  if (report->rank != 0) return;
  va_list arguments;
  va_start(arguments, format);
  printf("  %-28s ", label);
  vprintf(format, arguments);
  putchar('\n');
  va_end(arguments);
}

static bool is_new(struct doctor_report *report, const char *problem) {
  char *at = report->reported, *end = at + sizeof report->reported;
  for (; *at != '\0'; at += strlen(at) + 1) {
    if (strcmp(at, problem) == 0) return false;
  }
  size_t bytes = strlen(problem) + 1;
  if (bytes < (size_t)(end - at)) memcpy(at, problem, bytes);
  return true;
}

void doctor_problem(struct doctor_report *report, const char *format, ...) {
  char text[2 * MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (!is_new(report, text)) return;
  report->problems++;
  if (report->rank == 0) {
    printf("  PROBLEM: %s\n", text);
  } else {
    printf("  PROBLEM on rank %d: %s\n", report->rank, text);
  }
  fflush(stdout);  // a launcher may end this rank as soon as another has failed
}

void doctor_warning(struct doctor_report *report, const char *format, ...) {
  report->warnings++;
  if (report->rank != 0) return;
  va_list arguments;
  va_start(arguments, format);
  printf("  warning: ");
  vprintf(format, arguments);
  putchar('\n');
  va_end(arguments);
}

bool doctor_passes(struct doctor_report *report, enum status status) {
  if (status != STATUS_OK) doctor_problem(report, "%s", status_message());
  return status == STATUS_OK;
}
