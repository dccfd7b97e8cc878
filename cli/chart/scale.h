// This module places values along a chart's axis, and chooses round numbers for its ticks.
#pragma once
#include "cli/chart/chart.h"

enum { MAX_TICKS = 24 };

struct scale {
  bool is_log;
  double low, high;  // logarithms, on a log axis
  double ticks[MAX_TICKS];
  int tick_count;
};

bool scale_can_show(const struct chart_axis *axis, double value);

// Covers two values that the axis can show.
struct scale scale_covering(const struct chart_axis *axis, double least, double most);

// From 0 at the low end to 1 at the high one.
double scale_share(const struct scale *scale, double value);
