#include "sched/verify.h"

#include <stdlib.h>

#include "sched/verify_fifos.h"

struct block_state {
  struct value value;
  uint8_t read_by, written_by;  // sets of stages
  int writes;
  uint32_t *read_at[2];  // owned, or NULL; clocks that cover the peers' reads of it, as the input and as the output
};

// A block of the sender's buffers that a frame stands for.
struct sent_block {
  struct block_state *state;
  int block, writes;
  bool is_output;
};

struct rank_progress {
  struct block_state *states[BUFFERS];  // owned. The input shares the output's, as it does in place
  struct {
    int step, round;
  } cursors[MAX_STAGES];
  int host;
  struct schedule_needs needs;
};

struct verifier {
  enum collective collective;
  const struct shape *shape;
  int root, blocks;
  const struct program *programs;
  struct rank_progress *ranks;
  struct verify_fifos fifos;
  struct value everyone;  // reduced in rank order
  bool is_out_of_order;

  // Vector clocks: for each stage of each rank, how many steps of every other it is known to follow.
  size_t clock_size;        // 0 if they are not kept
  uint32_t *clocks;         // owned
  bool overwrites_sent[2];  // blocks of the input, and of the output
};

// One round of one step.
struct action {
  struct verifier *verifier;
  int rank;
  int stage_index, round;
  const struct stage *stage;
  const struct step *step;
};

static enum status reject(const struct action *action, const char *cause) {
  return FAIL(STATUS_INTERNAL, "rank %d, step %d, round %d: %s", action->rank,
              (int)(action->step - action->verifier->programs[action->rank].steps), action->round, cause);
}

static int block_at(const struct action *action, int index) { return step_block(action->step, action->round, index); }

static int owner_of(const struct verifier *verifier, int block) {
  return footprint_owner(&verifier->programs->footprint, block);
}

static bool holds_block(const struct verifier *verifier, enum extent extent, int rank, int block) {
  return extent_is_used(extent, rank == verifier->root) &&
         (extent_is_all(extent) || !collective_has_parts(verifier->collective) || owner_of(verifier, block) == rank);
}

static uint32_t *clock_of(const struct verifier *verifier, int rank, int stage) {
  return verifier->clocks + (size_t)(rank * MAX_STAGES + stage) * verifier->clock_size;
}

static void cover_clock(const struct verifier *verifier, uint32_t *clock, const uint32_t *other) {
  for (size_t i = 0; i < verifier->clock_size; i++) clock[i] = clock[i] > other[i] ? clock[i] : other[i];
}

// Makes *clock, which may be NULL, cover `other` too.
static enum status merge_clock(const struct verifier *verifier, uint32_t **clock, const uint32_t *other) {
  if (*clock == NULL && (*clock = calloc(verifier->clock_size + 1, sizeof **clock)) == NULL)
    return FAIL_NO_MEMORY("the verifier's clocks");
  cover_clock(verifier, *clock, other);
  return STATUS_OK;
}

static void check_overwrite(const struct action *action, const struct block_state *state) {
  const uint32_t *now = clock_of(action->verifier, action->rank, action->stage_index);
  for (int is_output = 0; is_output < 2; is_output++) {
    const uint32_t *read_at = state->read_at[is_output];
    for (size_t i = 0; read_at != NULL && i < action->verifier->clock_size; i++)
      action->verifier->overwrites_sent[is_output] |= read_at[i] > now[i];
  }
}

// A zero-copy send is read from the source if the step only passes that on, and otherwise from the destination.
static enum status expose(const struct action *action, struct symbolic_frame *frame) {
  struct verifier *verifier = action->verifier;
  const struct step *step = action->step;
  if (verifier->clock_size == 0) return STATUS_OK;
  TRY(merge_clock(verifier, &frame->clock, clock_of(verifier, action->rank, action->stage_index)));
  if ((frame->sent = calloc(2 * (size_t)step->blocks, sizeof *frame->sent)) == NULL)
    return FAIL_NO_MEMORY("the verifier's frames");
  for (int i = 0; i < 2 * step->blocks; i++) {
    enum buffer buffer = i % 2 ? step->dst : step->from.count == 0 ? step->src : BUFFER_NONE;
    if (buffer != BUFFER_INPUT && buffer != BUFFER_OUTPUT) continue;
    struct block_state *state = &verifier->ranks[action->rank].states[BUFFER_OUTPUT][block_at(action, i / 2)];
    frame->sent[frame->sent_count++] =
        (struct sent_block){state, block_at(action, i / 2), state->writes, buffer == BUFFER_OUTPUT};
  }
  return STATUS_OK;
}

