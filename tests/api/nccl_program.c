// A program that knows only NCCL: a rank of a launched job, or two ranks in one thread.
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  ncclComm_t comms[2];
  const char *rank_text = getenv("RANK"), *ranks_text = getenv("WORLD_SIZE");
  int local = rank_text == NULL || ranks_text == NULL ? 2 : 1, failures = 0;
  float values[2] = {1, 1};
  if (local == 1) {
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    int ranks = (int)strtol(ranks_text, NULL, 10), rank = (int)strtol(rank_text, NULL, 10);
    if (ncclGetUniqueId(&id) != ncclSuccess || ncclCommInitRankConfig(comms, ranks, id, rank, &config) != ncclSuccess)
      return 3;
  } else if (ncclCommInitAll(comms, local, NULL) != ncclSuccess) {
    return 3;
  }
  ncclGroupStart();
  for (int i = 0; i < local; i++) ncclAllReduce(&values[i], &values[i], 1, ncclFloat, ncclSum, comms[i], 0);
  failures += ncclGroupEnd() != ncclSuccess;
  for (int i = 0; i < local; i++) failures += ncclCommDestroy(comms[i]) != ncclSuccess;
  printf("sum %g\n", values[0]);
  return failures;
}
