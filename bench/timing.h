// Times calls into a library that is loaded with dlopen, for benchmarks that alternate between builds or settings in
// one process. The one or two ranks are threads. Every timing has new communicators, since the place of their memory
// matters more than a few nanoseconds. Include it in one file of a program.
#pragma once
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tutti/tutti.h"

// clang-format off
#define TIMED_FUNCTIONS(X) \
  X(ncclCommInitAll) X(ncclCommDestroy) X(ncclAllReduce) X(ncclSend) X(ncclRecv) \
  X(ncclGroupStart) X(ncclGroupEnd) X(tuttiStreamCreate) X(tuttiStreamSynchronize) X(tuttiStreamDestroy)
// clang-format on

struct library {
#define DECLARE(name) __typeof__(name) *(name);
  TIMED_FUNCTIONS(DECLARE)
#undef DECLARE
};

enum call_kind { BLOCKING_ALL_REDUCE, GROUPED_SEND_RECV, ALL_REDUCE_ON_STREAM };

// What is timed. The data are floats, and a call on a stream is waited for before the next.
struct workload {
  enum call_kind kind;
  size_t bytes;
  int ranks, calls, warm_up_calls;
};

struct timed_rank {
  const struct library *library;
  const struct workload *workload;
  ncclComm_t comm;
  int rank;
  double ns;  // the result: the mean time of a call
};

static void require(int condition, const char *what) {
  if (condition) return;
  fprintf(stderr, "%s: %s\n", program_invocation_short_name, what);
  exit(1);
}

static struct library load(const char *path) {
  void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (object == NULL) require(0, dlerror());
  struct library library;
#define FIND(name) require((library.name = dlsym(object, #name)) != NULL, "a library lacks " #name);
  TIMED_FUNCTIONS(FIND)
#undef FIND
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

static inline bool call_once(const struct timed_rank *self, const float *in, float *out, cudaStream_t stream) {
  const struct library *library = self->library;
  size_t count = self->workload->bytes / sizeof *in;
  if (self->workload->kind == GROUPED_SEND_RECV) {
    int peer = self->workload->ranks - 1 - self->rank;
    return library->ncclGroupStart() == ncclSuccess &&
           library->ncclSend(in, count, ncclFloat32, peer, self->comm, NULL) == ncclSuccess &&
           library->ncclRecv(out, count, ncclFloat32, peer, self->comm, NULL) == ncclSuccess &&
           library->ncclGroupEnd() == ncclSuccess;
  }
  return library->ncclAllReduce(in, out, count, ncclFloat32, ncclSum, self->comm, stream) == ncclSuccess &&
         (stream == NULL || library->tuttiStreamSynchronize(stream) == ncclSuccess);
}

static void *time_rank(void *argument) {
  struct timed_rank *self = argument;
  const struct workload *workload = self->workload;
  cudaStream_t stream = NULL;
  // A rank with a stream is not bound to a processor, since the library's progress thread would inherit that.
  if (workload->kind == ALL_REDUCE_ON_STREAM) {
    require(self->library->tuttiStreamCreate(&stream) == ncclSuccess, "cannot make a stream");
  } else {
    take_processor(self->rank);
  }
  // The gap keeps the output from the input's place in a page, which slows memcpy on some processors.
  size_t count = workload->bytes / sizeof(float), gap = 272;
  float *in = calloc(2 * count + gap, sizeof *in);
  require(in != NULL, "out of memory");
  float *out = in + count + gap;
  for (size_t i = 0; i < count; i++) in[i] = (float)(i % 1000 + 1);

  int64_t start = 0;
  for (int call = -workload->warm_up_calls; call < workload->calls; call++) {
    if (call == 0) start = clock_now_ns();
    require(call_once(self, in, out, stream), "a call failed");
  }
  self->ns = (double)(clock_now_ns() - start) / workload->calls;

  float terms = workload->kind == GROUPED_SEND_RECV ? 1 : (float)workload->ranks;
  for (size_t i = 0; i < count; i++) require(out[i] == terms * in[i], "a result is wrong");
  if (stream != NULL) self->library->tuttiStreamDestroy(stream);
  free(in);
  return NULL;
}

// Rank 0's mean time for a call.
static inline double time_call_ns(const struct library *library, const struct workload *workload) {
  ncclComm_t comms[2];
  struct timed_rank ranks[2] = {0};
  pthread_t threads[2];
  int count = workload->ranks;
  require(library->ncclCommInitAll(comms, count, NULL) == ncclSuccess, "init failed");
  for (int rank = 0; rank < count; rank++) {
    ranks[rank] = (struct timed_rank){library, workload, comms[rank], .rank = rank};
    require(pthread_create(&threads[rank], NULL, time_rank, &ranks[rank]) == 0, "cannot start a thread");
  }
  for (int rank = 0; rank < count; rank++) pthread_join(threads[rank], NULL);
  for (int rank = 0; rank < count; rank++) library->ncclCommDestroy(comms[rank]);
  return ranks[0].ns;
}

static int ascending(const void *left, const void *right) {
  double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

// A median with its 95% confidence interval, which assumes nothing about the distribution.
struct median {
  double value, low, high;
};

// Sorts the values, of which there must be at least 7.
static inline struct median median_of(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, ascending);
  int reach = (int)ceil(0.98 * sqrt(count)), middle = count / 2;
  return (struct median){values[middle], values[middle - reach], values[middle + reach]};
}
