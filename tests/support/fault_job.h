// A job whose ranks are meant to die, stop or leave. Each is a process, and rank 0 makes the unique id. They order
// their steps through shared memory, never through the library or by time. Every rank that returns must have left
// nothing behind: no descriptor, thread or shared memory, and with support/heap.h no heap block.
#pragma once
#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#include "support/job.h"

enum { JOB_MOST_RANKS = 16, COUNTERS = 8 };

struct fault_job {
  const char *hosts;  // a letter per rank; different letters talk over TCP
  void (*body)(struct rank *self);
  const void *context;
  int variant;  // for the body, as job_variant
  bool joins_itself, is_non_blocking;
  int spare_ranks;            // how many ranks at the end are not in the first communicator
  int pause_ms;               // a rank that stops is continued after this long; with 0, another rank must do that
  void (*prepare)(int rank);  // runs before the library is first used
  const char *const *settings;
};

// Shared memory, TCP, and both.
extern const char *const host_layouts[3];
#define FOR_EACH_LAYOUT(hosts) \
  for (const char *const *at_ = host_layouts, *hosts; at_ < host_layouts + 3 && (hosts = *at_); at_++)

// Fails the test unless every rank returns or is killed by job_kill_self. Returns all that they printed.
const char *run_fault_job(const struct fault_job *job);

// The rest is for the ranks.

struct shared_state {
  atomic_int counters[COUNTERS], pids[JOB_MOST_RANKS];
  atomic_bool is_killed[JOB_MOST_RANKS], has_ended[JOB_MOST_RANKS], has_stopped[JOB_MOST_RANKS], has_id;
  ncclUniqueId id, spare_id;
};
extern struct shared_state *job_shared;
extern int job_variant;

#define AWAIT(condition) \
  while (!(condition)) sleep_us(200)
void sleep_us(int microseconds);

// Waits until `count` ranks have come to the counter.
void job_barrier(int counter, int count);

// By SIGKILL.
_Noreturn void job_kill_self(int rank);

// Whether some rank has printed the text.
bool job_has_printed(const char *text);

// Polls a non-blocking communicator for the outcome of a call that returned `result`.
ncclResult_t await_result(ncclComm_t comm, ncclResult_t result);

// Polls until the communicator has an error.
ncclResult_t await_error(ncclComm_t comm);

ncclResult_t init_without_blocking(struct rank *self);

// An AllReduce. If it succeeds, its result must be right.
ncclResult_t sum_ranks(ncclComm_t comm, size_t count);

// How messages name a rank of the first communicator, followed by `rest`. Valid until the next call.
const char *rank_text(int rank, const char *rest);

int count_descriptors(void);
int count_library_threads(void);
