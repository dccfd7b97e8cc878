// Compares the speed of two builds of the library in one process, on two ranks. They are timed alternately and each
// ratio is taken within a round, since a machine's speed drifts. The first is also timed twice, which shows the noise.
// Usage: against LIBRARY OTHER_LIBRARY [ROUNDS]
#include "base/arithmetic.h"
#include "timing.h"

enum { KIB = 1 << 10, MIB = 1 << 20, FEWEST_ROUNDS = 7, MOST_ROUNDS = 1000 };
enum { THIS, OTHER, THIS_AGAIN, TIMINGS };

static const struct {
  enum call_kind kind;
  size_t bytes;
} rows[] = {{BLOCKING_ALL_REDUCE, 8},        {BLOCKING_ALL_REDUCE, 128},       {BLOCKING_ALL_REDUCE, 2 << 10},
            {BLOCKING_ALL_REDUCE, 32 << 10}, {BLOCKING_ALL_REDUCE, 256 << 10}, {BLOCKING_ALL_REDUCE, 2 << 20},
            {BLOCKING_ALL_REDUCE, 16 << 20}, {GROUPED_SEND_RECV, 8},           {GROUPED_SEND_RECV, 1 << 20},
            {ALL_REDUCE_ON_STREAM, 8},       {ALL_REDUCE_ON_STREAM, 1 << 20}};

static void compare(const struct library libraries[2], enum call_kind kind, size_t bytes, int rounds) {
  static const char *const names[] = {"AllReduce", "Send and Recv in a group", "AllReduce on a host stream"};
  // Enough calls for a few milliseconds, at any size.
  int calls = (int)min_size(kind == ALL_REDUCE_ON_STREAM ? 300 : 5000, 4 + (size_t)32 * MIB / bytes);
  struct workload workload = {kind, bytes, .ranks = 2, .calls = calls, .warm_up_calls = 2 + calls / 10};
  double ns[TIMINGS][MOST_ROUNDS], ratios[MOST_ROUNDS], noise[MOST_ROUNDS];
  for (int round = 0; round < rounds; round++) {
    // Six rounds have the three timings in every order.
    for (int i = 0; i < TIMINGS; i++) {
      int timing = (round + i * (1 + round % 2)) % TIMINGS;
      ns[timing][round] = time_call_ns(&libraries[timing == OTHER], &workload);
    }
    ratios[round] = ns[THIS][round] / ns[OTHER][round];
    noise[round] = ns[THIS][round] / ns[THIS_AGAIN][round];
  }
  struct median ratio = median_of(ratios, rounds);
  size_t unit = bytes >= MIB ? MIB : bytes >= KIB ? KIB : 1;
  printf("%-26s %4zu %-3s %10.3f %10.3f   %5.2f (%.2f to %.2f) %11.2f\n", names[kind], bytes / unit,
         unit == MIB   ? "MiB"
         : unit == KIB ? "KiB"
                       : "B",
         median_of(ns[THIS], rounds).value / 1000, median_of(ns[OTHER], rounds).value / 1000, ratio.value, ratio.low,
         ratio.high, median_of(noise, rounds).value);
  fflush(stdout);
}

int main(int argc, char **argv) {
  char *end = "";
  long rounds = argc == 4 ? strtol(argv[3], &end, 10) : 61;
  require((argc == 3 || argc == 4) && *end == '\0' && rounds >= FEWEST_ROUNDS && rounds <= MOST_ROUNDS,
          "usage: against LIBRARY OTHER_LIBRARY [ROUNDS], with 7 to 1000 rounds");
  struct library libraries[2] = {load(argv[1]), load(argv[2])};
  printf("this:  %s\nother: %s\n", argv[1], argv[2]);
  printf("Medians of %ld rounds on 2 ranks, with the ratio's 95%% interval. Above 1, this build is slower.\n\n",
         rounds);
  printf("%-26s %8s %10s %10s   %-20s %11s\n", "call", "size", "this, us", "other, us", "this / other", "this / this");
  for (size_t i = 0; i < COUNT_OF(rows); i++) compare(libraries, rows[i].kind, rows[i].bytes, (int)rounds);
  return 0;
}
