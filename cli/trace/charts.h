// This module draws the charts on the page of tutti trace.
#pragma once
#include <stdio.h>

#include "cli/trace/diagnosis.h"

void chart_traced_time(FILE *page, const struct tally *tally, size_t processes);
void chart_traced_bandwidth(FILE *page, const struct tally *tally);
void chart_logged_calls(FILE *page, const struct tally *tally);
void chart_arrivals(FILE *page, const struct arrivals *arrivals);

struct size_label {
  char text[80];
};

// One size, or a range.
struct size_label label_sizes(const struct tally_row *row);
