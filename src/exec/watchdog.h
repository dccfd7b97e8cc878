// Finds out why an op is stuck: a rank that it needs has gone, the ranks disagree without ever seeing each other's
// frames, their sends wait for each other, or somebody is late. The first three are errors, and the last is a warning
// until a timeout. Each op has its own clock, and a diagnosis is a state that later passes advance: nothing here waits.
// Threads: whoever drives the executor.
#pragma once
#include "exec/wait.h"

struct watchdog {
  const struct op *stuck;  // the op that has waited longest, once that is long enough to look into
  int64_t watched_ns;      // when the ops were last looked at; the links have been polled since
  int64_t closed_since_ns, next_query_ns;
  int outruns;  // queries that found that an awaited rank is far ahead

  // While a probe follows the chain of waits:
  int64_t answer_deadline_ns;  // 0 at other times
  size_t chain_length;
  int probes;  // sent for one description

  // What the program has set:
  _Atomic int64_t own_timeout_ns;  // 0 for none
  int (*is_interrupted)(void *context);
  void *context;
};

// Call after a pass, at least every 100 ms. It may fail the communicator.
void watchdog_watch(struct executor *executor);

// Call as soon as `stuck` has moved or failed.
void watchdog_clear(struct executor *executor);
