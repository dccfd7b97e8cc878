#include "sched/crossings.h"

static float blocks_crossing(const struct step *step, const struct peers *peers, struct range group) {
  // Rounds with a fixed peer are all alike.
  int rounds = step->peer_stride != 0 ? step->rounds : 1, weight = step->rounds / max_int(rounds, 1);
  float frames = 0;
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < peers->count; i++) {
      int peer = step_peer(step, peers, i, round);
      if (peer < group.first || peer >= group.first + group.count) frames += (float)weight;
    }
  }
  return frames * (float)step->blocks;
}

struct crossings crossings_count(enum schedule schedule, enum collective collective, const struct shape *shape,
                                 struct range group) {
  struct crossings total = {0};
  for (int rank = group.first; rank < group.first + group.count; rank++) {
    struct program program;
    schedule_generate(schedule, &(struct request){collective, *shape, rank, 0}, &program);
    float blocks = (float)program.footprint.blocks;
    for (const struct step *step = program.steps; step < program.steps + program.step_count; step++) {
      total.in += blocks_crossing(step, &step->from, group) / blocks;
      if (step->to.medium == MEDIUM_PAIR) total.out += blocks_crossing(step, &step->to, group) / blocks;
    }
  }
  return total;
}