static enum status note_reading(const struct action *action, const struct symbolic_frame *frame) {
  uint32_t *now = clock_of(action->verifier, action->rank, action->stage_index);
  cover_clock(action->verifier, now, frame->clock);
  for (const struct sent_block *sent = frame->sent; sent != NULL && sent < frame->sent + frame->sent_count; sent++) {
    int place = wrap(sent->block - block_at(action, 0), action->step->within.count);
    if (action->step->from.whole_tile && place >= action->step->blocks) continue;
    action->verifier->overwrites_sent[sent->is_output] |= sent->state->writes != sent->writes;
    TRY(merge_clock(action->verifier, &sent->state->read_at[sent->is_output], now));
  }
  return STATUS_OK;
}

static uint8_t stage_bit(int stage) { return (uint8_t)(1U << (unsigned)stage % MAX_STAGES); }

// The stage itself, and those that have finished a tile before it starts.
static unsigned stages_up_to(const struct program *program, int stage) {
  unsigned stages = 0;
  for (; stage != NO_STAGE; stage = program->stages[stage].after) stages |= stage_bit(stage);
  return stages;
}

static enum status touch(const struct action *action, enum buffer buffer, int block, bool writes,
                         struct block_state **out) {
  struct verifier *verifier = action->verifier;
  const struct program *program = &verifier->programs[action->rank];
  const struct collective_traits *traits = &collective_traits[verifier->collective];
  if (buffer == BUFFER_SCRATCH) {
    if (!program->footprint.uses_scratch || program->stage_count > 1) return reject(action, "has no scratch buffer");
  } else if (!holds_block(verifier, buffer == BUFFER_INPUT ? traits->input : traits->output, action->rank, block)) {
    return reject(action, "goes outside the caller's buffers");
  }
  if (writes && buffer == BUFFER_INPUT) return reject(action, "writes to the input");

  struct block_state **states = &verifier->ranks[action->rank].states[buffer == BUFFER_INPUT ? BUFFER_OUTPUT : buffer];
  if (*states == NULL) *states = calloc((size_t)verifier->blocks, sizeof **states);
  if (*states == NULL) return FAIL_NO_MEMORY("the verifier's buffers");
  struct block_state *state = *out = &(*states)[block];
  if ((state->written_by | (writes ? state->read_by : 0U)) & ~stages_up_to(program, action->stage_index)) {
    return reject(action, "races with another stage");
  }
  if (writes) state->written_by |= stage_bit(action->stage_index);
  if (!writes) state->read_by |= stage_bit(action->stage_index);
  return STATUS_OK;
}

static enum status read_source(const struct action *action, int block, struct value *out) {
  struct block_state *state = NULL;
  TRY(touch(action, action->step->src, block, false, &state));
  if (action->step->src != BUFFER_INPUT) {
    *out = state->value;
    return STATUS_OK;
  }
  *out = value_of_input(action->verifier->shape->ranks, action->rank, block);
  return state->written_by == 0 ? STATUS_OK : reject(action, "reads input that it has overwritten when in place");
}

// One end of a link.
struct end {
  struct fifo *fifo;
  struct fifo_reader *reader;
};

static enum status open_end(const struct action *action, const struct peers *peers, int index, struct end *out) {
  struct verifier *verifier = action->verifier;
  bool sends = peers == &action->step->to, is_bcast_fifo = peers->medium == MEDIUM_BCAST;
  int me = action->rank, other = is_bcast_fifo && sends ? me : step_peer(action->step, peers, index, action->round);
  if (other < 0 || other >= verifier->shape->ranks || (other == me && !is_bcast_fifo))
    return reject(action, "has no such peer");
  int host = verifier->ranks[me].host;
  bool is_local = verifier->ranks[other].host == host;
  if (is_bcast_fifo ? !is_local : is_local && verifier->programs[me].footprint.pairs_are_remote) {
    return reject(action, "uses a link of the wrong kind");
  }
  const struct footprint *footprint = &verifier->programs[me].footprint;
  if (step_frame_blocks(action->step, peers, footprint->blocks) > footprint->widest[peers->medium]) {
    return reject(action, "has a frame wider than the footprint says");
  }
  out->fifo = verify_fifos_open(&verifier->fifos, action->stage->lane, sends ? me : other,
                                is_bcast_fifo ? TO_THE_HOST
                                : sends       ? other
                                              : me,
                                is_bcast_fifo ? shape_host_size(verifier->shape, host) : 1);
  if (out->fifo == NULL) return FAIL_NO_MEMORY("the verifier's links");
  out->reader = &out->fifo->readers[is_bcast_fifo ? me - verifier->shape->starts[host] : 0];
  int *stage = sends ? &out->fifo->stage : &out->reader->stage;
  if (*stage != 0 && *stage != action->stage_index + 1) return reject(action, "shares a link with another stage");
  *stage = action->stage_index + 1;
  return STATUS_OK;
}

