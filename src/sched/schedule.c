#include "sched/schedule.h"

#include "sched/builder.h"

#define FOR(collective) (1U << COLLECTIVE_##collective)
#define ROOTED (FOR(BROADCAST) | FOR(REDUCE))
#define SYMMETRIC (FOR(ALL_REDUCE) | FOR(ALL_GATHER) | FOR(REDUCE_SCATTER))
#define UNTUNED (FOR(SEND) | FOR(RECV) | FOR(ALL_TO_ALL) | FOR(GATHER) | FOR(SCATTER))

static const struct {
  const char *name;
  generator_fn *generate;
  enum algorithm algorithm;
  unsigned collectives;
} catalogue[SCHEDULES] = {
    [SCHEDULE_TREE] = {"tree", generate_tree, ALGORITHM_TREE, ROOTED | FOR(ALL_REDUCE)},
    [SCHEDULE_RING] = {"ring", generate_ring, ALGORITHM_RING, ROOTED | SYMMETRIC},
    [SCHEDULE_ONE_SHOT] = {"one-shot", generate_one_shot, ALGORITHM_DIRECT, ROOTED | FOR(ALL_REDUCE)},
    [SCHEDULE_TWO_SHOT] = {"two-shot", generate_two_shot, ALGORITHM_DIRECT, SYMMETRIC},
    [SCHEDULE_DOUBLING] = {"doubling", generate_doubling, ALGORITHM_HALVING, FOR(ALL_REDUCE)},
    [SCHEDULE_HALVING] = {"halving", generate_halving, ALGORITHM_HALVING, SYMMETRIC},
    [SCHEDULE_LEADERS] = {"leaders", generate_leaders, ALGORITHM_HIER, ROOTED | SYMMETRIC},
    [SCHEDULE_RAILS] = {"rails", generate_rails, ALGORITHM_HIER, FOR(ALL_REDUCE)},
    [SCHEDULE_CHAIN] = {"chain", generate_chain, ALGORITHM_RING, FOR(ALL_REDUCE) | FOR(REDUCE_SCATTER) | FOR(REDUCE)},
    [SCHEDULE_EXCHANGE] = {"exchange", generate_exchange, ALGORITHM_P2P, UNTUNED},
    [SCHEDULE_COPY] = {"copy", generate_copy, ALGORITHM_COPY, (ROOTED | SYMMETRIC | UNTUNED) & ~FOR(SEND) & ~FOR(RECV)},
};

const char *schedule_name(enum schedule schedule) { return catalogue[schedule].name; }

enum algorithm schedule_algorithm(enum schedule schedule) { return catalogue[schedule].algorithm; }

bool schedule_serves(enum schedule schedule, enum collective collective, const struct shape *shape) {
  enum algorithm algorithm = catalogue[schedule].algorithm;
  if (algorithm == ALGORITHM_DIRECT && shape->hosts > 1) return false;
  if (algorithm == ALGORITHM_HIER && shape->hosts == 1) return false;
  return (catalogue[schedule].collectives >> collective & 1) && (schedule == SCHEDULE_COPY) == (shape->ranks == 1);
}

bool schedule_is_by_host(enum schedule schedule) {
  return catalogue[schedule].algorithm < TABLE_ROWS && schedule != SCHEDULE_CHAIN;
}

bool schedule_reduces_in_rank_order(enum schedule schedule) {
  return catalogue[schedule].algorithm == ALGORITHM_DIRECT || schedule == SCHEDULE_CHAIN || schedule == SCHEDULE_COPY;
}

bool schedule_keeps_what_it_sends(enum schedule schedule, enum collective collective, bool is_in_place) {
  // In these, a block is overwritten only by its finished value, which comes after every reading of it.
  if (schedule == SCHEDULE_RING || schedule == SCHEDULE_TWO_SHOT || schedule == SCHEDULE_TREE) return true;
  bool swaps = collective == COLLECTIVE_ALL_REDUCE || collective == COLLECTIVE_ALL_TO_ALL;
  if (schedule == SCHEDULE_ONE_SHOT || schedule == SCHEDULE_EXCHANGE) return !(swaps && is_in_place);
  return schedule == SCHEDULE_HALVING && collective != COLLECTIVE_ALL_REDUCE;
}

int schedule_variant(enum schedule schedule) {
  for (enum schedule earlier = 0; earlier < schedule; earlier++) {
    if (catalogue[earlier].algorithm == catalogue[schedule].algorithm) return 1;
  }
  return 0;
}

void schedule_generate(enum schedule schedule, const struct request *request, struct program *out) {
  out->stage_count = out->step_count = 0;
  catalogue[schedule].generate(request, out);
}
