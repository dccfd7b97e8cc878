#include "cli/trace/findings.h"

#include <stdlib.h>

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
  remarks_destroy(&findings->remarks);
}