static bool is_self(const struct action *action, int index) {
  return step_peer(action->step, &action->step->from, index, action->round) == action->rank;
}

static enum status can_run(const struct action *action, bool *out) {
  const struct step *step = action->step;
  struct end end = {0};
  *out = false;
  if (step->to.count > MAX_TARGETS) return reject(action, "sends to too many peers");
  for (int i = 0; i < step->from.count; i++) {
    if (is_self(action, i)) continue;
    TRY(open_end(action, &step->from, i, &end));
    if (end.reader->taken == end.fifo->sent) return STATUS_OK;
  }
  for (int i = 0; i < step->to.count; i++) {
    TRY(open_end(action, &step->to, i, &end));
    if (end.fifo->frames[end.fifo->sent % LINK_FRAMES].unread > 0) return STATUS_OK;
  }
  *out = true;
  return STATUS_OK;
}

static enum status add(const struct action *action, struct value *total, const struct value *next) {
  if (!next->is_set) return reject(action, "reads a block that holds nothing");
  const char *cause = NULL;
  if (total->is_set) {
    cause = value_combine(action->verifier->shape->ranks, total, next);
  } else {
    *total = *next;
  }
  return cause == NULL ? STATUS_OK : reject(action, cause);
}

static enum status add_source(const struct action *action, struct value *totals) {
  for (int i = 0; i < action->step->blocks; i++) {
    struct value value;
    TRY(read_source(action, block_at(action, i), &value));
    TRY(add(action, &totals[i], &value));
  }
  return STATUS_OK;
}

static enum status add_frame(const struct action *action, int index, struct value *totals) {
  const struct step *step = action->step;
  struct end end = {0};
  TRY(open_end(action, &step->from, index, &end));
  struct symbolic_frame *frame = &end.fifo->frames[end.reader->taken++ % LINK_FRAMES];
  bool whole = step->from.whole_tile;
  // Blocks differ in size unless each lies in a part of its own.
  if (frame->blocks != step_frame_blocks(step, &step->from, action->verifier->blocks) ||
      (!collective_has_parts(action->verifier->collective) && frame->block != (whole ? 0 : block_at(action, 0)))) {
    return reject(action, "expects a frame of another size");
  }
  for (int i = 0; i < step->blocks; i++)
    TRY(add(action, &totals[i], &frame->values[whole ? block_at(action, i) : step->from.picked + i]));
  TRY(note_reading(action, frame));
  if (--frame->unread == 0) symbolic_frame_clear(frame);
  return STATUS_OK;
}

static enum status reduce(const struct action *action, struct value *totals) {
  const struct step *step = action->step;
  bool source_is_due = step->src != BUFFER_NONE;
  for (int i = 0; i < step->from.count; i++) {
    if (is_self(action, i) && !source_is_due) return reject(action, "names itself as a peer but has no source");
    TRY(is_self(action, i) ? add_source(action, totals) : add_frame(action, i, totals));
    source_is_due &= !is_self(action, i);
  }
  if (source_is_due) TRY(add_source(action, totals));
  for (int i = 0; i < step->blocks; i++) {
    if (!totals[i].is_set) return reject(action, "has nothing to deliver");
    if (!step->finishes) continue;
    if (totals[i].is_finished || !value_has_same_ranks(&totals[i], &action->verifier->everyone)) {
      return reject(action, "finishes a value too early or twice");
    }
    totals[i].is_finished = true;
  }
  return STATUS_OK;
}

static enum status deliver(const struct action *action, const struct value *totals) {
  const struct step *step = action->step;
  for (int i = 0; step->dst != BUFFER_NONE && i < step->blocks; i++) {
    struct block_state *state = NULL;
    TRY(touch(action, step->dst, block_at(action, i), true, &state));
    check_overwrite(action, state);
    state->value = totals[i];
    state->writes++;
  }
  for (int index = 0; index < step->to.count; index++) {
    struct end end = {0};
    TRY(open_end(action, &step->to, index, &end));
    bool whole = step->to.whole_tile;
    int blocks = step_frame_blocks(step, &step->to, action->verifier->blocks);
    struct value *values = calloc((size_t)blocks, sizeof *values);
    if (values == NULL) return FAIL_NO_MEMORY("the verifier's frames");
    for (int i = 0; i < step->blocks; i++) values[whole ? block_at(action, i) : i] = totals[i];
    int readers = end.fifo->to == TO_THE_HOST ? end.fifo->reader_count - 1 : 1;
    struct symbolic_frame *frame = &end.fifo->frames[end.fifo->sent++ % LINK_FRAMES];
    *frame = (struct symbolic_frame){values, whole ? 0 : block_at(action, 0), blocks, .unread = readers};
    TRY(expose(action, frame));
    if (readers == 0) return reject(action, "posts on a broadcast FIFO that has no readers");
  }
  return STATUS_OK;
}

