// What tracing adds to an 8-byte AllReduce when it is on, and what its hooks add when it is off. The latter needs a
// build of the library without them (see unobserved.h). Bursts fit the trace's ring. Steady runs do not, so the ranks
// also pay for any processor time that the writers take from them, or else lose records, which are counted here.
// Traced turns use a copy of the library, or they would teach the branch predictor what an untraced job never does.
// Usage: trace_cost LIBRARY UNOBSERVED_LIBRARY COPY_OF_LIBRARY, in a folder where it may write
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "timing.h"

enum { MOST_ROUNDS = 301 };
enum turn { OFF, OFF_AGAIN, NO_HOOKS, TRACE, PLUGIN, TURNS };

#define FOLDER "tutti-traces"  // where the plugin writes by default

// Retiming.how many calls the traces lack.
static long remove_traces(int ranks) {
  glob_t found;
  require(glob(FOLDER "/*.json", 0, NULL, &found) == 0 && found.gl_pathc == (size_t)ranks,
          "expected a trace of each rank");
  long dropped = 0;
  for (int i = 0; i < ranks; i++) {
    char tail[1024] = "";
    FILE *file = fopen(found.gl_pathv[i], "r");
    require(file != NULL && fseek(file, 1 - (long)sizeof tail, SEEK_END) == 0 && fread(tail, 1, sizeof tail - 1, file),
            "cannot read a trace");
    const char *count = strstr(tail, "\"dropped\":");
    require(count != NULL, "a trace has no end");
    dropped += strtol(strchr(count, ':') + 1, NULL, 10);
    fclose(file);
    unlink(found.gl_pathv[i]);
  }
  globfree(&found);
  return dropped;
}

static void compare(const struct library libraries[3], int ranks, int calls, int rounds) {
  static const char *const names[TURNS] = {"a call, untraced", "the same less itself", "the hooks, when off",
                                           "TUTTI_TRACE", "the profiler plugin"};
  double ns[TURNS][MOST_ROUNDS], dropped[TURNS] = {0};
  for (int round = 0; round < rounds; round++) {
    // A turn feels the one before it. With a prime number of turns, these strides put each after every other.
    for (int i = 0; i < TURNS; i++) {
      int turn = (round + i * (1 + round % (TURNS - 1))) % TURNS;
      if (turn == PLUGIN && ranks == 1) continue;  // such calls have no events
      setenv("TUTTI_TRACE", turn == TRACE ? FOLDER : "", 1);
      setenv("NCCL_PROFILER_PLUGIN", turn == PLUGIN ? "tutti" : "none", 1);
      ns[turn][round] = time_call_ns(&libraries[turn >= TRACE ? 2 : turn == NO_HOOKS], ranks, calls);
      if (turn >= TRACE) dropped[turn] += (double)remove_traces(ranks);
    }
  }
  printf("%d rank%s, %d calls in a row, medians of %d rounds\n", ranks, ranks > 1 ? "s" : "", calls, rounds);
  for (int turn = OFF + 1; turn < TURNS; turn++) {
    for (int round = 0; round < rounds; round++)
      ns[turn][round] = (ns[turn][round] - ns[OFF][round]) * (turn >= TRACE ? 1 : -1);
  }
  for (int turn = OFF; turn < (ranks > 1 ? TURNS : PLUGIN); turn++) {
    print_median(names[turn], ns[turn], rounds);
    if (dropped[turn] > 0)
      printf("    with %.1f%% dropped\n", 100 * dropped[turn] / rounds / ranks / (calls + WARM_UP));
  }
}

int main(int argc, char **argv) {
  require(argc == 4, "usage: trace_cost LIBRARY UNOBSERVED_LIBRARY COPY_OF_LIBRARY");
  struct library libraries[3] = {load(argv[1]), load(argv[2]), load(argv[3])};
  for (int ranks = 1; ranks <= 2; ranks++) {
    compare(libraries, ranks, 3000, MOST_ROUNDS);
    compare(libraries, ranks, 200000, 21);
  }
  return 0;
}
