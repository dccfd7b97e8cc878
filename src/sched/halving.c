// HALVING: a logarithmic number of rounds, for any rank count.
#include "sched/builder.h"

static int rank_of(const struct team *team, int member) {
  return team->offset + (team->starts != NULL ? team->starts[member] : member * team->gap);
}

static struct peers member_at(const struct team *team, int distance) {
  return peer(rank_of(team, wrap(team->me + distance, team->size)));
}

// Emits a step that covers the blocks of `members` ranks, the first of them `distance` ahead of this one.
static void emit_for(struct program *program, const struct team *team, int distance, int members, struct step step) {
  int first = wrap(team->me + distance, team->size), end = first + members;
  const int *starts = team->block_starts;
  if (starts == NULL) {
    int share = team->blocks.count / team->size;
    step.block = team->blocks.first + first * share;
    step.blocks = members * share;
    step.within = team->blocks;
  } else {
    step.block = starts[first];
    step.blocks = (end <= team->size ? starts[end] : starts[team->size] + starts[end - team->size]) - starts[first];
  }
  emit(program, step);
}

// Whose blocks a member holds after `round` rounds of halving: this many ranks', counting from itself.
static int held_after(int round, const struct team *team) { return ((team->size - 1) >> round) + 1; }

// Each round, a member gives the far half of its blocks to the owner of the first of them. Distances are taken
// around a circle, so no team size needs an extra round.
void team_halve(struct program *program, const struct team *team, enum buffer source, enum buffer work,
                enum buffer result, bool then_gather) {
  int rounds = ceil_log2(team->size);
  for (int round = 0; round < rounds; round++) {
    int kept = held_after(round + 1, team), moved = held_after(round, team) - kept;
    uint8_t src = (uint8_t)(round == 0 ? source : work);
    bool is_last = round == rounds - 1;
    emit_for(program, team, kept, moved, (struct step){.src = src, .to = member_at(team, kept)});
    if (moved < kept && src != work) emit_for(program, team, moved, 1, (struct step){.src = src, .dst = (uint8_t)work});
    emit_for(program, team, 0, moved,
             (struct step){.from = member_at(team, -kept),
                           .src = src,
                           .dst = (uint8_t)(is_last ? result : work),
                           .to = is_last && then_gather ? member_at(team, -1) : NOBODY,
                           .finishes = is_last && !team->is_partial});
  }
}

void team_send_own(struct program *program, const struct team *team, enum buffer source) {
  uint8_t dst = source == BUFFER_OUTPUT ? BUFFER_NONE : BUFFER_OUTPUT;
  emit_for(program, team, 0, 1, (struct step){.src = (uint8_t)source, .dst = dst, .to = member_at(team, -1)});
}

// Halving in reverse. The first send has been made, by team_halve or team_send_own.
void team_redouble(struct program *program, const struct team *team) {
  for (int round = ceil_log2(team->size) - 1; round >= 0; round--) {
    int held = held_after(round + 1, team), moved = held_after(round, team) - held;
    if (held > 1) emit_for(program, team, 0, moved, (struct step){.src = BUFFER_OUTPUT, .to = member_at(team, -held)});
    emit_for(program, team, held, moved, (struct step){.from = member_at(team, held), .dst = BUFFER_OUTPUT});
  }
}

// AllReduce of one block in half the rounds: partners swap everything they have. Ranks beyond the largest power of
// two hand their contribution to one within it, and get the result back.
void team_swap_all(struct program *program, const struct team *team, enum buffer source) {
  int me = team->me, core = 1 << floor_log2(team->size);
  if (me >= core) {
    emit(program, (struct step){.src = (uint8_t)source, .to = member_at(team, -core)});
    emit(program, (struct step){.from = member_at(team, -core), .dst = BUFFER_OUTPUT});
    return;
  }
  bool has_extra = me + core < team->size;
  struct peers extra = has_extra ? member_at(team, core) : NOBODY;
  emit(program, (struct step){.from = extra,
                              .src = (uint8_t)source,
                              .dst = has_extra ? BUFFER_OUTPUT : BUFFER_NONE,
                              .to = peer(rank_of(team, me ^ 1))});
  for (int distance = 1; distance < core; distance *= 2) {
    bool is_last = 2 * distance == core;
    emit(program, (struct step){.from = both(rank_of(team, me), rank_of(team, me ^ distance)),
                                .src = (uint8_t)(distance == 1 && !has_extra ? source : BUFFER_OUTPUT),
                                .dst = BUFFER_OUTPUT,
                                .to = is_last ? extra : peer(rank_of(team, me ^ 2 * distance)),
                                .finishes = is_last});
  }
}

static struct team team_of_all(const struct request *request) {
  return (struct team){request->shape.ranks, request->rank, .gap = 1, .blocks.count = request->shape.ranks};
}

void generate_halving(const struct request *request, struct program *program) {
  struct team everyone = team_of_all(request);
  program->footprint = (struct footprint){.blocks = everyone.size, .widest[MEDIUM_PAIR] = everyone.size / 2};
  begin_stage(program, 0, NO_STAGE);
  if (request->collective == COLLECTIVE_REDUCE_SCATTER) {
    program->footprint.uses_scratch = everyone.size > 2;
    team_halve(program, &everyone, BUFFER_INPUT, BUFFER_SCRATCH, BUFFER_OUTPUT, false);
    return;
  }
  if (request->collective == COLLECTIVE_ALL_REDUCE) {
    team_halve(program, &everyone, BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_OUTPUT, true);
  } else {
    team_send_own(program, &everyone, BUFFER_INPUT);
  }
  team_redouble(program, &everyone);
}

void generate_doubling(const struct request *request, struct program *program) {
  program->footprint = (struct footprint){.blocks = 1, .widest[MEDIUM_PAIR] = 1};
  begin_stage(program, 0, NO_STAGE);
  struct team everyone = team_of_all(request);
  team_swap_all(program, &everyone, BUFFER_INPUT);
}
