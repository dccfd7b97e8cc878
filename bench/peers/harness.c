// Times workloads. It is built once against Tutti and once against each MPI.
//
// Usage: harness FILE [WORK BYTES STATE]...
// A workload is skipped unless STATE is "any" or the cores are in that state. For the others, rank 0 prints "workload",
// the work, the bytes, the state, the median block's microseconds per call, and the nanoseconds of a hand-off.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "workload.h"

enum { BLOCKS = 3, BLOCK_US = 5000, LONG_BYTES = 64 << 20 };  // one iteration of LONG_BYTES is about a block or more

static int ascending(const void *left, const void *right) {
  double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

static int warm_up(const struct workload *workload, size_t bytes) {
  workload_time(workload, 1);
  workload_check(workload);
  if (bytes >= LONG_BYTES) return 1;
  int iterations = bytes < (1 << 20) ? 20 : 1;
  for (int pass = 0; pass < 2; pass++) iterations = (int)(BLOCK_US / (workload_time(workload, iterations) + 2)) + 1;
  return iterations;
}

static void measure(const char *work, size_t bytes) {
  struct workload workload = workload_create(work, bytes);
  int iterations = warm_up(&workload, bytes);
  double times[BLOCKS], before = job_hand_off_ns();
  for (int block = 0; block < BLOCKS; block++)
    times[block] = workload_time(&workload, iterations) / workload_transfers(&workload);
  double after = job_hand_off_ns();
  workload_check(&workload);
  workload_destroy(&workload);
  qsort(times, BLOCKS, sizeof *times, ascending);
  if (job.rank == 0) {
    printf("workload %s %zu %s %.4f %.0f\n", work, bytes, state_between(before, after), times[BLOCKS / 2],
           (before + after) / 2);
  }
}

static bool is_in_state(const char *wanted) {
  if (strcmp(wanted, "any") == 0) return true;
  double ns = job_hand_off_ns();
  return strcmp(wanted, state_between(ns, ns)) == 0;
}

int main(int argc, char **argv) {
  require(argc >= 2 && argc % 3 == 2, "usage: harness FILE [WORK BYTES STATE]...");
  job_start(argv[1]);
  for (int i = 2; i < argc; i += 3) {
    if (is_in_state(argv[i + 2])) measure(argv[i], strtoul(argv[i + 1], NULL, 10));
  }
  job_end();
  return 0;
}
