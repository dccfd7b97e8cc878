// HIER: the ranks of a host or a domain combine their data before it leaves them.
#include "sched/builder.h"

struct place {
  int me, host;
  struct peers locals;  // every rank of this host
};

static struct place place_of(const struct request *request) {
  int host = shape_host_of(&request->shape, request->rank);
  return (struct place){request->rank, host,
                        span_of(request->shape.starts[host], shape_host_size(&request->shape, host), MEDIUM_PAIR)};
}

// The leaders form a binary heap that starts at the root's host, which the root itself leads.
static int leader_at(const struct request *request, int index) {
  const struct shape *shape = &request->shape;
  return index == 0 ? request->root : shape->starts[wrap(shape_host_of(shape, request->root) + index, shape->hosts)];
}

static void broadcast_or_reduce(const struct request *request, struct place place, struct program *program) {
  int hosts = request->shape.hosts, index = wrap(place.host - shape_host_of(&request->shape, request->root), hosts);
  int leader = leader_at(request, index), child = 2 * index + 1;
  bool is_root = place.me == request->root, reduces = request->collective == COLLECTIVE_REDUCE;
  if (place.me != leader) {
    emit(program, reduces ? (struct step){.src = BUFFER_INPUT, .to = peer(leader)}
                          : (struct step){.from = bcast_fifo_of(leader), .dst = BUFFER_OUTPUT});
    return;
  }
  struct peers parent = is_root ? NOBODY : peer(leader_at(request, (index - 1) / 2));
  struct peers children = child + 1 < hosts ? both(leader_at(request, child), leader_at(request, child + 1))
                          : child < hosts   ? peer(leader_at(request, child))
                                            : NOBODY;
  if (reduces) {
    emit(program, (struct step){.from = place.locals, .src = BUFFER_INPUT, .dst = BUFFER_SCRATCH});
    emit(program, (struct step){.from = children,
                                .src = BUFFER_SCRATCH,
                                .dst = is_root ? BUFFER_OUTPUT : BUFFER_NONE,
                                .to = parent,
                                .finishes = is_root});
    return;
  }
  emit(program, (struct step){
                    .from = parent, .src = is_root ? BUFFER_INPUT : BUFFER_NONE, .dst = BUFFER_OUTPUT, .to = children});
  if (place.locals.count > 1) emit(program, (struct step){.src = BUFFER_OUTPUT, .to = OWN_BCAST_FIFO});
}

static void follow(const struct request *request, struct place place, struct program *program) {
  int leader = place.locals.first, blocks = program->footprint.blocks;
  struct step give = {.src = BUFFER_INPUT, .to = peer(leader), .blocks = blocks};
  struct step take = {.from = bcast_fifo_of(leader), .dst = BUFFER_OUTPUT, .blocks = blocks};
  if (request->collective == COLLECTIVE_ALL_GATHER) {
    give = (struct step){.src = BUFFER_INPUT, .to = peer(leader), .block = place.me};
  } else if (request->collective == COLLECTIVE_REDUCE_SCATTER) {
    take = (struct step){.from = peer(leader), .dst = BUFFER_OUTPUT, .block = place.me};
  }
  emit(program, give);
  emit(program, take);
}

static void lead(const struct request *request, struct place place, struct program *program) {
  const struct shape *shape = &request->shape;
  struct team leaders = {shape->hosts, place.host, .starts = shape->starts, .block_starts = shape->starts};
  int me = place.me, blocks = program->footprint.blocks;
  if (request->collective == COLLECTIVE_REDUCE_SCATTER) {
    emit(program, (struct step){.from = place.locals, .src = BUFFER_INPUT, .dst = BUFFER_SCRATCH, .blocks = blocks});
    team_halve(program, &leaders, BUFFER_SCRATCH, BUFFER_SCRATCH, BUFFER_SCRATCH, false);
    with_each_other(program, place.locals, me, 1, (struct step){.src = BUFFER_SCRATCH, .to = peer(me), .block = me});
    emit(program, (struct step){.src = BUFFER_SCRATCH, .dst = BUFFER_OUTPUT, .block = me});
    return;
  }
  if (request->collective == COLLECTIVE_ALL_GATHER) {
    emit(program, (struct step){.src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .block = me});
    with_each_other(program, place.locals, me, 1, (struct step){.from = peer(me), .dst = BUFFER_OUTPUT, .block = me});
    team_send_own(program, &leaders, BUFFER_OUTPUT);
    team_redouble(program, &leaders);
  } else {
    emit(program, (struct step){.from = place.locals, .src = BUFFER_INPUT, .dst = BUFFER_OUTPUT});
    team_swap_all(program, &leaders, BUFFER_OUTPUT);
  }
  if (place.locals.count > 1)
    emit(program, (struct step){.src = BUFFER_OUTPUT, .to = OWN_BCAST_FIFO, .blocks = blocks});
}

