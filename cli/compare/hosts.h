// This module finds bad nodes among benchmark runs on pairs of hosts, or on other small groups. The caller owns the
// survey.
#pragma once
#include "cli/document.h"
#include "cli/results/measurement.h"

// All the runs on one set of hosts.
struct host_group {
  const char *hosts;          // as in a measurement
  double slowdown;            // ln(its time / the usual); NaN if there is nothing to compare it with
  bool has_failed;            // or gave wrong results
  bool is_bad, is_explained;  // the second: it has a bad node
};

struct host {
  const char *name;                          // interned
  size_t groups, bad_groups, failed_groups;  // without those of the bad nodes found before it
  double slowdown;                           // the median over those
  bool is_bad;
};

struct host_survey {
  struct host_group *groups;  // owned
  size_t group_count;
  struct host *hosts;  // owned; the slowest first
  size_t host_count;
  double limit;  // the slowdown from which a group is bad
};

// Prints an error and returns false if there are not enough runs to compare.
bool host_survey_create(const struct measurements *measurements, double least_change, struct host_survey *out);
bool host_survey_shows_fault(const struct host_survey *survey);
void host_survey_write(struct document *document, const struct host_survey *survey);
void host_survey_destroy(struct host_survey *survey);
