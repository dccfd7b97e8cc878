// How long it takes until every other rank knows that one has died, left or disagreed, and how long an abort takes.
// Usage: detection [TRIALS]
#include <pthread.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "support/job.h"

enum event { KILLED, KILLED_IDLE, EXITS, ABORTS, OTHER_COUNT, OTHER_ALGORITHM, ABORT_RETURNS, EVENTS };
enum { RANKS = 4, MOST_TRIALS = 1000 };
enum { COUNTER_READY, COUNTER_DONE };

// A limit of 0 is none.
static const struct {
  const char *name;
  ncclResult_t result;
  int limit_ms;
} events[EVENTS] = {
    {"killed, others in a call", ncclRemoteError, 100},    {"killed, others polling", ncclRemoteError, 100},
    {"exits, others in a call", ncclRemoteError, 100},     {"aborts, others in a call", ncclRemoteError, 100},
    {"passes another count", ncclInvalidUsage, 2000},      {"picks another algorithm", ncclInvalidUsage, 2000},
    {"its own ncclCommAbort returns", ncclInvalidUsage, 0}};

// When the event happened and when each rank knew, in memory that the ranks share with the main process.
static struct times { _Atomic int64_t event_ns, noticed_ns[RANKS]; } * shared;

static ncclResult_t reduce(ncclComm_t comm, size_t count, const char *algorithm) {
  float values[8] = {0};
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.algSelection = algorithm;
  return ncclAllReduceConfig(values, values, count, ncclFloat32, ncclSum, comm, NULL, &config);
}

static void *get_stuck(void *comm) {
  CHECK_FAILS(reduce(comm, 2, NULL), ncclInvalidUsage, NULL);
  return NULL;
}

static void cause(enum event event, int rank, ncclComm_t comm, int64_t delay_ns) {
  pthread_t thread;
  if (event == ABORT_RETURNS) CHECK(pthread_create(&thread, NULL, get_stuck, comm) == 0);
  clock_sleep(delay_ns);
  shared->event_ns = clock_now_ns();
  if (event == KILLED || event == KILLED_IDLE) job_kill_self(rank);
  if (event == EXITS) exit(0);
  if (event == ABORTS || event == ABORT_RETURNS) {
    CHECK_OK(ncclCommAbort(comm));
  } else {
    CHECK_FAILS(event == OTHER_COUNT ? reduce(comm, 3, NULL) : reduce(comm, 2, "HALVING"), ncclInvalidUsage, NULL);
  }
  shared->noticed_ns[rank] = clock_now_ns();
  if (event == ABORT_RETURNS) pthread_join(thread, NULL);
}

static void notice(enum event event, int rank, ncclComm_t comm) {
  ncclResult_t result = ncclSuccess;
  if (event == ABORT_RETURNS) return;
  if (event != KILLED_IDLE) result = reduce(comm, 2, event == OTHER_ALGORITHM ? "TREE" : NULL);
  while (event == KILLED_IDLE && ncclCommGetAsyncError(comm, &result) == ncclSuccess && result == ncclSuccess)
    clock_sleep(100 * MICROSECOND_NS);
  shared->noticed_ns[rank] = clock_now_ns();
  CHECK_FAILS(result, events[event].result, NULL);
}

// Each rank in turn causes the event, and the others have been waiting for anything from 1 to 250 ms.
static void run_trial(struct rank *self) {
  static const int delays_ms[] = {3, 1, 250, 12, 40};
  enum event event = *(const enum event *)self->context;
  int trial = job_variant;
  CHECK_OK(reduce(self->comm, 2, NULL));
  job_barrier(COUNTER_READY, RANKS);
  if (self->rank == trial % RANKS) {
    cause(event, self->rank, self->comm,
          max_int(delays_ms[trial % 5], event == ABORT_RETURNS ? 10 : 0) * MILLISECOND_NS);
    if (event == ABORTS || event == ABORT_RETURNS) self->comm = NULL;
  } else {
    notice(event, self->rank, self->comm);
  }
  job_barrier(COUNTER_DONE, event <= EXITS ? RANKS - 1 : RANKS);
}

// Until the last rank knew.
static double time_trial_ms(enum event event, const char *hosts, int trial) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(shared != MAP_FAILED);
  run_job(FAULT_JOB(hosts, run_trial, &event, .variant = trial));
  int64_t last_ns = 0;
  for (int rank = 0; rank < RANKS; rank++)
    last_ns = shared->noticed_ns[rank] > last_ns ? shared->noticed_ns[rank] : last_ns;
  double ms = 1000 * clock_seconds(last_ns - shared->event_ns);
  munmap(shared, sizeof *shared);
  return ms;
}

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  int trials = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 10, misses = 0;
  if (argc > 2 || trials < 1 || trials > MOST_TRIALS) {
    fprintf(stderr, "Usage: detection [TRIALS], from 1 to %d\n", MOST_TRIALS);
    return 2;
  }
  printf("%d ranks, %d trials; median / worst milliseconds\n%-30s %15s %15s %15s\n", RANKS, trials, "One rank",
         "shared memory", "TCP", "both");
  for (enum event event = 0; event < EVENTS; event++) {
    printf("%-30s", events[event].name);
    for (size_t layout = 0; layout < COUNT_OF(host_layouts); layout++) {
      double times[MOST_TRIALS];
      for (int trial = 0; trial < trials; trial++) times[trial] = time_trial_ms(event, host_layouts[layout], trial);
      qsort(times, (size_t)trials, sizeof *times, compare_times);
      printf("   %5.1f / %5.1f", times[trials / 2], times[trials - 1]);
      misses += events[event].limit_ms > 0 && times[trials - 1] > events[event].limit_ms;
    }
    putchar('\n');
  }
  if (misses > 0)
    printf("%d of these missed their limit: 100 ms for a rank that has gone, 2 s for a disagreement\n", misses);
  return misses > 0;
}
