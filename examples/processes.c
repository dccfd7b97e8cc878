// A process per rank, with no launcher. One process makes an id and passes it on: here through a pipe, elsewhere
// through MPI, a file or a key-value store.
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { RANKS = 4 };

static int run_rank(int rank, int id_pipe) {
  ncclUniqueId id;
  ncclComm_t comm;
  int everyone[RANKS];
  if (read(id_pipe, &id, sizeof id) != sizeof id) return 1;
  check(ncclCommInitRank(&comm, RANKS, id, rank));
  check(ncclAllGather(&(int){10 * rank}, everyone, 1, ncclInt, comm, NULL));
  printf("rank %d gathered %d %d %d %d\n", rank, everyone[0], everyone[1], everyone[2], everyone[3]);
  check(ncclCommDestroy(comm));
  return 0;
}

int main(void) {
  int id_pipe[2], failures = 0;
  if (pipe(id_pipe) != 0) return 1;
  for (int rank = 0; rank < RANKS; rank++) {
    if (fork() != 0) continue;
    close(id_pipe[1]);
    return run_rank(rank, id_pipe[0]);
  }
  // The process that makes the id need not be a rank, but must live until they have all joined.
  ncclUniqueId id;
  check(ncclGetUniqueId(&id));
  for (int rank = 0; rank < RANKS; rank++) failures += write(id_pipe[1], &id, sizeof id) != sizeof id;
  for (int status; wait(&status) > 0;) failures += status != 0;
  return failures != 0;
}
