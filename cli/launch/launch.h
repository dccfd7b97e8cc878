// This module starts the ranks of a job on this machine and supervises them until they have all ended. When it ends a
// job, or is killed, every process that the ranks started ends too.
// Threads: call it from a process that has only one.
#pragma once
#include <stdbool.h>

enum { MAX_LOCAL_RANKS = 4096 };

struct local_job {
  int ranks;             // 0 for one process that is told of no job
  char *const *command;  // or, if that is NULL, a function that returns the exit status
  int (*function)(const void *argument);
  const void *argument;
  bool uses_drop_in;
  int fake_gpus;     // for each process
  bool binds;        // each rank gets its own share of the processors, or one of them if there are too few
  bool keeps_going;  // a rank's failure does not end the others
};

// Returns the first failure's exit status, 128 + N for signal N, or 0.
int launch_local_job(const struct local_job *job);
