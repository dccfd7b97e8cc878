// The findings are all that tutti trace learns from its input. Their size does not depend on the number of calls. The
// command owns them, the analysis fills them, and summary.c prints them.
#pragma once
#include "base/status.h"
#include "cli/trace/tally.h"

enum { LISTED_RANKS = 8, PERIODS = 64, TITLE_BYTES = 240, KEPT_WARNINGS = 40 };

// Warnings and errors about the input. They go to standard error at once, and are kept for the page.
struct warnings {
  char *texts[KEPT_WARNINGS];  // owned; the first ones
  size_t count;
  bool has_error;
};

void warnings_add(struct warnings *warnings, const char *format, ...) PRINTF_LIKE(2);
void warnings_add_error(struct warnings *warnings, const char *format, ...) PRINTF_LIKE(2);

// Waiting is a mean over the ranks, so it is time that the job lost.
struct late_rank {
  int rank;
  const char *host;
  uint64_t calls;  // to which it came last
  double waiting_ns, worst_ns;
  uint64_t worst_call;
};

struct period {
  uint64_t calls;
  double time_ns, waiting_ns;
};

// How the ranks of one communicator arrive at its collectives.
struct arrivals {
  char title[TITLE_BYTES];
  int ranks;
  bool shares_clock;
  uint64_t calls;
  double time_ns, waiting_ns;
  struct late_rank late_ranks[LISTED_RANKS];  // the costliest first
  size_t listed;
  uint64_t calls_per_period;
  struct period periods[PERIODS];
};

// The first call of a communicator at which something went wrong.
struct incident {
  int64_t at_ns;
  char *headline, *details;  // owned
};

struct findings {
  struct warnings warnings;
  size_t traces, communicators, logs;
  size_t compared;  // communicators with traces of several ranks
  size_t loggers;   // ranks that wrote TUNING lines
  uint64_t records, unfinished;
  int64_t first_ns, last_ns;
  struct tally traced, logged;
  struct arrivals *arrivals;  // owned
  size_t arrival_count;
  struct incident *incidents;  // owned
  size_t incident_count;
};

void findings_sort(struct findings *findings);
void findings_destroy(struct findings *findings);
