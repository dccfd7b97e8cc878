// The changes between the traces or logs of two jobs.
#include <math.h>

#include "cli/compare/changes.h"
#include "cli/names.h"
#include "cli/trace/charts.h"

// The calls of one run share its luck, so two runs are taken to differ by this much. A single call is less certain.
static const double RUN_OFFSET = 0.02, SINGLE_CALL_NOISE = 0.1;

// Rows whose mean sizes differ by more are not the same calls.
static const double MOST_SIZE_DIFFERENCE = 0.05;

static double mean_us(const struct tally_row *row) { return row->time_ns / (double)row->timed_calls / 1000; }
static double mean_bytes(const struct tally_row *row) { return row->bytes / (double)row->calls; }

// Of the logarithm of the mean. It is enlarged where calls are few, as Student's t is.
static double variance_of(const struct tally_row *row) {
  double calls = (double)row->timed_calls;
  if (calls < 2) return SINGLE_CALL_NOISE * SINGLE_CALL_NOISE;
  return fmax(calls * row->squared_ns / pow(row->time_ns, 2) - 1, 0) / (calls - 1) * pow(1 + 1 / (calls - 1), 2);
}

static const char *choice_of(const struct tally_row *row) {
  char text[500];
  if (strcmp(row->algorithm, "unknown") == 0 && strcmp(row->protocol, "unknown") == 0) return NULL;
  snprintf(text, sizeof text, "%s/%s%s", row->algorithm, row->protocol, row->is_inferred ? " (inferred)" : "");
  return text_intern(text);
}

static void note_alone(struct changes *changes, const struct tally_row *row, const char *when) {
  changes_note(&changes->others, "Only %s: %s, %s.", when, test_title(row->collective, row->ranks, row->nodes, ""),
               row->lacks_size ? "size not known" : label_sizes(row).text);
}

static void compare_rows(struct changes *changes, const struct tally_row *before, const struct tally_row *after) {
  const char *title = test_title(before->collective, before->ranks, before->nodes, "");
  if (fabs(mean_bytes(after) - mean_bytes(before)) > MOST_SIZE_DIFFERENCE * mean_bytes(before)) {
    note_alone(changes, before, "before");
    note_alone(changes, after, "afterwards");
  } else if (before->time_ns > 0 && after->time_ns > 0) {
    changes_add(changes, (struct change){title, mean_bytes(before), mean_us(before), mean_us(after),
                                         sqrt(variance_of(before) + variance_of(after) + RUN_OFFSET * RUN_OFFSET),
                                         choice_of(before), choice_of(after)});
  } else if (choice_of(before) != choice_of(after) && choice_of(before) != NULL && choice_of(after) != NULL) {
    changes_note(&changes->others, "For %s, %s went from %s to %s.", title, label_sizes(before).text, choice_of(before),
                 choice_of(after));
  }
}

static void compare_tallies(struct changes *changes, const struct tally *old, const struct tally *new) {
  struct tally before = tally_by_shape(old), after = tally_by_shape(new);
  for (size_t a = 0, b = 0; a < before.count || b < after.count;) {
    int order = a == before.count ? 1 : b == after.count ? -1 : tally_compare_shapes(before.rows[a], after.rows[b]);
    if (order < 0) note_alone(changes, before.rows[a], "before");
    if (order > 0) note_alone(changes, after.rows[b], "afterwards");
    if (order == 0) compare_rows(changes, before.rows[a], after.rows[b]);
    a += order <= 0, b += order >= 0;
  }
  tally_destroy(&before);
  tally_destroy(&after);
}

static bool has_kind(const struct diagnosis *diagnosis, enum finding_kind kind) {
  for (size_t i = 0; i < diagnosis->finding_count; i++) {
    if (diagnosis->findings[i].kind == kind) return true;
  }
  return false;
}

void changes_from_traces(struct changes *changes, const struct diagnosis sides[2]) {
  struct setup before = setups_summarise(&sides[0].setups), after = setups_summarise(&sides[1].setups);
  changes_note_setups(changes, (const char *[]){before.release, after.release},
                      (const char *[]){before.variables, after.variables});
  if (before.network != after.network && before.network != NULL && after.network != NULL)
    changes_note(&changes->others, "The network went from %s to %s.", before.network, after.network);
  for (size_t i = 0; i < sides[1].finding_count; i++) {
    const struct finding *finding = &sides[1].findings[i];
    if (!has_kind(&sides[0], finding->kind))
      changes_note(finding->kind == FINDING_SOCKETS ? &changes->failures : &changes->others, "New: %s", finding->text);
  }
  if (sides[1].incident_count > 0 && sides[0].incident_count == 0)
    changes_note(&changes->failures, "New: %s.", sides[1].incidents->headline);
  bool is_timed = sides[0].traces > 0 && sides[1].traces > 0;
  compare_tallies(changes, is_timed ? &sides[0].traced : &sides[0].logged,
                  is_timed ? &sides[1].traced : &sides[1].logged);
}
