// Ranks started by a launcher, which join in one call:
//   tutti run -n 4 -- build/examples/launched
// The same program works under srun, mpirun and torchrun.
#include <stdio.h>
#include <tutti/tutti.h>

int main(void) {
  ncclComm_t comm;
  int rank, ranks, sum;
  if (tuttiCommInitFromEnv(&comm) != ncclSuccess || ncclCommUserRank(comm, &rank) != ncclSuccess ||
      ncclCommCount(comm, &ranks) != ncclSuccess ||
      ncclAllReduce(&rank, &sum, 1, ncclInt, ncclSum, comm, NULL) != ncclSuccess) {
    fprintf(stderr, "%s\n", ncclGetLastError(NULL));
    return 1;
  }
  printf("rank %d of %d: the ranks add up to %d\n", rank, ranks, sum);
  ncclCommDestroy(comm);
  return sum != ranks * (ranks - 1) / 2;
}
