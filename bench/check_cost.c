// What the checks add to an 8-byte AllReduce: the library beside a build of it without them (see unchecked.h), taking
// turns in one process. The library is also compared with itself, which shows the noise.
// Usage: check_cost LIBRARY UNCHECKED_LIBRARY
#include "timing.h"

enum { ROUNDS = 601, CALLS = 5000 };

int main(int argc, char **argv) {
  require(argc == 3, "usage: check_cost LIBRARY UNCHECKED_LIBRARY");
  struct library checked = load(argv[1]), unchecked = load(argv[2]);
  for (int ranks = 1; ranks <= 2; ranks++) {
    double whole[ROUNDS], added[ROUNDS], noise[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
      double ns[3];
      for (int turn = round; turn < round + 3; turn++)
        ns[turn % 3] = time_call_ns(turn % 3 == 1 ? &unchecked : &checked, ranks, CALLS);
      whole[round] = ns[0];
      added[round] = ns[0] - ns[1];
      noise[round] = ns[0] - ns[2];
    }
    printf("%d rank%s, medians of %d rounds\n", ranks, ranks > 1 ? "s" : "", ROUNDS);
    print_median("a call", whole, ROUNDS);
    print_median("of which the checks", added, ROUNDS);
    print_median("the library less itself", noise, ROUNDS);
  }
  return 0;
}
