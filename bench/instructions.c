// Repeats an 8-byte call on two ranks, for callgrind to count rank 0's instructions in `counted_call`. Rank 1 always
// goes first, so rank 0 never waits. Prints how many calls were counted. Usage: instructions LIBRARY allreduce|sendrecv
#include <stdatomic.h>
#include <string.h>

#include "timing.h"

enum { WARM_UP_CALLS = 100, CALLS = 2000 };

static atomic_int calls_begun;  // by rank 1

static __attribute__((noinline)) bool counted_call(const struct timed_rank *self, const float *in, float *out) {
  return call_once(self, in, out, NULL);
}

static void *run_rank(void *argument) {
  const struct timed_rank *self = argument;
  float in[2] = {1, 2}, out[2];
  for (int call = 1; call <= WARM_UP_CALLS + CALLS; call++) {
    if (self->rank == 1) calls_begun = call;
    // Callgrind runs one thread at a time, and rank 1 yields only once it has sent and is waiting.
    while (calls_begun < call) sched_yield();
    bool is_counted = self->rank == 0 && call > WARM_UP_CALLS;
    require(is_counted ? counted_call(self, in, out) : call_once(self, in, out, NULL), "a call failed");
    require(out[1] == (self->workload->kind == GROUPED_SEND_RECV ? 2.0F : 4.0F), "a result is wrong");
  }
  return NULL;
}

int main(int argc, char **argv) {
  require(argc == 3, "usage: instructions LIBRARY allreduce|sendrecv");
  struct library library = load(argv[1]);
  struct workload workload = {strcmp(argv[2], "sendrecv") == 0 ? GROUPED_SEND_RECV : BLOCKING_ALL_REDUCE, 8,
                              .ranks = 2};
  ncclComm_t comms[2];
  require(library.ncclCommInitAll(comms, 2, NULL) == ncclSuccess, "init failed");
  struct timed_rank ranks[2] = {{&library, &workload, comms[0], .rank = 0}, {&library, &workload, comms[1], .rank = 1}};
  pthread_t thread;
  require(pthread_create(&thread, NULL, run_rank, &ranks[1]) == 0, "cannot start a thread");
  run_rank(&ranks[0]);
  pthread_join(thread, NULL);
  for (int rank = 0; rank < 2; rank++) library.ncclCommDestroy(comms[rank]);
  printf("%d\n", CALLS);
  return 0;
}
