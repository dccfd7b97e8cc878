// The changes are all that tutti compare finds between two sets of benchmark runs, or two traces. The command owns
// them.
#pragma once
#include "cli/document.h"
#include "cli/results/measurement.h"
#include "cli/trace/diagnosis.h"

// One size of one test. Strings are interned.
struct change {
  const char *test;  // such as "allreduce, 16 ranks on 2 nodes"; the changes of a test follow each other, by size
  double bytes;      // 0 if not known
  double before_us, after_us;
  double error;                              // of ln(after_us / before_us)
  const char *before_choice, *after_choice;  // what ran, or NULL
};

struct changes {
  struct change *items;  // owned
  size_t count;
  struct text_set others;    // sentences on what else differs
  struct text_set failures;  // sentences on what went wrong afterwards and not before
  double least_change;       // a logarithm
};

void changes_add(struct changes *changes, struct change change);
void changes_note(struct text_set *notes, const char *format, ...) PRINTF_LIKE(2);

// Notes what differs in two releases and two lists of variables. See variables.h.
void changes_note_setups(struct changes *changes, const char *releases[2], const char *variables[2]);

// These note what they leave out. The first edits the measurements.
void changes_from_results(struct changes *changes, struct measurements sides[2]);
void changes_from_traces(struct changes *changes, const struct diagnosis sides[2]);

bool changes_show_regression(const struct changes *changes);
void changes_write(struct document *document, const struct changes *changes);
void changes_destroy(struct changes *changes);

// Interned, such as "allreduce, 16 ranks on 2 nodes". Counts that are not positive are left out.
const char *test_title(const char *collective, int ranks, int nodes, const char *detail);
