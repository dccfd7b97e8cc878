// The one way for a test in C to run a job: run_job calls a function as every rank, in threads or in processes.
//
// The job runs under a supervisor, which is a child process of the test, so that a crash or a hang is a plain failure.
// Ranks cannot use cmocka's assertions; they use the CHECK macros below. Ranks that must order their steps do so
// through `job_shared`, never through the library or by time. rank.h has more helpers for a rank's body.
// Threads: the test's main thread calls run_job, and any thread of a rank may call the rest.
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>

#include "tutti/tutti.h"

enum { JOB_MOST_RANKS = 256, JOB_COUNTERS = 8 };

// What a rank's body is given.
struct rank {
  int rank, ranks;
  ncclUniqueId id;
  ncclComm_t comm;  // destroyed after the body, unless that sets it to NULL
  const void *context;
};

struct job {
  int ranks;  // 0 for one per letter of `hosts`
  void (*body)(struct rank *self);
  const void *context;
  bool as_threads;              // otherwise each rank is a process
  bool joins_itself;            // the body calls init with self->id
  bool is_non_blocking;         // of the communicator that the body is given
  bool waits_after_init;        // no body starts until every rank's init has returned
  bool rank_0_makes_id;         // otherwise the supervisor does, and so holds the bootstrap root
  int variant;                  // for the body, as job_variant
  int spare_ranks;              // how many of the last ranks get no communicator, and are left out of self->ranks
  void (*prepare)(int rank);    // runs on the body's thread, before the rank first uses the library
  const char *const *settings;  // "NAME=value", up to a NULL

  // The rest needs ranks that are processes.
  const char *hosts;    // a letter per rank, such as "aab"; different letters talk over TCP
  int pause_ms;         // a rank that stops is continued after this long; with 0, another rank must do that
  bool checks_cleanup;  // a rank that returns must leave no descriptor, thread, shared memory or (with heap.h) heap
                        // block
};

#define SETTINGS_OF(...) ((const char *const[]){__VA_ARGS__, NULL})

// A job for ranks that may die, stop, leave or disagree. No fault reaches a rank that is still in init, the bootstrap
// root shares rank 0's fate, and the survivors must clean up. The arguments are `hosts`, `body`, and other fields.
#define FAULT_JOB(hosts_, ...)             \
  (&(struct job){.hosts = hosts_,          \
                 .waits_after_init = true, \
                 .rank_0_makes_id = true,  \
                 .checks_cleanup = true,   \
                 .body = __VA_ARGS__})

// Values of `hosts` for four ranks that use shared memory, TCP, and both.
extern const char *const host_layouts[3];
#define FOR_EACH_LAYOUT(hosts) \
  for (const char *const *at_ = host_layouts, *hosts; at_ < host_layouts + 3 && (hosts = *at_); at_++)

// Fails the test unless every rank, in time, returns, exits with 0 or calls job_kill_self. Returns all that they
// printed, valid until the next job.
const char *run_job(const struct job *job);

// "TCP", or "OFI" where the tests are run with TUTTI_NET=ofi.
const char *network_name(void);

// How often `part` occurs in `text`.
int count_of(const char *text, const char *part);

// Everything below is for the ranks.

// Memory that all ranks and the supervisor share. It starts as zeroes.
struct shared_state {
  atomic_int counters[JOB_COUNTERS];  // for job_barrier, or for the body's own use; the runner takes the last
  atomic_int pids[JOB_MOST_RANKS];    // 0 until the rank has started
  atomic_bool has_ended[JOB_MOST_RANKS], has_stopped[JOB_MOST_RANKS];  // set by the supervisor, for processes
  ncclUniqueId id, spare_id;  // the job's, and room for one that the body makes
};
extern struct shared_state *job_shared;
extern int job_variant;

#define AWAIT(condition) \
  while (!(condition)) sleep_us(200)
void sleep_us(int microseconds);

// Adds one to a counter, and waits until it has reached `count`. Counters are never reset.
void job_barrier(int counter, int count);

// Ends the calling rank's process with SIGKILL, which the supervisor then does not count as a failure.
_Noreturn void job_kill_self(int rank);

// Whether some rank has printed the text.
bool job_has_printed(const char *text);

_Noreturn void check_failed(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void check_result(const char *file, int line, const char *call, ncclResult_t got, ncclResult_t wanted,
                  const char *text);

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, "%s", #condition))
#define CHECK_OK(call) check_result(__FILE__, __LINE__, #call, call, ncclSuccess, NULL)

// `text` must be part of ncclGetLastError's.
#define CHECK_FAILS(call, result, text) check_result(__FILE__, __LINE__, #call, call, result, text)
