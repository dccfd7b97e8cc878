// The diagnosis is all that tutti trace learns from a job's files. Its size does not depend on the number of calls. The
// analyses fill it, and summary.c prints it.
#pragma once
#include "base/status.h"
#include "cli/trace/setups.h"
#include "cli/trace/tally.h"

enum { LISTED_RANKS = 8, PERIODS = 64, TITLE_BYTES = 280, KEPT_WARNINGS = 40 };

// Warnings and errors about the input. They go to standard error at once, and are kept for the page.
struct warnings {
  char *texts[KEPT_WARNINGS];  // owned; the first ones
  size_t count;
  bool has_error;
  bool is_held;  // they are only kept, until warnings_release
};

void warnings_add(struct warnings *warnings, const char *format, ...) PRINTF_LIKE(2);
void warnings_add_error(struct warnings *warnings, const char *format, ...) PRINTF_LIKE(2);
void warnings_release(struct warnings *warnings);

// Waiting is a mean over the ranks.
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

// How the ranks of one communicator arrive at its collectives, whatever made them late.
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

enum finding_kind {
  FINDING_LATE_RANK,
  FINDING_SLOW_LINK,
  FINDING_SOCKETS,
  FINDING_RELEASES_DIFFER,
  FINDING_SETTINGS_DIFFER,
};

// Something that is wrong with the job. What does not apply to the kind, or is not known, is empty or 0, or -1 for the
// global rank.
struct finding {
  enum finding_kind kind;
  double cost_ns;
  const char *host;
  int pid, global_rank;
  uint64_t comm;
  char *text;  // owned; whole sentences
};

// A way in which traces say that they may be incomplete.
struct gap {
  const char *sentence;
  size_t traces;
};

struct diagnosis {
  struct warnings warnings;
  size_t traces, communicators, processes, logs;
  size_t compared;    // communicators with traces of several ranks
  size_t verified;    // those of them whose traces would show a divergence
  size_t unassigned;  // traces of calls whose communicator is not known
  size_t loggers;     // ranks whose lines were counted as calls
  uint64_t records, unfinished;
  int64_t first_ns, last_ns;
  double span_ns;  // the longest time from a process's first call to its last
  struct tally traced, logged;
  struct tally unexplained;  // logged calls of ranks that do not log the choice, until log_files_end
  struct setups setups;
  struct arrivals *arrivals;  // owned
  size_t arrival_count;
  struct incident *incidents;  // owned
  size_t incident_count;
  struct finding *findings;  // owned
  size_t finding_count;
  struct gap *gaps;  // owned
  size_t gap_count;
};

// Takes over the finding's text.
void diagnosis_add_finding(struct diagnosis *diagnosis, struct finding finding);
void diagnosis_add_gap(struct diagnosis *diagnosis, const char *sentence);

// Puts the worst first.
void diagnosis_sort(struct diagnosis *diagnosis);
void diagnosis_destroy(struct diagnosis *diagnosis);
