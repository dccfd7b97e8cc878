// Ways of making and sharing unique ids, for test_run_ids.py. Usage: unique_ids FOLDER WAY [FORKED_PROCESSES]
// Ids are shared through files in FOLDER. Every communicator checks that it has exactly the members meant.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tutti/nccl.h"

static const char *folder;
static int process, processes;

static void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "process %d: %s\n", process, ncclGetLastError(NULL));
  exit(1);
}

static ncclUniqueId own_id(void) {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id));
  return id;
}

static ncclUniqueId shared_id(int number, int is_maker) {
  char path[512];
  snprintf(path, sizeof path, "%s/%d", folder, number);
  ncclUniqueId id = is_maker ? own_id() : (ncclUniqueId){{0}};
  for (size_t moved = 0; moved == 0; usleep(1000)) {
    FILE *file = fopen(path, is_maker ? "w" : "r");
    if (file == NULL) continue;
    moved = is_maker ? fwrite(&id, sizeof id, 1, file) : fread(&id, sizeof id, 1, file);
    fclose(file);
  }
  return id;
}

// All members pass the same `name`, which no other communicator has.
static void use(ncclUniqueId id, int rank, int ranks, int name) {
  ncclComm_t comm;
  int names[2] = {name, -name};
  check(ncclCommInitRank(&comm, ranks, id, rank));
  check(ncclAllReduce(names, names, 2, ncclInt, ncclMax, comm, NULL));
  check(ncclCommDestroy(comm));
  if (names[0] == name && names[1] == -name) return;
  fprintf(stderr, "process %d: communicator %d has a member of another\n", process, name);
  exit(1);
}

static void use_pairs(int leaders_differ) {
  int pair = process / 2, rank = process % 2, is_maker = rank == (leaders_differ ? pair % 2 : 0);
  ncclUniqueId id = shared_id(pair, is_maker);
  if (!is_maker) usleep(pair == 0 ? 600000 : 300000);
  use(id, rank, 2, pair);
}

// Each process makes the id of one communicator of the whole job, and is late for the others.
static void *use_in_thread(void *number) {
  int maker = *(int *)number;
  ncclUniqueId id = shared_id(maker, maker == process);
  if (maker != process) usleep(300000);
  use(id, process, processes, maker);
  return NULL;
}

// A communicator of the process and a child. Their ranks are swapped in every other process.
static void use_with_child(void) {
  ncclUniqueId id = own_id();
  pid_t child = fork();
  if (child == 0) usleep(300000);
  use(id, (process + (child == 0)) % 2, 2, process);
  if (child == 0) exit(0);
}

static void run(const char *way) {
  if (strcmp(way, "rows") == 0 || strcmp(way, "diagonal") == 0) {
    use_pairs(way[0] == 'd');
  } else if (strcmp(way, "children") == 0) {
    use_with_child();
  } else if (strcmp(way, "threads") == 0) {
    use(own_id(), process, processes, 9);
    pthread_t other;
    pthread_create(&other, NULL, use_in_thread, &(int){1});
    use_in_thread(&(int){0});
    pthread_join(other, NULL);
  } else if (strcmp(way, "mixed") == 0) {
    ncclUniqueId own = own_id(), shared = shared_id(0, process == 1);
    for (int turn = 1; turn <= 4; turn++) {
      use(own_id(), process, processes, turn);
      use(shared_id(turn, process == turn % processes), process, processes, 10 + turn);
      use(own, process, processes, 20 + turn);
      use(shared, process, processes, 30 + turn);
    }
  } else if (strcmp(way, "reused-by-rows") == 0) {
    ncclUniqueId id = shared_id(0, process == 0);
    use(id, process, processes, 9);
    use(id, process % 2, 2, process / 2);
  } else if (strcmp(way, "shared-by-rows") == 0) {
    use(shared_id(0, process == 0), process < 2 ? 0 : 1, 3, 0);
  } else if (strcmp(way, "one-absent") == 0) {
    if (process != 2) use(own_id(), process, processes, 0);
  } else {
    use(own_id(), process, processes + (strcmp(way, "miscounted") == 0 && process == 0), 0);
  }
}

int main(int argc, char **argv) {
  const char *rank = getenv("RANK"), *ranks = getenv("WORLD_SIZE");
  if (argc < 3 || rank == NULL || ranks == NULL) return 2;
  folder = argv[1];
  process = atoi(rank);
  processes = atoi(argc > 3 ? argv[3] : ranks);
  if (argc == 3) run(argv[2]);
  for (; argc > 3 && process < processes; process++) {
    if (fork() != 0) continue;
    run(argv[2]);
    return 0;
  }
  int failures = 0;
  for (int status; wait(&status) > 0;) failures += status != 0;
  return failures > 0;
}
