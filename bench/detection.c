// How long it takes until every other rank knows that one has died, left or disagreed, and how long an abort takes.
// Usage: detection [TRIALS]
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "tutti/nccl.h"

enum event { KILLED, KILLED_IDLE, EXITS, ABORTS, OTHER_COUNT, OTHER_ALGORITHM, ABORT_RETURNS, EVENTS };
enum { RANKS = 4, MOST_TRIALS = 1000, TRIAL_LIMIT_SECONDS = 20 };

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

static struct shared {
  ncclUniqueId id;
  atomic_int has_id, ready, done;
  _Atomic int64_t event_ns, noticed_ns[RANKS];
} * shared;

static void require(ncclResult_t got, ncclResult_t wanted) {
  if (got == wanted) return;
  fprintf(stderr, "detection: got result %d instead of %d: %s\n", got, wanted, ncclGetLastError(NULL));
  _exit(1);
}

static void await(atomic_int *counter, int value) {
  while (*counter < value) clock_sleep(MILLISECOND_NS);
}

static ncclResult_t reduce(ncclComm_t comm, size_t count, const char *algorithm) {
  float values[8] = {0};
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.algSelection = algorithm;
  return ncclAllReduceConfig(values, values, count, ncclFloat32, ncclSum, comm, NULL, &config);
}

static void *get_stuck(void *comm) {
  require(reduce(comm, 2, NULL), ncclInvalidUsage);
  return NULL;
}

static void cause(enum event event, int rank, ncclComm_t comm, int64_t delay_ns) {
  pthread_t thread;
  if (event == ABORT_RETURNS && pthread_create(&thread, NULL, get_stuck, comm) != 0) _exit(1);
  clock_sleep(delay_ns);
  shared->event_ns = clock_now_ns();
  if (event == KILLED || event == KILLED_IDLE) raise(SIGKILL);
  if (event == EXITS) exit(0);
  if (event == ABORTS || event == ABORT_RETURNS) {
    require(ncclCommAbort(comm), ncclSuccess);
  } else {
    require(event == OTHER_COUNT ? reduce(comm, 3, NULL) : reduce(comm, 2, "HALVING"), ncclInvalidUsage);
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
  require(result, events[event].result);
}

// Each rank in turn is the culprit, and the others have been waiting for anything from 1 to 250 ms.
static _Noreturn void be_rank(enum event event, const char *hosts, int rank, int trial) {
  alarm(TRIAL_LIMIT_SECONDS);
  setenv("NCCL_HOSTID", (char[]){hosts[rank], '\0'}, 1);
  if (rank == 0) require(ncclGetUniqueId(&shared->id), ncclSuccess);
  shared->has_id += rank == 0;
  await(&shared->has_id, 1);
  ncclComm_t comm;
  require(ncclCommInitRank(&comm, RANKS, shared->id, rank), ncclSuccess);
  require(reduce(comm, 2, NULL), ncclSuccess);
  shared->ready++;
  await(&shared->ready, RANKS);
  static const int delays_ms[] = {3, 1, 250, 12, 40};
  if (rank == trial % RANKS) {
    cause(event, rank, comm, max_int(delays_ms[trial % 5], event == ABORT_RETURNS ? 10 : 0) * MILLISECOND_NS);
  } else {
    notice(event, rank, comm);
  }
  shared->done++;
  await(&shared->done, event <= EXITS ? RANKS - 1 : RANKS);
  _exit(0);
}

// Until the last rank knew.
static double time_trial_ms(enum event event, const char *hosts, int trial) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) exit(1);
  fflush(stdout);
  for (int rank = 0; rank < RANKS; rank++) {
    if (fork() == 0) be_rank(event, hosts, rank, trial);
  }
  int failures = event == KILLED || event == KILLED_IDLE ? -1 : 0;
  for (int how; wait(&how) > 0;) failures += how != 0;
  if (failures != 0) {
    fprintf(stderr, "detection: a rank failed or hung where one %s\n", events[event].name);
    exit(1);
  }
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
  static const char *const layouts[] = {"aaaa", "abcd", "abab"};
  int trials = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 10, misses = 0;
  if (argc > 2 || trials < 1 || trials > MOST_TRIALS) {
    fprintf(stderr, "Usage: detection [TRIALS], from 1 to %d\n", MOST_TRIALS);
    return 2;
  }
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  printf("%d ranks, %d trials; median / worst milliseconds\n%-30s %15s %15s %15s\n", RANKS, trials, "One rank",
         "shared memory", "TCP", "both");
  for (enum event event = 0; event < EVENTS; event++) {
    printf("%-30s", events[event].name);
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
      double times[MOST_TRIALS];
      for (int trial = 0; trial < trials; trial++) times[trial] = time_trial_ms(event, layouts[layout], trial);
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
