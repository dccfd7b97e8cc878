// One kind of work at one size: its buffers, its timing and the check of its results. Every rank calls these functions.
#pragma once
#include <stddef.h>

struct cell {
  const struct work *work;
  float *in, *out;     // owned; the same for work in place
  size_t count, part;  // of the larger buffer, and of one rank's part of it
};

// `name` is the work's. `bytes` is the larger buffer's size, rounded up to whole floats for each rank where it has
// parts.
struct cell cell_create(const char *name, size_t bytes);
void cell_destroy(struct cell *cell);

// Does the work `turns` times, and returns the slowest rank's mean microseconds for a turn.
double cell_time(const struct cell *cell, int turns);

// How many transfers a turn has, one after the other.
int cell_legs(const struct cell *cell);

// Ends the process unless the output is right for the latest input, which no recent turn shared.
void cell_check(const struct cell *cell);