// One rank of each host speaks for it. Hosts may differ in size.
void generate_leaders(const struct request *request, struct program *program) {
  struct place place = place_of(request);
  enum collective collective = request->collective;
  int blocks = collective_has_parts(collective) ? request->shape.ranks : 1;
  program->footprint = (struct footprint){
      .blocks = blocks,
      .widest = {blocks, collective == COLLECTIVE_REDUCE || collective == COLLECTIVE_REDUCE_SCATTER ? 0 : blocks},
      .uses_scratch = collective == COLLECTIVE_REDUCE || collective == COLLECTIVE_REDUCE_SCATTER,
      .pairs_are_remote = collective == COLLECTIVE_BROADCAST};
  begin_stage(program, 0, NO_STAGE);
  if (collective_traits[collective].rooted) {
    broadcast_or_reduce(request, place, program);
  } else if (place.me == place.locals.first) {
    lead(request, place, program);
  } else {
    follow(request, place, program);
  }
}

// AllReduce for large messages. A rail joins the ranks with one local index, and reduces a slice of the tile across
// hosts. There are as many rails as the smallest host has ranks. The three stages overlap shared memory with TCP.
void generate_rails(const struct request *request, struct program *program) {
  struct place place = place_of(request);
  int hosts = request->shape.hosts, rails = shape_smallest_host(&request->shape), blocks = rails * hosts;
  int rail = place.me - place.locals.first, slice = rail * hosts;
  struct peers bcast_fifos = whole_tile(span_of(place.locals.first, place.locals.count, MEDIUM_BCAST));
  program->footprint = (struct footprint){.blocks = blocks, .widest = {hosts / 2, blocks}, .pairs_are_remote = true};

  int stage = begin_stage(program, 0, NO_STAGE);
  if (place.locals.count > 1) {
    emit(program, (struct step){.src = BUFFER_INPUT, .to = whole_tile(OWN_BCAST_FIFO), .blocks = blocks});
  }
  if (rail < rails) {
    emit(program, (struct step){
                      .from = bcast_fifos, .src = BUFFER_INPUT, .dst = BUFFER_OUTPUT, .block = slice, .blocks = hosts});
    stage = begin_stage(program, 0, stage);
    struct team team = {hosts, place.host, .starts = request->shape.starts, .offset = rail, .blocks = {slice, hosts}};
    team_halve(program, &team, BUFFER_OUTPUT, BUFFER_OUTPUT, BUFFER_OUTPUT, true);
    team_redouble(program, &team);
  } else {
    emit(program,
         (struct step){.from = bcast_fifos, .src = BUFFER_INPUT});  // unread frames would block the broadcast FIFOs
  }
  if (place.locals.count == 1) return;

  begin_stage(program, 1, stage);
  if (rail < rails) {
    emit(program, (struct step){.src = BUFFER_OUTPUT, .to = OWN_BCAST_FIFO, .block = slice, .blocks = hosts});
  }
  with_each_other(program, span_of(place.locals.first, rails, MEDIUM_BCAST), place.me, 1,
                  (struct step){.from = bcast_fifo_of(0), .dst = BUFFER_OUTPUT, .blocks = hosts});
}

// Halving within each cache, then between the caches of a NUMA node, between those of a host, and between hosts; and
// doubling on the way back. Each rank works with its counterparts, so a byte enters a group at most once in each phase.
void generate_nested(const struct request *request, struct program *program) {
  struct footprint *footprint = &program->footprint;
  bool scatters = request->collective == COLLECTIVE_REDUCE_SCATTER;
  bool reduces = collective_traits[request->collective].reduces;
  *footprint = (struct footprint){.blocks = request->shape.ranks, .uses_scratch = scatters};
  int count = shape_nest_teams(&request->shape, footprint->team_sizes), last = count - 1;
  struct team teams[LEVELS + 1];
  struct range blocks = {0, footprint->blocks};
  for (int i = 0, gap = 1; i < count; gap *= teams[i++].size) {
    int size = footprint->team_sizes[i], me = request->rank / gap % size, share = blocks.count / size;
    teams[i] = (struct team){
        size, me, .offset = request->rank - me * gap, .gap = gap, .blocks = blocks, .is_partial = i < last};
    blocks = (struct range){blocks.first + me * share, share};
    footprint->widest[MEDIUM_PAIR] = max_int(footprint->widest[MEDIUM_PAIR], size / 2 * share);
  }
  begin_stage(program, 0, NO_STAGE);
  enum buffer work = scatters ? BUFFER_SCRATCH : BUFFER_OUTPUT;
  for (int i = 0; i < count && reduces; i++) {
    team_halve(program, &teams[i], i == 0 ? BUFFER_INPUT : work, work, i == last ? BUFFER_OUTPUT : work,
               i == last && !scatters);
  }
  for (int i = last; i >= 0 && !scatters; i--) {
    if (i < last || !reduces) team_send_own(program, &teams[i], i == last ? BUFFER_INPUT : BUFFER_OUTPUT);
    team_redouble(program, &teams[i]);
  }
}
