// A job whose ranks are meant to die, stop or leave. Each is a process, and rank 0 makes the unique id. They order
// their steps through shared memory, never through the library or by time. Every rank that returns must have left
// nothing behind: no descriptor, thread or shared memory, and with support/heap.h no heap block.
#pragma once
#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#include "support/ranks.h"

enum { MOST_CREW = 16, CUES = 8 };

struct crew {
  const char *hosts;  // a letter per rank; different letters talk over TCP
  void (*body)(struct rank *self);
  const void *context;
  int variant;  // for the body, as crew_variant
  bool joins_itself, is_non_blocking;
  int absentees;              // how many ranks at the end are not in the first communicator
  int pause_ms;               // a rank that stops is continued after this long; with 0, another rank must do that
  void (*prepare)(int rank);  // runs before the library is first used
  const char *const *settings;
};

// Shared memory, TCP, and both.
extern const char *const crew_layouts[3];
#define FOR_EACH_LAYOUT(hosts) \
  for (const char *const *at_ = crew_layouts, *hosts; at_ < crew_layouts + 3 && (hosts = *at_); at_++)

// Fails the test unless every rank returns or is killed by crew_die. Returns all that they printed.
const char *run_crew(const struct crew *crew);

// The rest is for the ranks.

struct backstage {
  atomic_int cues[CUES], pids[MOST_CREW];
  atomic_bool is_doomed[MOST_CREW], has_ended[MOST_CREW], has_stopped[MOST_CREW], has_id;
  ncclUniqueId id, spare_id;
};
extern struct backstage *stage;
extern int crew_variant;

#define AWAIT(condition) \
  while (!(condition)) nap_us(200)
void nap_us(int microseconds);

// Waits until `count` ranks have come to the cue.
void crew_meet(int cue, int count);

// By SIGKILL.
_Noreturn void crew_die(int rank);

// Whether some rank has printed the text.
bool crew_has_printed(const char *text);

// Polls a non-blocking communicator for the outcome of a call that returned `result`.
ncclResult_t settle(ncclComm_t comm, ncclResult_t result);

// Polls until the communicator has an error.
ncclResult_t await_error(ncclComm_t comm);

ncclResult_t init_without_blocking(struct rank *self);

// An AllReduce. If it succeeds, its result must be right.
ncclResult_t sum_ranks(ncclComm_t comm, size_t count);

// How messages name a rank of the first communicator, followed by `rest`. Valid until the next call.
const char *named(int rank, const char *rest);

int count_descriptors(void);
int count_library_threads(void);
