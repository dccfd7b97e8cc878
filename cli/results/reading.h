// This module holds the state of reading one file, for the readers of JSON, CSV and tables. They add rows, and end each
// run of a benchmark with what the file says of it. input.c owns the state.
#pragma once
#include "cli/results/input.h"
#include "plugins/readers/csv.h"

// Messages of one kind are given once for a file, with the lines of the others.
enum note {
  NOTE_BAD_ROW,
  NOTE_BAD_TIME,
  NOTE_CUT_ROW,
  NOTE_IMPLAUSIBLE_ROW,
  NOTE_BAD_HEADER,
  NOTE_NO_ROWS,
  NOTE_FAILED_RUN,
  NOTE_WRONG_RUN,
  NOTE_ONE_RANK,
  NOTE_CLUSTER_IN_DOUBT,
  NOTE_FOREIGN_ALGORITHM,
  NOTE_NAMED_COLLECTIVE,
  NOTE_NAMED_SETTING,
  NOTE_DOUBTFUL_NAME,
  NOTE_UNCLEAR_SETTING,
  NOTE_INFERRED_COLLECTIVE,
  NOTE_UNKNOWN_PARTS,
  NOTE_FIRST_COLUMN,  // and one more for each column of a CSV file
};

struct reading {
  struct csv_reader reader;  // the text, the line and the notes
  const struct input_options *options;
  struct labels named;
  struct measurements *out;
  size_t first_of_run;
  bool is_tutti, is_full;
  bool has_labelled_run;  // whose setting the file itself tells
};

// What a file says of a whole run, where its rows do not.
struct run {
  struct labels labels;
  struct assignments assignments;
  bool is_unforced;  // as far as the file shows; its name may know better
  bool is_wrong;
  const char *release, *hosts;
  int line;
};
#define NEW_RUN ((struct run){NO_LABELS, NO_ASSIGNMENTS, .line = 0})

// Skips a time that no clock could have measured, with a note.
void reading_add(struct reading *reading, const struct measurement *measurement);

// Completes the rows added since the last call.
void reading_end_run(struct reading *reading, const struct run *run);

// Comes after the file's last run. Its rows start at `first`.
void reading_end_file(struct reading *reading, size_t first);

// A choice in the library's own words, any of which may be empty.
struct setting reading_what_ran(struct reading *reading, const char *algorithm, const char *protocol, int channels);

// rccl-tests takes all of a job's processes for one node's. Corrects the node count of a row of several processes.
void reading_doubt_nodes(struct reading *reading, struct measurement *one);

// Each consumes the text of `reader`. The first two return false, and touch nothing, if it is not theirs.
bool read_json(struct reading *reading);
bool read_csv(struct reading *reading);
void read_table(struct reading *reading);
