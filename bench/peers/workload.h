// One kind of work at one size: its buffers, its timing and the check of its results. Every rank calls these functions.
#pragma once
#include <stddef.h>

struct workload {
  const struct work *work;
  float *in, *out;     // owned; the same for work in place
  size_t count, part;  // of the larger buffer, and of one rank's part of it
};

// `name` is the work's. `bytes` is the larger buffer's size, rounded up to whole floats for each rank where it has
// parts.
struct workload workload_create(const char *name, size_t bytes);
void workload_destroy(struct workload *workload);

// Does the work `iterations` times, and returns the slowest rank's mean microseconds for an iteration.
double workload_time(const struct workload *workload, int iterations);

// How many transfers an iteration has, one after the other.
int workload_transfers(const struct workload *workload);

// Ends the process unless the output is right for the latest input, which no recent iteration shared.
void workload_check(const struct workload *workload);
