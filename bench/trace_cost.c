// What tracing adds to an 8-byte AllReduce. Bursts fit the trace's ring. Steady runs do not, so the ranks also pay for
// any processor time that the writers take from them. Lost records are counted.
// Traced calls use a copy of the library, or they would teach the branch predictor what an untraced job never does.
// Usage: trace_cost LIBRARY COPY_OF_LIBRARY, in a folder where it may write
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "timing.h"

enum { MOST_ROUNDS = 301, WARM_UP_CALLS = 500 };
enum setting { OFF, OFF_AGAIN, TRACE, PLUGIN, SETTINGS };

#define FOLDER "tutti-traces"  // where the plugin writes by default

// Returns how many calls the traces lack.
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

static void compare(const struct library libraries[2], int ranks, int calls, int rounds) {
  static const char *const names[SETTINGS] = {"a call, untraced", "the same less itself", "TUTTI_TRACE",
                                              "the profiler plugin"};
  // A timing feels the one before it. These orders put each setting after every other.
  static const int orders[SETTINGS][SETTINGS] = {{0, 1, 3, 2}, {1, 2, 0, 3}, {2, 3, 1, 0}, {3, 0, 2, 1}};
  struct workload workload = {BLOCKING_ALL_REDUCE, 8, ranks, calls, WARM_UP_CALLS};
  int settings = ranks > 1 ? SETTINGS : PLUGIN;  // the calls of one rank have no events for the plugin
  double ns[SETTINGS][MOST_ROUNDS] = {0}, dropped[SETTINGS] = {0};
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < SETTINGS; i++) {
      int setting = orders[round % SETTINGS][i];
      if (setting >= settings) continue;
      setenv("TUTTI_TRACE", setting == TRACE ? FOLDER : "", 1);
      setenv("NCCL_PROFILER_PLUGIN", setting == PLUGIN ? "tutti" : "none", 1);
      ns[setting][round] = time_call_ns(&libraries[setting >= TRACE], &workload);
      if (setting >= TRACE) dropped[setting] += (double)remove_traces(ranks);
    }
    for (int setting = OFF + 1; setting < settings; setting++) ns[setting][round] -= ns[OFF][round];
  }
  printf("%d rank%s, %d calls in a row, medians of %d rounds\n", ranks, ranks > 1 ? "s" : "", calls, rounds);
  for (int setting = OFF; setting < settings; setting++) {
    struct median median = median_of(ns[setting], rounds);
    printf("  %-28s %6.1f ns (%.1f to %.1f)\n", names[setting], median.value, median.low, median.high);
    if (dropped[setting] > 0)
      printf("    with %.1f%% dropped\n", 100 * dropped[setting] / rounds / ranks / (calls + WARM_UP_CALLS));
  }
}

int main(int argc, char **argv) {
  require(argc == 3, "usage: trace_cost LIBRARY COPY_OF_LIBRARY");
  struct library libraries[2] = {load(argv[1]), load(argv[2])};
  for (int ranks = 1; ranks <= 2; ranks++) {
    compare(libraries, ranks, 3000, MOST_ROUNDS);
    compare(libraries, ranks, 200000, 21);
  }
  return 0;
}
