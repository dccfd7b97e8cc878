// A rank, named by RANK and WORLD_SIZE, that gets rank 0's unique id through the file in its argument.
#include <stdio.h>
#include <stdlib.h>
#include <tutti/nccl.h>
#include <unistd.h>

static int number(const char *name) {
  const char *text = getenv(name);
  return text != NULL ? (int)strtol(text, NULL, 10) : -1;
}

static size_t transfer(const char *path, int writes, ncclUniqueId *id) {
  FILE *file = fopen(path, writes ? "w" : "r");
  if (file == NULL) return 0;
  size_t count = writes ? fwrite(id, sizeof *id, 1, file) : fread(id, sizeof *id, 1, file);
  return fclose(file) == 0 ? count : 0;
}

int main(int argc, char **argv) {
  int rank = number("RANK"), ranks = number("WORLD_SIZE"), sum = -1;
  ncclUniqueId id;
  ncclComm_t comm;
  if (argc != 2 || (rank == 0 && (ncclGetUniqueId(&id) != ncclSuccess || transfer(argv[1], 1, &id) != 1))) return 1;
  while (rank > 0 && transfer(argv[1], 0, &id) != 1) usleep(1000);
  if (ncclCommInitRank(&comm, ranks, id, rank) != ncclSuccess ||
      ncclAllReduce(&rank, &sum, 1, ncclInt, ncclSum, comm, NULL) != ncclSuccess)
    return 1;
  return ncclCommDestroy(comm) != ncclSuccess || sum != ranks * (ranks - 1) / 2;
}
