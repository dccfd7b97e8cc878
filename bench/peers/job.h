// The ranks of a benchmark. They coordinate through a shared file of their own, so that nothing but the timed call goes
// through the library under test. Every rank calls the job_ functions, in the same order.
#pragma once
#include <stdbool.h>

enum { MOST_RANKS = 512 };

extern struct job {
  int rank, ranks;
  bool is_crowded;  // more ranks than processors
} job;

_Noreturn void give_up(const char *failure);

static inline void require(bool condition, const char *failure) {
  if (!condition) give_up(failure);
}

double now_us(void);

// Joins the library, binds to one of HARNESS_CPUS, and prints "ready", the ranks, and when the first AllReduce ended.
void job_start(const char *shared_file);
void job_end(void);

void job_barrier(void);
double job_largest(double own);

// How long a cache line takes from one rank's core to the other's; 0 unless there are two ranks with a core each.
double job_hand_off_ns(void);

// A virtual machine moves its processors between cores that share a cache and cores that do not, unannounced.
// Returns "near", "far", "any" where there is no telling, or "mixed" if the two hand-offs disagree.
const char *state_between(double before_ns, double after_ns);
