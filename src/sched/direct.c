// DIRECT: the ranks of one host read each other's broadcast FIFOs, so the number of hops does not grow with the rank
// count.
#include "sched/builder.h"

// One hop, in which a frame is the whole tile.
void generate_one_shot(const struct request *request, struct program *program) {
  bool is_root = request->rank == request->root;
  // Every rank must read what is on a broadcast FIFO, and Reduce has a single reader.
  enum medium medium = request->collective == COLLECTIVE_REDUCE ? MEDIUM_PAIR : MEDIUM_BCAST;
  struct step reduce = {
      .from = span_of(0, request->shape.ranks, medium), .src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .finishes = true};
  program->footprint = (struct footprint){.blocks = 1};
  program->footprint.widest[medium] = 1;
  begin_stage(program, 0, NO_STAGE);
  switch (request->collective) {
    case COLLECTIVE_BROADCAST:
      emit(program, is_root ? (struct step){.src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .to = OWN_BCAST_FIFO}
                            : (struct step){.from = bcast_fifo_of(request->root), .dst = BUFFER_OUTPUT});
      break;
    case COLLECTIVE_REDUCE:
      emit(program, is_root ? reduce : (struct step){.src = BUFFER_INPUT, .to = peer(request->root)});
      break;
    default: emit(program, (struct step){.src = BUFFER_INPUT, .to = OWN_BCAST_FIFO}); emit(program, reduce);
  }
}

// Each rank owns a block: it reduces that block from every broadcast FIFO, or posts it for all to copy, or both.
void generate_two_shot(const struct request *request, struct program *program) {
  int me = request->rank, ranks = request->shape.ranks;
  bool reduces = collective_traits[request->collective].reduces;
  struct peers bcast_fifos = span_of(0, ranks, MEDIUM_BCAST);
  bool gathers = request->collective != COLLECTIVE_REDUCE_SCATTER;
  program->footprint = (struct footprint){.blocks = ranks, .widest[MEDIUM_BCAST] = reduces ? ranks : 1};
  begin_stage(program, 0, NO_STAGE);
  if (reduces) {
    emit(program,
         (struct step){.src = BUFFER_INPUT, .to = whole_tile(OWN_BCAST_FIFO), .block = me + 1, .blocks = ranks - 1});
  }
  emit(program, (struct step){.from = reduces ? whole_tile(bcast_fifos) : NOBODY,
                              .src = BUFFER_INPUT,
                              .dst = BUFFER_OUTPUT,
                              .to = gathers ? OWN_BCAST_FIFO : NOBODY,
                              .block = me,
                              .finishes = reduces});
  if (gathers)
    with_each_other(program, bcast_fifos, me, 1, (struct step){.from = bcast_fifo_of(0), .dst = BUFFER_OUTPUT});
}
