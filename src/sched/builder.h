// How to write a generator, which appends one rank's steps to a program: set the footprint, begin a stage, and emit
// steps. Threads: any.
#pragma once
#include <assert.h>

#include "sched/program.h"

typedef void generator_fn(const struct request *request, struct program *program);

generator_fn generate_tree, generate_ring, generate_one_shot, generate_two_shot, generate_halving, generate_doubling;
generator_fn generate_chain, generate_leaders, generate_rails, generate_exchange, generate_copy;
generator_fn generate_nested, generate_shared_exchange;

#define NOBODY ((struct peers){0})
#define OWN_BCAST_FIFO ((struct peers){.count = 1, .medium = MEDIUM_BCAST})

static inline struct peers peer(int rank) { return (struct peers){.first = rank, .count = 1}; }

static inline struct peers bcast_fifo_of(int rank) {
  return (struct peers){.first = rank, .count = 1, .medium = MEDIUM_BCAST};
}

static inline struct peers span_of(int first, int count, enum medium medium) {
  return (struct peers){.first = first, .count = count, .gap = 1, .medium = (uint8_t)medium};
}

static inline struct peers whole_tile(struct peers peers) {
  peers.whole_tile = true;
  return peers;
}

// In rank order, so that two ranks which reduce each other's values get the same bits.
static inline struct peers both(int a, int b) {
  return (struct peers){.first = min_int(a, b), .count = 2, .gap = max_int(a, b) - min_int(a, b)};
}

static inline int begin_stage(struct program *program, int lane, int after) {
  assert(program->stage_count < MAX_STAGES);
  program->stages[program->stage_count] =
      (struct stage){.first_step = program->step_count, .after = after, .lane = lane};
  return program->stage_count++;
}

// Appends a step that runs `rounds` times, if at all. Unless it says otherwise, it covers one block and wraps
// around at the ends of the tile.
static inline void repeat(struct program *program, int rounds, struct step step) {
  if (rounds <= 0) return;
  assert(program->step_count < MAX_STEPS);
  step.rounds = rounds;
  step.blocks = max_int(step.blocks, 1);
  if (step.within.count == 0) step.within.count = program->footprint.blocks;
  program->steps[program->step_count++] = step;
  program->stages[program->stage_count - 1].steps++;
}

static inline void emit(struct program *program, struct step step) { repeat(program, 1, step); }

// Runs a step with each of `others` but `me` as its peer, starting next to `me` so that the ranks spread over their
// peers. `direction` is 1 or -1. The step's blocks are those of the first of `others`; the rest follow them.
static inline void with_each_other(struct program *program, struct peers others, int me, int direction,
                                   struct step step) {
  int end = others.first + others.count, first_block = step.block;
  int above = max_int(0, end - 1 - me), below = min_int(me, end) - others.first;
  int starts[2] = {direction > 0 ? me + 1 : others.first + below - 1, direction > 0 ? others.first : end - 1};
  step.blocks = max_int(step.blocks, 1);
  step.peer_stride = direction;
  step.block_stride = direction * step.blocks;
  for (int half = 0; half < 2; half++) {
    step.from.first = step.to.first = starts[half];
    step.block = first_block + (starts[half] - others.first) * step.blocks;
    repeat(program, (half == 0) == (direction > 0) ? above : below, step);
  }
}

// The ranks that run a part of an algorithm, its members. Each owns some blocks.
struct team {
  int size, me;
  const int *starts;  // member i is rank offset + starts[i], or offset + i * gap if this is NULL
  int offset, gap;
  const int *block_starts;  // member i owns the blocks up to block_starts[i + 1]; if NULL, an equal share of `blocks`
  struct range blocks;
  bool is_partial;  // its sums lack the contributions of other teams
};

// The phases of HALVING, for a team of two or more. `source` holds this rank's contribution.
void team_halve(struct program *program, const struct team *team, enum buffer source, enum buffer work,
                enum buffer result, bool then_gather);
void team_send_own(struct program *program, const struct team *team, enum buffer source);
void team_redouble(struct program *program, const struct team *team);
void team_swap_all(struct program *program, const struct team *team, enum buffer source);