static bool is_done(const struct verifier *verifier, int rank, int stage) {
  return stage == NO_STAGE || verifier->ranks[rank].cursors[stage].step == verifier->programs[rank].stages[stage].steps;
}

static struct action next_action(struct verifier *verifier, int rank, int stage_index) {
  const struct program *program = &verifier->programs[rank];
  const struct stage *stage = &program->stages[stage_index];
  const struct rank_progress *state = &verifier->ranks[rank];
  return (struct action){verifier,    rank,
                         stage_index, state->cursors[stage_index].round,
                         stage,       &program->steps[stage->first_step + state->cursors[stage_index].step]};
}

static enum status advance(struct verifier *verifier, int rank, int stage, struct value *totals, bool *moved) {
  struct rank_progress *state = &verifier->ranks[rank];
  while (!is_done(verifier, rank, stage) && is_done(verifier, rank, verifier->programs[rank].stages[stage].after)) {
    struct action action = next_action(verifier, rank, stage);
    struct range within = action.step->within;
    int block = block_at(&action, 0) - within.first;
    if (action.step->blocks > within.count || block < 0 || block >= within.count ||
        within.first + within.count > verifier->blocks) {
      return reject(&action, "goes outside the tile");
    }
    bool ready;
    TRY(can_run(&action, &ready));
    if (!ready) break;
    uint32_t *clock = clock_of(verifier, rank, stage);
    if (action.stage->after != NO_STAGE)
      TRY(merge_clock(verifier, &clock, clock_of(verifier, rank, action.stage->after)));
    if (verifier->clock_size > 0) clock[rank * MAX_STAGES + stage]++;
    memset(totals, 0, (size_t)action.step->blocks * sizeof *totals);
    TRY(reduce(&action, totals));
    TRY(deliver(&action, totals));
    if (++state->cursors[stage].round == action.step->rounds) {
      state->cursors[stage].round = 0;
      state->cursors[stage].step++;
    }
    state->needs.steps++;
    *moved = true;
  }
  return STATUS_OK;
}

static enum status run_to_the_end(struct verifier *verifier, struct value *totals) {
  for (bool moved = true; moved;) {
    moved = false;
    for (int rank = 0; rank < verifier->shape->ranks; rank++) {
      for (int stage = 0; stage < verifier->programs[rank].stage_count; stage++) {
        TRY(advance(verifier, rank, stage, totals, &moved));
      }
    }
  }
  for (int rank = 0; rank < verifier->shape->ranks; rank++) {
    for (int stage = 0; stage < verifier->programs[rank].stage_count; stage++) {
      if (is_done(verifier, rank, stage)) continue;
      struct action stuck = next_action(verifier, rank, stage);
      return reject(&stuck, "deadlock");
    }
  }
  return STATUS_OK;
}

// Also counts the links.
static enum status check_links_are_empty(struct verifier *verifier) {
  for (const struct fifo *fifo = verifier->fifos.all; fifo != NULL; fifo = fifo->next) {
    for (int i = 0; i < LINK_FRAMES; i++) {
      if (fifo->frames[i].unread > 0) return FAIL(STATUS_INTERNAL, "a frame of rank %d is never read", fifo->from);
    }
    struct rank_progress *from = &verifier->ranks[fifo->from];
    if (fifo->to == TO_THE_HOST) {
      from->needs.bcast_fifos++;
    } else if (fifo->from < fifo->to || verify_fifos_find(&verifier->fifos, fifo->lane, fifo->to, fifo->from) == NULL) {
      struct rank_progress *to = &verifier->ranks[fifo->to];
      bool is_local = from->host == to->host;
      from->needs.local_links += is_local, to->needs.local_links += is_local;
      from->needs.remote_links += !is_local, to->needs.remote_links += !is_local;
    }
  }
  return STATUS_OK;
}

