// A job that loses a rank, shrinks, takes in a replacement and finishes with the right answer:
//   build/examples/recover [RANK_TO_LOSE]
// The ranks add up the numbers 1 to STEPS * ITEMS, a step at a time. The parent process plays the cluster's scheduler:
// it tells the survivors who has died, since all must exclude the same ranks, and starts the replacement.
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tutti/nccl.h>
#include <unistd.h>

#include "check.h"

enum { RANKS = 4, STEPS = 10, ITEMS = 1000, FATAL_STEP = 4 };

// One pipe carries unique ids from rank to rank, and the other the scheduler's news.
static int ids[2], news[2];

struct progress {
  int64_t steps, total;
};

static void post(const int *pipe_ends, const void *data, size_t bytes, int copies) {
  while (copies-- > 0) {
    if (write(pipe_ends[1], data, bytes) != (ssize_t)bytes) exit(1);
  }
}

static void take(const int *pipe_ends, void *data, size_t bytes) {
  if (read(pipe_ends[0], data, bytes) != (ssize_t)bytes) exit(1);
}

// A failed call leaves its output undefined, so the sum goes to a buffer of its own.
static ncclResult_t take_step(ncclComm_t comm, struct progress *progress) {
  int rank;
  int64_t share = 0, sum;
  check(ncclCommUserRank(comm, &rank));
  for (int item = rank; item < ITEMS; item += RANKS) share += progress->steps * ITEMS + item + 1;
  ncclResult_t result = ncclAllReduce(&share, &sum, 1, ncclInt64, ncclSum, comm, NULL);
  if (result == ncclSuccess) *progress = (struct progress){progress->steps + 1, progress->total + sum};
  return result;
}

// A step can succeed on some ranks and fail on others. Both numbers only grow, so their maxima belong together.
static void catch_up(ncclComm_t comm, struct progress *progress) {
  check(ncclAllReduce(progress, progress, 2, ncclInt64, ncclMax, comm, NULL));
}

static ncclComm_t recover(ncclComm_t broken) {
  int dead, rank;
  ncclComm_t survivors, whole;
  ncclUniqueId id;
  take(news, &dead, sizeof dead);
  check(ncclCommShrink(broken, &dead, 1, &survivors, NULL, NCCL_SHRINK_ABORT));
  check(ncclCommDestroy(broken));

  check(ncclCommUserRank(survivors, &rank));
  if (rank == 0) {
    check(ncclCommGetUniqueId(survivors, &id));
    post(ids, &id, sizeof id, 1);
  }
  check(ncclCommGrow(survivors, RANKS, rank == 0 ? &id : NULL, -1, &whole, NULL));
  check(ncclCommDestroy(survivors));
  return whole;
}

static int work(int rank, bool is_doomed, bool is_replacement) {
  ncclUniqueId id;
  ncclComm_t comm;
  struct progress progress = {0};
  if (rank == 0) {
    check(ncclGetUniqueId(&id));
    post(ids, &id, sizeof id, RANKS - 1);
  } else {
    take(ids, &id, sizeof id);
  }
  check(is_replacement ? ncclCommGrow(NULL, RANKS, &id, rank, &comm, NULL) : ncclCommInitRank(&comm, RANKS, id, rank));
  if (is_replacement) catch_up(comm, &progress);

  while (progress.steps < STEPS) {
    if (is_doomed && progress.steps == FATAL_STEP) raise(SIGKILL);
    ncclResult_t result = take_step(comm, &progress);
    if (result == ncclRemoteError) {
      printf("%s\n", ncclGetLastError(comm));
      comm = recover(comm);
      catch_up(comm, &progress);
    } else {
      check(result);
    }
  }
  check(ncclCommUserRank(comm, &rank));
  printf("rank %d%s: the total is %lld\n", rank, is_replacement ? ", the replacement" : "", (long long)progress.total);
  check(ncclCommDestroy(comm));
  return progress.total != (int64_t)STEPS * ITEMS * (STEPS * ITEMS + 1) / 2;
}

static pid_t start(int rank, bool is_doomed, bool is_replacement) {
  pid_t pid = fork();
  if (pid < 0) perror("fork");
  if (pid <= 0) exit(pid == 0 ? work(rank, is_doomed, is_replacement) : 1);
  return pid;
}

int main(int argc, char **argv) {
  int doomed = argc > 1 ? argv[1][0] - '0' : 2;
  if (argc > 2 || doomed < 0 || doomed >= RANKS || (argc > 1 && argv[1][1] != '\0')) {
    fprintf(stderr, "Usage: %s [RANK_TO_LOSE], from 0 to %d\n", argv[0], RANKS - 1);
    return 2;
  }
  if (pipe(ids) != 0 || pipe(news) != 0) return 1;
  pid_t pids[RANKS];
  for (int rank = 0; rank < RANKS; rank++) pids[rank] = start(rank, rank == doomed, false);

  int how, losses = 0;
  for (pid_t pid; (pid = wait(&how)) > 0;) {
    int rank = 0;
    while (pids[rank] != pid) rank++;
    pids[rank] = 0;
    if (how == 0) continue;
    if (!WIFSIGNALED(how) || ++losses > 1) break;
    post(news, &rank, sizeof rank, RANKS - 1);
    pids[rank] = start(RANKS - 1, false, true);  // the survivors close ranks, and it comes last
  }
  for (int rank = 0; rank < RANKS; rank++) {
    if (pids[rank] > 0) kill(pids[rank], SIGKILL);
  }
  return how != 0;
}
