// A thread per rank, in one process.
#include <pthread.h>

#include "check.h"

enum { RANKS = 4 };
static ncclUniqueId id;

static void *run_rank(void *argument) {
  int rank = *(int *)argument;
  ncclComm_t comm;
  float value = (float)rank;
  check(ncclCommInitRank(&comm, RANKS, id, rank));
  check(ncclAllReduce(&value, &value, 1, ncclFloat, ncclAvg, comm, NULL));
  printf("rank %d: the average is %g\n", rank, value);
  check(ncclCommDestroy(comm));
  return NULL;
}

int main(void) {
  pthread_t threads[RANKS];
  int ranks[RANKS] = {0, 1, 2, 3};
  check(ncclGetUniqueId(&id));
  for (int rank = 0; rank < RANKS; rank++) {
    if (pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]) != 0) return 1;
  }
  for (int rank = 0; rank < RANKS; rank++) pthread_join(threads[rank], NULL);
  return 0;
}
