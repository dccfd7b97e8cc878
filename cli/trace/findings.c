#include "cli/trace/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/memory.h"
#include "cli/trace/names.h"

// A killed job of thousands of ranks has as many warnings, but every error is shown.
static void add_warning(struct warnings *warnings, bool is_error, const char *format, va_list arguments) {
  char text[2 * MESSAGE_BYTES];
  vsnprintf(text, sizeof text, format, arguments);
  replace_control_characters(text);
  if (is_error || warnings->count < KEPT_WARNINGS) command_warn("%s%s", is_error ? "" : "warning: ", text);
  if (!is_error && warnings->count == KEPT_WARNINGS) command_warn("warning: further warnings are not shown");
  if (warnings->count < KEPT_WARNINGS) warnings->texts[warnings->count] = or_exit(strdup(text));
  warnings->count++;
  warnings->has_error |= is_error;
}

void warnings_add(struct warnings *warnings, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  add_warning(warnings, false, format, arguments);
  va_end(arguments);
}

void warnings_add_error(struct warnings *warnings, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  add_warning(warnings, true, format, arguments);
  va_end(arguments);
}

static int costliest_first(const void *left, const void *right) {
  const struct arrivals *a = left, *b = right;
  return (a->waiting_ns < b->waiting_ns) - (a->waiting_ns > b->waiting_ns);
}

static int earliest_first(const void *left, const void *right) {
  const struct incident *a = left, *b = right;
  return (a->at_ns > b->at_ns) - (a->at_ns < b->at_ns);
}

void findings_sort(struct findings *findings) {
  tally_sort(&findings->traced);
  tally_sort(&findings->logged);
  if (findings->arrival_count > 0)
    qsort(findings->arrivals, findings->arrival_count, sizeof *findings->arrivals, costliest_first);
  if (findings->incident_count > 0)
    qsort(findings->incidents, findings->incident_count, sizeof *findings->incidents, earliest_first);
}

void findings_destroy(struct findings *findings) {
  for (size_t i = 0; i < findings->incident_count; i++) {
    free(findings->incidents[i].headline);
    free(findings->incidents[i].details);
  }
  free(findings->incidents);
  free(findings->arrivals);
  tally_destroy(&findings->traced);
  tally_destroy(&findings->logged);
  for (size_t i = 0; i < KEPT_WARNINGS; i++) free(findings->warnings.texts[i]);
}
