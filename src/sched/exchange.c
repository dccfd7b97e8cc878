// The programs that involve no choice: data goes straight from the rank that has it to the rank that wants it.
#include "sched/builder.h"

void generate_exchange(const struct request *request, struct program *program) {
  int me = request->rank;
  enum collective collective = request->collective;
  struct step send = {.src = BUFFER_INPUT, .to = peer(request->root)};
  struct step receive = {.from = peer(request->root), .dst = BUFFER_OUTPUT};
  bool has_parts = collective_has_parts(collective);
  program->footprint = (struct footprint){.blocks = has_parts ? request->shape.ranks : 1, .widest[MEDIUM_PAIR] = 1};
  begin_stage(program, 0, NO_STAGE);

  if (!has_parts || (collective != COLLECTIVE_ALL_TO_ALL && me != request->root)) {
    send.block = receive.block = has_parts ? me : 0;
    emit(program, collective == COLLECTIVE_SEND || collective == COLLECTIVE_GATHER ? send : receive);
    return;
  }
  struct peers everyone = span_of(0, request->shape.ranks, MEDIUM_PAIR);
  if (collective != COLLECTIVE_GATHER) with_each_other(program, everyone, me, 1, send);
  emit(program, (struct step){.src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .block = me});
  if (collective != COLLECTIVE_SCATTER) with_each_other(program, everyone, me, -1, receive);
}

// Any collective on one rank.
void generate_copy(const struct request *request, struct program *program) {
  program->footprint = (struct footprint){.blocks = 1};
  begin_stage(program, 0, NO_STAGE);
  emit(program,
       (struct step){
           .src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .finishes = collective_traits[request->collective].reduces});
}
