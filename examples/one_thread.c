// One thread drives every rank. Their calls go in a group, so that none waits for one that has yet to be made.
#include "check.h"

enum { RANKS = 4 };

int main(void) {
  ncclComm_t comms[RANKS];
  int sent[RANKS] = {0, 10, 20, 30}, received[RANKS];
  check(ncclCommInitAll(comms, RANKS, NULL));

  check(ncclGroupStart());
  for (int rank = 0; rank < RANKS; rank++) {
    check(ncclSend(&sent[rank], 1, ncclInt, (rank + 1) % RANKS, comms[rank], NULL));
    check(ncclRecv(&received[rank], 1, ncclInt, (rank + RANKS - 1) % RANKS, comms[rank], NULL));
  }
  check(ncclGroupEnd());

  for (int rank = 0; rank < RANKS; rank++) {
    printf("rank %d received %d\n", rank, received[rank]);
    check(ncclCommDestroy(comms[rank]));
  }
  return 0;
}
