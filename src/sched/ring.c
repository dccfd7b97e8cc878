// RING: every rank hears only from the one before it. Each block crosses each link once per phase.
#include "sched/builder.h"

struct neighbours {
  struct peers previous, next;
};

// Block b starts at rank b + 1 and is complete when it reaches rank b, which also gives it to `then_to`.
static void reduce_scatter(const struct request *request, struct neighbours ring, struct peers then_to,
                           struct program *program) {
  int me = request->rank;
  emit(program, (struct step){.src = BUFFER_INPUT, .to = ring.next, .block = me - 1});
  repeat(
      program, request->shape.ranks - 2,
      (struct step){.from = ring.previous, .src = BUFFER_INPUT, .to = ring.next, .block = me - 2, .block_stride = -1});
  emit(program, (struct step){.from = ring.previous,
                              .src = BUFFER_INPUT,
                              .dst = BUFFER_OUTPUT,
                              .to = then_to,
                              .block = me,
                              .finishes = true});
}

// Follows the step in which each rank sent its own block on.
static void pass_around(const struct request *request, struct neighbours ring, struct program *program) {
  int me = request->rank;
  repeat(
      program, request->shape.ranks - 2,
      (struct step){.from = ring.previous, .dst = BUFFER_OUTPUT, .to = ring.next, .block = me - 1, .block_stride = -1});
  emit(program, (struct step){.from = ring.previous, .dst = BUFFER_OUTPUT, .block = me + 1});
}

void generate_ring(const struct request *request, struct program *program) {
  int me = request->rank, ranks = request->shape.ranks;
  struct neighbours ring = {peer(wrap(me - 1, ranks)), peer(wrap(me + 1, ranks))};
  bool is_root = me == request->root;
  program->footprint =
      (struct footprint){.blocks = collective_traits[request->collective].rooted ? 1 : ranks, .widest[MEDIUM_PAIR] = 1};
  begin_stage(program, 0, NO_STAGE);
  switch (request->collective) {
    case COLLECTIVE_BROADCAST:
      emit(program, (struct step){.from = is_root ? NOBODY : ring.previous,
                                  .src = is_root ? BUFFER_INPUT : BUFFER_NONE,
                                  .dst = BUFFER_OUTPUT,
                                  .to = ring.next.first == request->root ? NOBODY : ring.next});
      break;
    case COLLECTIVE_REDUCE:
      emit(program, (struct step){.from = ring.previous.first == request->root ? NOBODY : ring.previous,
                                  .src = BUFFER_INPUT,
                                  .dst = is_root ? BUFFER_OUTPUT : BUFFER_NONE,
                                  .to = is_root ? NOBODY : ring.next,
                                  .finishes = is_root});
      break;
    case COLLECTIVE_REDUCE_SCATTER: reduce_scatter(request, ring, NOBODY, program); break;
    case COLLECTIVE_ALL_GATHER:
      emit(program, (struct step){.src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .to = ring.next, .block = me});
      pass_around(request, ring, program);
      break;
    default: reduce_scatter(request, ring, ring.next, program); pass_around(request, ring, program);
  }
}

// Sums in rank order over any hosts: every block travels from rank 0 to the last rank, which hands out the results.
void generate_chain(const struct request *request, struct program *program) {
  int me = request->rank, last = request->shape.ranks - 1;
  bool scatters = request->collective == COLLECTIVE_REDUCE_SCATTER,
       to_all = request->collective == COLLECTIVE_ALL_REDUCE;
  bool wants_result = to_all || scatters || me == request->root;
  struct peers below = me > 0 ? peer(me - 1) : NOBODY;
  struct step add = {.from = below, .src = BUFFER_INPUT, .block_stride = 1, .finishes = me == last};
  program->footprint = (struct footprint){.blocks = scatters ? last + 1 : 1, .widest[MEDIUM_PAIR] = 1};
  int stage = begin_stage(program, 0, NO_STAGE);
  if (me < last) {
    add.to = peer(me + 1);
    repeat(program, program->footprint.blocks, add);
    if (!wants_result) return;
    begin_stage(program, 0, stage);
    emit(program, (struct step){.from = peer(to_all ? me + 1 : last),
                                .dst = BUFFER_OUTPUT,
                                .to = to_all ? below : NOBODY,
                                .block = scatters ? me : 0});
  } else if (scatters) {
    add.dst = BUFFER_SCRATCH;
    program->footprint.uses_scratch = true;
    repeat(program, last + 1, add);
    with_each_other(program, span_of(0, last + 1, MEDIUM_PAIR), me, 1,
                    (struct step){.src = BUFFER_SCRATCH, .to = peer(0)});
    emit(program, (struct step){.src = BUFFER_SCRATCH, .dst = BUFFER_OUTPUT, .block = me});
  } else {
    add.dst = wants_result ? BUFFER_OUTPUT : BUFFER_NONE;
    add.to = to_all ? below : wants_result ? NOBODY : peer(request->root);
    emit(program, add);
  }
}
