// Times 8-byte AllReduces on one or two ranks, as threads with a processor each, for benchmarks in which builds or
// settings take turns. Every turn has new communicators, since the place of their memory matters more than a few ns.
#pragma once
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tutti/nccl.h"

enum { WARM_UP = 500 };

struct library {
  __typeof__(ncclCommInitAll) *init_all;
  __typeof__(ncclAllReduce) *all_reduce;
  __typeof__(ncclCommDestroy) *destroy;
};

struct runner {
  const struct library *library;
  ncclComm_t comm;
  int rank, ranks, calls;
  double ns;
};

static void require(int condition, const char *what) {
  if (condition) return;
  fprintf(stderr, "%s: %s\n", program_invocation_short_name, what);
  exit(1);
}

static struct library load(const char *path) {
  void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (object == NULL) require(0, dlerror());
  struct library library = {dlsym(object, "ncclCommInitAll"), dlsym(object, "ncclAllReduce"),
                            dlsym(object, "ncclCommDestroy")};
  require(library.init_all && library.all_reduce && library.destroy, "that is no NCCL library");
  return library;
}

static void take_processor(int index) {
  cpu_set_t allowed, own;
  CPU_ZERO(&own);
  require(sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) >= 2, "this needs two processors");
  for (size_t cpu = 0; index >= 0; cpu++) {
    if (CPU_ISSET(cpu, &allowed) && index-- == 0) CPU_SET(cpu, &own);
  }
  sched_setaffinity(0, sizeof own, &own);
}

static void *run(void *argument) {
  struct runner *runner = argument;
  take_processor(runner->rank);
  float in[2] = {1, 2}, out[2] = {0};
  int64_t start = 0;
  for (int call = -WARM_UP; call < runner->calls; call++) {
    if (call == 0) start = clock_now_ns();
    require(runner->library->all_reduce(in, out, 2, ncclFloat32, ncclSum, runner->comm, NULL) == ncclSuccess,
            "a call failed");
  }
  runner->ns = (double)(clock_now_ns() - start) / runner->calls;
  require(out[1] == 2 * (float)runner->ranks, "a sum is wrong");
  return NULL;
}

static double time_call_ns(const struct library *library, int ranks, int calls) {
  ncclComm_t comms[2];
  struct runner runners[2];
  pthread_t threads[2];
  require(library->init_all(comms, ranks, NULL) == ncclSuccess, "init failed");
  for (int rank = 0; rank < ranks; rank++) {
    runners[rank] = (struct runner){library, comms[rank], rank, ranks, .calls = calls};
    require(pthread_create(&threads[rank], NULL, run, &runners[rank]) == 0, "cannot start a thread");
  }
  for (int rank = 0; rank < ranks; rank++) pthread_join(threads[rank], NULL);
  for (int rank = 0; rank < ranks; rank++) library->destroy(comms[rank]);
  return runners[0].ns;
}

static int ascending(const void *left, const void *right) {
  double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

// With the median's 95% confidence interval, which assumes nothing about the distribution.
static void print_median(const char *name, double *values, int rounds) {
  qsort(values, (size_t)rounds, sizeof *values, ascending);
  int reach = (int)ceil(0.98 * sqrt(rounds));
  printf("  %-28s %6.1f ns (%.1f to %.1f)\n", name, values[rounds / 2], values[rounds / 2 - reach],
         values[rounds / 2 + reach]);
}
