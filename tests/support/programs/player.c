// One rank of a job that `tutti run` starts. It plays its arguments in order:
//   AllReduce:COUNT, or any other collective's name   a call on floats, with root 0
//   Shift:COUNT                                       a group that sends to the next rank and receives from the last
//   Pair:COUNT                                        a group of an AllReduce and a Broadcast
//   links                                             print what the links have counted since the last time, as JSON
//   sleep:MILLISECONDS, kill, exit, fork              the last two do not destroy the communicator
//   repeat:N                                          play the rest N times
// "2=WORD" is for rank 2 alone, and "2!WORD" for the others. HOSTS has a letter for each rank's pretended host.
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "support/job.h"
#include "transport/link_table.h"

enum { MOST_COUNT = 1 << 22 };

static ncclComm_t comm;
static int rank, ranks;
static float input[MOST_COUNT], output[MOST_COUNT];

static void print_links(void) {
  static uint64_t before[FRAMINGS];
  struct comm *inside;
  CHECK(handle_hold(comm, HOLD_SHARED, &inside) == STATUS_OK);
  const struct link_table *link_table = inside->links;
  printf("{\"event\":\"links\",\"rank\":%d,\"frames\":[", rank);
  for (int framing = 0; framing < FRAMINGS; framing++)
    printf("%s%" PRIu64, framing > 0 ? "," : "", link_table->frames[framing] - before[framing]);
  memcpy(before, link_table->frames, sizeof before);
  printf("],\"opened\":[");
  for (int lane = 0, count = 0; lane < LANES; lane++) {
    for (int medium = 0; medium < MEDIA; medium++) {
      for (int peer = 0; link_table->links[lane][medium] != NULL && peer < ranks; peer++) {
        if (link_table->links[lane][medium][peer] == NULL) continue;
        printf("%s[%d,\"%s\",%d]", count++ > 0 ? "," : "", lane / LANES_PER_CHANNEL,
               medium == MEDIUM_BCAST ? "bcast" : "pair", peer);
      }
    }
  }
  puts("]}");
  fflush(stdout);
  handle_release(comm, HOLD_SHARED);
}

static bool is(const char *word, const char *name) { return name_matches(word, strcspn(word, ":"), name); }

static ncclResult_t call(const char *word, size_t count) {
  CHECK(count * (size_t)ranks <= MOST_COUNT);
  if (is(word, "AllReduce")) return ncclAllReduce(input, output, count, ncclFloat, ncclSum, comm, NULL);
  if (is(word, "Reduce")) return ncclReduce(input, output, count, ncclFloat, ncclMax, 0, comm, NULL);
  if (is(word, "ReduceScatter")) return ncclReduceScatter(input, output, count, ncclFloat, ncclSum, comm, NULL);
  if (is(word, "AllGather")) return ncclAllGather(input, output, count, ncclFloat, comm, NULL);
  if (is(word, "Broadcast")) return ncclBroadcast(input, output, count, ncclFloat, 0, comm, NULL);
  if (is(word, "AlltoAll")) return ncclAlltoAll(input, output, count, ncclFloat, comm, NULL);
  CHECK_OK(ncclGroupStart());
  if (is(word, "Pair")) {
    CHECK_OK(ncclAllReduce(input, output, count, ncclFloat, ncclSum, comm, NULL));
    CHECK_OK(ncclBroadcast(input, output, count, ncclFloat, 0, comm, NULL));
  } else {
    CHECK(is(word, "Shift"));
    CHECK_OK(ncclSend(input, count, ncclFloat, (rank + 1) % ranks, comm, NULL));
    CHECK_OK(ncclRecv(output, count, ncclFloat, (rank + ranks - 1) % ranks, comm, NULL));
  }
  return ncclGroupEnd();
}

static void fork_and_exit(void) {
  pid_t child = fork();
  if (child == 0) exit(0);
  int how;
  CHECK(waitpid(child, &how, 0) == child && how == 0);
}

static bool play_word(const char *word, long number) {
  if (is(word, "links")) {
    print_links();
  } else if (is(word, "sleep")) {
    clock_sleep(number * MILLISECOND_NS);
  } else if (is(word, "kill")) {
    raise(SIGKILL);
  } else if (is(word, "exit")) {
    exit(0);
  } else if (is(word, "fork")) {
    fork_and_exit();
  } else if (call(word, (size_t)number) != ncclSuccess) {
    fprintf(stderr, "%s\n", ncclGetLastError(comm));
    return false;
  }
  return true;
}

// Stops at the first call that fails.
static bool play(char **words) {
  char **loop = words;
  for (long rounds = 1; rounds > 0; rounds--) {
    for (words = loop; *words != NULL; words++) {
      char *word;
      long chosen = strtol(*words, &word, 10);
      if (word != *words && (*word++ == '=') != (chosen == rank)) continue;
      long number = strchr(word, ':') != NULL ? strtol(strchr(word, ':') + 1, NULL, 10) : 0;
      if (is(word, "repeat")) {
        rounds = number;
        loop = words + 1;
      } else if (!play_word(word, number)) {
        return false;
      }
    }
  }
  return true;
}

int main(int argc, char **argv) {
  const char *hosts = getenv("HOSTS"), *own = getenv("RANK");
  CHECK(argc > 1 && own != NULL);
  if (hosts != NULL) setenv("NCCL_HOSTID", (char[]){hosts[strtol(own, NULL, 10)], '\0'}, 1);
  CHECK_OK(tuttiCommInitFromEnv(&comm));
  CHECK_OK(ncclCommUserRank(comm, &rank));
  CHECK_OK(ncclCommCount(comm, &ranks));
  CHECK_OK(play(argv + 1) ? ncclCommDestroy(comm) : ncclCommAbort(comm));
  return 0;
}
