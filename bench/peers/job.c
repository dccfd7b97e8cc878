#include "job.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "library.h"

// A cache line crosses in 50-80 ns between cores that share a cache, and in over 200 ns otherwise.
enum { FAR_NS = 140, HAND_OFFS = 400 };

struct job job;

static struct shared {
  _Alignas(128) atomic_long arrivals;
  _Alignas(128) atomic_long token;
  _Alignas(128) double values[MOST_RANKS];
} * shared;

_Noreturn void give_up(const char *failure) {
  fprintf(stderr, "rank %d: %s\n", job.rank, failure);
  exit(1);
}

double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

void job_barrier(void) {
  long target = (atomic_fetch_add(&shared->arrivals, 1) / job.ranks + 1) * job.ranks;
  while (atomic_load(&shared->arrivals) < target) {
    if (job.is_crowded) sched_yield();
  }
}

double job_largest(double own) {
  shared->values[job.rank] = own;
  job_barrier();
  for (int other = 0; other < job.ranks; other++) own = shared->values[other] > own ? shared->values[other] : own;
  job_barrier();
  return own;
}

// The best of three tries, so that an interruption does not pass for distance.
double job_hand_off_ns(void) {
  static long passes;
  if (job.is_crowded || job.ranks != 2) return 0;
  double best = 0;
  job_barrier();
  for (int try = 0; try < 3; try++) {
    double start = now_us();
    for (long end = passes + HAND_OFFS; passes < end; passes += 2) {
      while (atomic_load_explicit(&shared->token, memory_order_acquire) != passes + job.rank) continue;
      atomic_store_explicit(&shared->token, passes + job.rank + 1, memory_order_release);
    }
    double ns = (now_us() - start) * 1000 / HAND_OFFS;
    if (try == 0 || ns < best) best = ns;
  }
  return job_largest(best);
}

const char *state_between(double before_ns, double after_ns) {
  if (before_ns == 0) return "any";
  if ((before_ns < FAR_NS) != (after_ns < FAR_NS)) return "mixed";
  return before_ns < FAR_NS ? "near" : "far";
}

// Every library gets the same placement, whatever its launcher would do.
static void take_a_processor(void) {
  const char *list = getenv("HARNESS_CPUS");
  long cpus[MOST_RANKS];
  int count = 0;
  for (char *end; list != NULL && count < MOST_RANKS; list = end, count++) {
    cpus[count] = strtol(list, &end, 10);
    if (end == list) break;
  }
  require(count > 0, "HARNESS_CPUS must list the processors to use");
  job.is_crowded = job.ranks > count;
  cpu_set_t own;
  CPU_ZERO(&own);
  CPU_SET((size_t)cpus[job.rank % count], &own);
  require(sched_setaffinity(0, sizeof own, &own) == 0, "cannot bind to a processor");
}

void job_start(const char *shared_file) {
  require(library_join(&job.rank, &job.ranks) && job.ranks <= MOST_RANKS, "cannot join the job");
  float one = 1, sum = 0;
  require(library_all_reduce(&one, &sum, 1) && sum == (float)job.ranks, "the first AllReduce failed");
  double ready_us = now_us();
  int fd = open(shared_file, O_RDWR);
  require(fd >= 0 && ftruncate(fd, sizeof *shared) == 0, "cannot open the shared file");
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(shared != MAP_FAILED, "cannot map the shared file");
  take_a_processor();
  ready_us = job_largest(ready_us);
  if (job.rank == 0) printf("ready %d %.6f\n", job.ranks, ready_us / 1e6);
}

void job_end(void) {
  fflush(stdout);
  job_barrier();
  library_leave();
}
