// This module reads the title of a column of sizes or times, as in "Size (MB)", "time_ms" or "in-place time [us]".
#pragma once
#include "cli/results/measurement.h"

struct title {
  char quantity[48], unit[16];  // in lower case; the unit may be empty
  int in_place;                 // or UNKNOWN
};

struct title title_read(const char *text);

// The bytes or the microseconds in a unit: 1 if it is empty, and 0 if it is none of that kind.
double unit_bytes(const char *unit);
double unit_microseconds(const char *unit);
