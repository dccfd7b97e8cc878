// Runs a job in the rig, with a process for each node and a thread for each rank.
// Usage: nccl_job LIBRARY NODES RANKS_PER_NODE WORD...
//   AllReduce:BYTES   or another collective, of floats. BYTES is the size that a tuner is told
//   Broadcast:BYTES:ROOT
//   Shift:BYTES       a Send to the next rank and a Recv from the one before
//   ( and )           start and end a group
//   hang              later kernels never end
//   await:FILE        waits until the file exists
//   exit              ends the process without destroying the communicators
// Rank 0 prints each word and each launch.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nccl/rig/rig.h"
#include "tutti/nccl.h"

enum { MOST_SECONDS = 300 };

static void *library;
static int nodes, local_ranks, node;
static char **words;
static pthread_barrier_t node_barrier;
static struct {
  atomic_bool has_id;
  ncclUniqueId id;
} * shared;

static void check(const char *function, ncclResult_t result) {
  if (result != ncclSuccess) rig_fail("%s returned %d", function, result);
}

#define NCCL(function, ...) \
  check(#function, (__extension__(__typeof__(function) *) dlsym(library, #function))(__VA_ARGS__))

static void call(const char *name, size_t bytes, int root, int rank, ncclComm_t comm) {
  static float buffers[2];  // only their addresses are used
  float *in = &buffers[0], *out = &buffers[1];
  int ranks = nodes * local_ranks;
  size_t count = bytes / sizeof(float), part = count / (size_t)ranks;
  if (strcmp(name, "AllReduce") == 0) {
    NCCL(ncclAllReduce, in, out, count, ncclFloat, ncclSum, comm, NULL);
  } else if (strcmp(name, "AllGather") == 0) {
    NCCL(ncclAllGather, in, out, part, ncclFloat, comm, NULL);
  } else if (strcmp(name, "ReduceScatter") == 0) {
    NCCL(ncclReduceScatter, in, out, part, ncclFloat, ncclSum, comm, NULL);
  } else if (strcmp(name, "Broadcast") == 0) {
    NCCL(ncclBroadcast, in, out, count, ncclFloat, root, comm, NULL);
  } else if (strcmp(name, "Reduce") == 0) {
    NCCL(ncclReduce, in, out, count, ncclFloat, ncclSum, root, comm, NULL);
  } else if (strcmp(name, "Shift") == 0) {
    NCCL(ncclGroupStart, );
    NCCL(ncclSend, in, count, ncclFloat, (rank + 1) % ranks, comm, NULL);
    NCCL(ncclRecv, out, count, ncclFloat, (rank + ranks - 1) % ranks, comm, NULL);
    NCCL(ncclGroupEnd, );
  } else {
    rig_fail("%s is no word of a job", name);
  }
}

static void play(const char *word, int rank, ncclComm_t comm) {
  if (strcmp(word, "(") == 0) {
    NCCL(ncclGroupStart, );
  } else if (strcmp(word, ")") == 0) {
    NCCL(ncclGroupEnd, );
  } else if (strcmp(word, "hang") == 0) {
    rig_hangs = true;
  } else if (strncmp(word, "await:", 6) == 0) {
    while (access(word + 6, F_OK) != 0) usleep(10000);
  } else if (strcmp(word, "exit") == 0) {
    if (pthread_barrier_wait(&node_barrier) != 0) exit(EXIT_SUCCESS);
    pause();
  } else {
    char name[32], *end;
    size_t length = strcspn(word, ":"), bytes = strtoul(word + length + (word[length] == ':'), &end, 10);
    snprintf(name, sizeof name, "%.*s", (int)length, word);
    call(name, bytes, *end == ':' ? (int)strtol(end + 1, NULL, 10) : 0, rank, comm);
  }
}

static void *run_rank(void *device) {
  int rank = node * local_ranks + *(const int *)device;
  ncclComm_t comm;
  rig_set_device(*(const int *)device);
  rig_prints_launches = rank == 0;
  NCCL(ncclCommInitRank, &comm, nodes * local_ranks, shared->id, rank);
  for (char **word = words; *word != NULL; word++) {
    if (rank == 0) printf("rig: word %s\n", *word);
    play(*word, rank, comm);
  }
  if (rig_hangs) {
    NCCL(ncclCommAbort, comm);
  } else {
    NCCL(ncclCommDestroy, comm);
  }
  return NULL;
}

static int run_node(const char *path) {
  char host[32];
  snprintf(host, sizeof host, "node%d", node);
  setenv("NCCL_HOSTID", host, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(MOST_SECONDS);
  library = rig_open(path);
  if (node == 0) {
    NCCL(ncclGetUniqueId, &shared->id);
    shared->has_id = true;
  }
  while (!shared->has_id) usleep(1000);
  pthread_t threads[RIG_DEVICES];
  int devices[RIG_DEVICES];
  pthread_barrier_init(&node_barrier, NULL, (unsigned)local_ranks);
  for (int i = 0; i < local_ranks; i++) {
    devices[i] = i;
    if (pthread_create(&threads[i], NULL, run_rank, &devices[i]) != 0) rig_fail("cannot start a thread");
  }
  for (int i = 0; i < local_ranks; i++) pthread_join(threads[i], NULL);
  return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  if (argc < 4) rig_fail("usage: nccl_job LIBRARY NODES RANKS_PER_NODE WORD...");
  nodes = (int)strtol(argv[2], NULL, 10);
  local_ranks = (int)strtol(argv[3], NULL, 10);
  if (nodes < 1 || local_ranks < 1 || local_ranks > RIG_DEVICES) rig_fail("a node has 1 to %d ranks", RIG_DEVICES);
  words = argv + 4;
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (node = 0; node < nodes; node++) {
    pid_t pid = fork();
    if (pid < 0) rig_fail("cannot start a node");
    if (pid == 0) return run_node(argv[1]);
  }
  for (int how; wait(&how) > 0;) {
    if (WIFSIGNALED(how)) rig_fail("a node died: %s", strsignal(WTERMSIG(how)));
    if (how != 0) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
