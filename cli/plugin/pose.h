// This module makes a child process look to a plugin like another rank, on another host, at another time. It does so
// through the launchers' variables, and by standing in for libc's functions for the host's name and the time. In any
// process that has taken no pose, those only pass the call on.
#pragma once
#include <stdbool.h>

enum { POSES = 3 };

// Each is below POSES. Poses with the same `time` start at the same second, whenever they are taken.
struct pose {
  int rank, host, time;
};

// What the process has asked for since.
struct pose_reads {
  bool host, time;
};

// In the parent, before it forks.
void pose_prepare(void);

// For the rest of the process. In the last pose of time, the clocks race while *is_deciding.
void pose_take(struct pose pose, const bool *is_deciding, struct pose_reads *reads);
