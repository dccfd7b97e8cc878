// This module runs a trial: one run of a benchmark command, as it is or under a rule file. It then reads what the
// command printed. The caller owns the measurements in the result.
#pragma once
#include <stdint.h>

#include "cli/results/labels.h"

enum { DEFAULT_TIMEOUT_S = 600 };

struct trial {
  char *const *command;
  int timeout_s;
  const char *rules;       // an absolute path for the csv plugin, or NULL to run without any tuner
  struct setting setting;  // that the measurements are labelled with, unless the output tells what ran
  const char *log;         // standard output goes to LOG.out, and standard error to LOG.err
  bool logs_tuning;        // which disturbs the timings, so the run passes without any
  struct labels flags;
  const char *assignment;  // NAME=VALUE for the command's environment, or NULL
  bool is_any_program;     // so it may print no measurements
};

enum trial_end { TRIAL_PASSED, TRIAL_WRONG, TRIAL_FAILED, TRIAL_INTERRUPTED };

struct trial_result {
  enum trial_end end;
  char cause[400];                   // unless it passed
  struct measurements measurements;  // owned
  bool is_tutti;
  bool has_log, has_plugin, has_hits;  // of the library; its lines about the csv plugin; and about a rule being used
  double seconds;
};

// Call before the first. Says which of the user's variables the runs will not get. False, after printing an error, if
// the csv plugin is missing. From here on, INT, TERM and HUP end the current run, or the next, as interrupted.
bool trials_begin(void);

// The exit status for a command that was interrupted.
int trials_interrupted_status(void);

// Ends the command's whole process group after the timeout. The measurements' own notes are given if `speaks`.
struct trial_result trial_run(const struct trial *trial, bool speaks);