static bool is_right(const struct verifier *verifier, int rank, int block) {
  const struct block_state *states = verifier->ranks[rank].states[BUFFER_OUTPUT];
  if (states == NULL || !states[block].value.is_set) return false;
  const struct value *value = &states[block].value;
  enum collective collective = verifier->collective;
  if (collective_traits[collective].reduces) {
    // Rank 0 has been checked already, so its states exist.
    return value->is_finished && value->part == block &&
           (collective != COLLECTIVE_ALL_REDUCE ||
            value->order == verifier->ranks[0].states[BUFFER_OUTPUT][block].value.order);
  }
  int origin = extent_is_all(collective_traits[collective].output) ? owner_of(verifier, block) : verifier->root;
  struct value wanted =
      value_of_input(verifier->shape->ranks, origin, collective == COLLECTIVE_ALL_TO_ALL ? rank : block);
  return !value->is_finished && value->part == wanted.part && value_has_same_ranks(value, &wanted);
}

static enum status check_outputs(struct verifier *verifier) {
  for (int rank = 0; rank < verifier->shape->ranks; rank++) {
    for (int block = 0; block < verifier->blocks; block++) {
      if (!holds_block(verifier, collective_traits[verifier->collective].output, rank, block)) continue;
      if (!is_right(verifier, rank, block)) {
        return FAIL(STATUS_INTERNAL, "rank %d ends with the wrong value in block %d", rank, block);
      }
      verifier->is_out_of_order |=
          verifier->ranks[rank].states[BUFFER_OUTPUT][block].value.order != verifier->everyone.order;
    }
  }
  return STATUS_OK;
}

static bool footprints_agree(const struct footprint *a, const struct footprint *b) {
  return a->blocks == b->blocks && memcmp(a->widest, b->widest, sizeof a->widest) == 0 &&
         a->pairs_are_remote == b->pairs_are_remote && memcmp(a->team_sizes, b->team_sizes, sizeof a->team_sizes) == 0;
}

static enum status prove(struct verifier *verifier, struct value *totals) {
  int ranks = verifier->shape->ranks;
  verifier->everyone = value_of_input(ranks, 0, 0);
  for (int rank = 0; rank < ranks; rank++) {
    if (!footprints_agree(&verifier->programs[rank].footprint, &verifier->programs[0].footprint)) {
      return FAIL(STATUS_INTERNAL, "rank %d would cut its tiles differently from rank 0", rank);
    }
    verifier->ranks[rank].host = shape_host_of(verifier->shape, rank);
    struct value input = value_of_input(ranks, rank, 0);
    if (rank > 0) value_combine(ranks, &verifier->everyone, &input);
  }
  TRY(run_to_the_end(verifier, totals));
  TRY(check_links_are_empty(verifier));
  return check_outputs(verifier);
}

enum status verify_programs(enum collective collective, const struct shape *shape, int root,
                            const struct program *programs, struct schedule_needs *out) {
  struct verifier verifier = {collective, shape, root, programs[0].footprint.blocks, .programs = programs};
  verifier.ranks = calloc((size_t)shape->ranks, sizeof *verifier.ranks);
  verifier.clock_size = shape->ranks <= ZCOPY_PROOF_RANKS ? (size_t)shape->ranks * MAX_STAGES : 0;
  verifier.clocks = calloc(verifier.clock_size * verifier.clock_size + 1, sizeof *verifier.clocks);
  struct value *totals = calloc((size_t)verifier.blocks, sizeof *totals);
  enum status status = verify_fifos_create(shape->ranks, &verifier.fifos) && verifier.ranks != NULL && totals != NULL &&
                               verifier.clocks != NULL
                           ? prove(&verifier, totals)
                           : FAIL_NO_MEMORY("the verifier");
  struct schedule_needs most = {0};
  bool is_safe = verifier.clock_size > 0 && !verifier.overwrites_sent[1];
  for (int rank = 0; verifier.ranks != NULL && rank < shape->ranks; rank++) {
    const struct schedule_needs *own = &verifier.ranks[rank].needs;
    most = (struct schedule_needs){max_size(most.steps, own->steps),
                                   max_size(most.remote_links, own->remote_links),
                                   max_size(most.local_links, own->local_links),
                                   max_size(most.bcast_fifos, own->bcast_fifos),
                                   !verifier.is_out_of_order,
                                   {is_safe, is_safe && !verifier.overwrites_sent[0]}};
    for (int i = 0; verifier.ranks[rank].states[BUFFER_OUTPUT] != NULL && i < 2 * verifier.blocks; i++)
      free(verifier.ranks[rank].states[BUFFER_OUTPUT][i / 2].read_at[i % 2]);
    for (int buffer = 0; buffer < BUFFERS; buffer++) free(verifier.ranks[rank].states[buffer]);
  }
  if (out != NULL) *out = most;
  verify_fifos_destroy(&verifier.fifos);
  free(verifier.ranks);
  free(verifier.clocks);
  free(totals);
  return status;
}
