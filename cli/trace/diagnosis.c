#include "cli/trace/diagnosis.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"

// A killed job of thousands of ranks has as many warnings, but every error is shown.
static void add_warning(struct warnings *warnings, bool is_error, const char *format, va_list arguments) {
  char text[2 * MESSAGE_BYTES];
  vsnprintf(text, sizeof text, format, arguments);
  replace_control_characters(text);
  if (!warnings->is_held && (is_error || warnings->count < KEPT_WARNINGS))
    command_warn("%s%s", is_error ? "" : "warning: ", text);
  if (!warnings->is_held && !is_error && warnings->count == KEPT_WARNINGS)
    command_warn("warning: further warnings are not shown");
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

void warnings_release(struct warnings *warnings) {
  for (size_t i = 0; warnings->is_held && i < warnings->count && i < KEPT_WARNINGS; i++)
    command_warn("%s", warnings->texts[i]);
  warnings->is_held = false;
}

void diagnosis_add_finding(struct diagnosis *diagnosis, struct finding finding) {
  diagnosis->findings = make_room(diagnosis->findings, diagnosis->finding_count, sizeof finding);
  diagnosis->findings[diagnosis->finding_count++] = finding;
}

void diagnosis_add_gap(struct diagnosis *diagnosis, const char *sentence) {
  size_t place = 0;
  while (place < diagnosis->gap_count && diagnosis->gaps[place].sentence != sentence) place++;
  if (place == diagnosis->gap_count) {
    diagnosis->gaps = make_room(diagnosis->gaps, place, sizeof *diagnosis->gaps);
    diagnosis->gaps[diagnosis->gap_count++] = (struct gap){sentence, 0};
  }
  diagnosis->gaps[place].traces++;
}

static int worst_first(const void *left, const void *right) {
  const struct finding *a = left, *b = right;
  ORDER_BY(b->cost_ns, a->cost_ns);
  ORDER_BY(a->kind, b->kind);
  return strverscmp(a->text, b->text);
}

static int costliest_first(const void *left, const void *right) {
  const struct arrivals *a = left, *b = right;
  return (a->waiting_ns < b->waiting_ns) - (a->waiting_ns > b->waiting_ns);
}

static int earliest_first(const void *left, const void *right) {
  const struct incident *a = left, *b = right;
  return (a->at_ns > b->at_ns) - (a->at_ns < b->at_ns);
}

void diagnosis_sort(struct diagnosis *diagnosis) {
  tally_sort(&diagnosis->traced);
  tally_sort(&diagnosis->logged);
  if (diagnosis->finding_count > 0)
    qsort(diagnosis->findings, diagnosis->finding_count, sizeof *diagnosis->findings, worst_first);
  if (diagnosis->arrival_count > 0)
    qsort(diagnosis->arrivals, diagnosis->arrival_count, sizeof *diagnosis->arrivals, costliest_first);
  if (diagnosis->incident_count > 0)
    qsort(diagnosis->incidents, diagnosis->incident_count, sizeof *diagnosis->incidents, earliest_first);
}

void diagnosis_destroy(struct diagnosis *diagnosis) {
  for (size_t i = 0; i < diagnosis->incident_count; i++) {
    free(diagnosis->incidents[i].headline);
    free(diagnosis->incidents[i].details);
  }
  free(diagnosis->incidents);
  free(diagnosis->arrivals);
  for (size_t i = 0; i < diagnosis->finding_count; i++) free(diagnosis->findings[i].text);
  free(diagnosis->findings);
  free(diagnosis->gaps);
  setups_destroy(&diagnosis->setups);
  tally_destroy(&diagnosis->unexplained);
  tally_destroy(&diagnosis->traced);
  tally_destroy(&diagnosis->logged);
  for (size_t i = 0; i < KEPT_WARNINGS; i++) free(diagnosis->warnings.texts[i]);
}
