// Starts the ranks of a job on this machine and looks after them until they have all ended.
#pragma once
#include <stdbool.h>

enum { MAX_LOCAL_RANKS = 4096 };

struct local_job {
  int ranks;
  char *const *command;  // or, if that is NULL, a function that returns the exit status
  int (*function)(const void *argument);
  const void *argument;
  bool uses_drop_in;
  bool binds;        // each rank gets its own share of the processors, or one of them if there are too few
  bool keeps_going;  // a rank's failure does not end the others
};

// Returns the first failure's exit status, 128 + N for signal N, or 0.
int launch_local_job(const struct local_job *job);
