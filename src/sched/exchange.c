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

// AlltoAll in which a host's ranks read their blocks from each other's broadcast FIFOs. Its shared memory grows with
// the ranks, where that of pairs grows with their square.
void generate_shared_exchange(const struct request *request, struct program *program) {
  int me = request->rank, ranks = request->shape.ranks;
  struct range host = shape_group_of(&request->shape, LEVEL_HOST, me);
  int end = host.first + host.count;
  const struct peers remote[] = {span_of(end, ranks - end, MEDIUM_PAIR), span_of(0, host.first, MEDIUM_PAIR)};
  struct peers fifo = {.count = 1, .medium = MEDIUM_BCAST, .frame_blocks = host.count, .picked = me - host.first};
  program->footprint =
      (struct footprint){.blocks = ranks, .widest = {1, shape_largest_host(&request->shape)}, .pairs_are_remote = true};
  begin_stage(program, 0, NO_STAGE);
  for (int i = 0; i < 2; i++) {
    struct step send = {.src = BUFFER_INPUT, .to = peer(remote[i].first), .block = remote[i].first};
    send.peer_stride = send.block_stride = 1;
    repeat(program, remote[i].count, send);
  }
  if (host.count > 1)
    emit(program, (struct step){.src = BUFFER_INPUT, .to = OWN_BCAST_FIFO, .block = host.first, .blocks = host.count});
  emit(program, (struct step){.src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .block = me});
  with_each_other(program, span_of(host.first, host.count, MEDIUM_BCAST), me, 1,
                  (struct step){.from = fifo, .dst = BUFFER_OUTPUT, .block = host.first});
  for (int i = 1; i >= 0; i--) {
    int last = remote[i].first + remote[i].count - 1;
    struct step receive = {.from = peer(last), .dst = BUFFER_OUTPUT, .block = last};
    receive.peer_stride = receive.block_stride = -1;
    repeat(program, remote[i].count, receive);
  }
}

// Any collective on one rank.
void generate_copy(const struct request *request, struct program *program) {
  program->footprint = (struct footprint){.blocks = 1};
  begin_stage(program, 0, NO_STAGE);
  emit(program,
       (struct step){
           .src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .finishes = collective_traits[request->collective].reduces});
}
