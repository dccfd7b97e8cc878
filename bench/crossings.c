// Counts the data that enters a cache or a NUMA node of a made-up host, under the schedules that the model chooses.
// Nothing is run or timed.
#include <stdio.h>
#include <stdlib.h>

#include "sched/crossings.h"
#include "tune/cost_model.h"

enum { MOST_RANKS = 512, BUFFER_BYTES = 16 << 20 };

static enum schedule cheapest(const struct cost_model *model, enum collective collective) {
  size_t parts = collective_has_parts(collective) ? (size_t)model->topology.shape.ranks : 1;
  enum schedule best = SCHEDULES;
  float least = 0;
  for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
    float cost = cost_model_estimate(model, collective, schedule, PROTOCOL_SIMPLE, BUFFER_BYTES / parts);
    if (cost < 0 || schedule == SCHEDULE_CHAIN || (best != SCHEDULES && cost >= least)) continue;
    best = schedule;
    least = cost;
  }
  return best;
}

static void print_most_entering(enum schedule schedule, enum collective collective, const struct shape *shape) {
  printf("   %-15s", schedule_name(schedule));
  for (enum level level = LEVEL_CACHE; level < LEVEL_HOST; level++) {
    float most = 0;
    for (int rank = 0; rank < shape->ranks; rank += shape_group_of(shape, level, rank).count) {
      float in = crossings_count(schedule, collective, shape, shape_group_of(shape, level, rank)).in;
      most = in > most ? in : most;
    }
    printf(" %6.2f", most);
  }
}

int main(int argc, char **argv) {
  int sizes[] = {2, 4, 8};  // NUMA nodes, caches in each, and ranks at each cache
  for (int i = 1; i < argc && i <= 3; i++) sizes[i - 1] = (int)strtol(argv[i], NULL, 10);
  double product = (double)sizes[0] * sizes[1] * sizes[2];
  if ((argc != 1 && argc != 4) || sizes[0] < 1 || sizes[1] < 1 || product < 2 || product > MOST_RANKS) {
    fprintf(stderr, "usage: crossings [NODES CACHES_PER_NODE RANKS_PER_CACHE], for 2 to %d ranks\n", MOST_RANKS);
    return 2;
  }
  int ranks = (int)product, starts[] = {0, ranks};
  static struct domains domains[MOST_RANKS];
  for (int rank = 0; rank < ranks; rank++)
    domains[rank] = (struct domains){{rank / sizes[2], rank / sizes[2] / sizes[1]}};
  struct shape flat = {ranks, 1, .starts = starts}, nested = {ranks, 1, starts, domains};
  static struct cost_model models[2];
  cost_model_init(&models[0], &(struct topology){flat, .oversubscription = 1});
  cost_model_init(&models[1], &(struct topology){nested, .oversubscription = 1});

  printf("Buffers of 16 MiB that enter the busiest domain, with %d NUMA nodes of %d caches of %d ranks\n\n", sizes[0],
         sizes[1], sizes[2]);
  printf("%-14s   %-15s %6s %6s   %-15s %6s %6s\n", "", "domains unknown", "cache", "node", "domains known", "cache",
         "node");
  for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
    if (collective == TUNED_COLLECTIVES || collective_is_p2p(collective)) continue;
    printf("%-14s", collective_traits[collective].name);
    for (int i = 0; i < 2; i++) print_most_entering(cheapest(&models[i], collective), collective, &nested);
    printf("\n");
  }
  return 0;
}
