// This module reads measurements from files and folders, in every form that docs/results.md lists. It says on standard
// error what it skips, guesses or finds wrong. The caller owns the measurements.
#pragma once
#include "cli/results/labels.h"

enum { MAX_INPUT_BYTES = 512 << 20, MAX_JSON_BYTES = 128 << 20, MAX_MEASUREMENTS = 8000000, MAX_FOLDER_DEPTH = 16 };

// A folder that has this file belongs to tutti sweep, and has its measurements in the other.
#define SWEEP_MANIFEST "sweep.json"
#define SWEEP_RESULTS "results"

struct input_options {
  struct labels flags;   // these override what a file says
  struct setting asked;  // by a sweep, which did the forcing itself
  bool is_quiet;
  bool accepts_gaps;  // so it is not worth a note that a run does not tell its collective, cluster or setting
};
#define PLAIN_INPUT ((struct input_options){NO_LABELS, UNKNOWN_SETTING, .is_quiet = false})

// From better to worse.
enum input_outcome { INPUT_READ, INPUT_WITHOUT_ROWS, INPUT_UNREADABLE };

// Appends to `out`, and returns the worst outcome. A path of "-" is standard input. A file that is reached twice counts
// once, and a folder needs only one file with rows.
enum input_outcome input_read(char *const *paths, int count, const struct input_options *options,
                              struct measurements *out);

// The same for one text, which it frees. Sets *is_tutti if the text shows that Tutti was measured.
enum input_outcome input_read_text(const char *path, char *text, const struct input_options *options,
                                   struct measurements *out, bool *is_tutti);

// Whether one of the paths is that file.
bool input_includes(char *const *paths, int count, const char *file);
