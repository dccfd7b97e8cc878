#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/observer.h"
#include "engine/step.h"
#include "engine/zcopy.h"

// When another rank fails or dies, calls in flight get this long to finish with the data that it had already given.
#define GRACE_NS (20 * MILLISECOND_NS)

enum status engine_create(const struct engine_setup *setup, struct engine *out) {
  size_t ranks = (size_t)setup->shape.ranks;
  *out = (struct engine){.setup = *setup,
                         .positions = calloc(ranks, sizeof(int)),
                         .p2p_counts = calloc(2 * ranks, sizeof(uint64_t)),
                         .staging = calloc(1, setup->shape.hosts > 1 ? TCP_FRAME_BYTES : LL128_FRAME_BYTES),
                         .resolved_step.sources = calloc(ranks + 1, sizeof(struct link *)),
                         .resolved_step.pieces = calloc(ranks + 1, sizeof(struct piece)),
                         .inputs = calloc(ranks + 1, sizeof(char *))};
  if (!out->positions || !out->p2p_counts || !out->staging || !out->resolved_step.sources ||
      !out->resolved_step.pieces || !out->inputs) {
    return FAIL_NO_MEMORY("the engine");
  }
  bool is_reordered = false;
  for (int position = 0; position < setup->shape.ranks; position++) {
    out->positions[setup->by_host[position]] = position;
    is_reordered |= setup->by_host[position] != position;
  }
  if (!is_reordered) {
    free(out->positions);
    out->positions = NULL;
  }
  return STATUS_OK;
}

void engine_destroy(struct engine *engine) {
  for (int collective = 0; collective < COLLECTIVES; collective++) {
    for (int schedule = 0; schedule < SCHEDULES; schedule++) free(engine->programs[collective][schedule]);
  }
  free(engine->positions);
  free(engine->p2p_counts);
  free(engine->staging);
  free(engine->scratch);
  free(engine->resolved_step.sources);
  free(engine->resolved_step.pieces);
  free(engine->inputs);
  bound_plans_destroy(&engine->bound_plans);
}

static void generate(const struct engine *engine, const struct op *op, int root, struct cached_program *out) {
  struct request request = {op->collective, engine->setup.shape, engine->setup.link_table->rank, root};
  if (engine->positions != NULL && schedule_is_by_host(op->plan.schedule)) {
    request.rank = engine->positions[request.rank];
    if (collective_traits[op->collective].rooted) request.root = engine->positions[root];
  }
  schedule_generate(op->plan.schedule, &request, &out->program);
  out->root = root;
  out->rereads_output = false;
  for (int i = 0; i < out->program.step_count; i++) out->rereads_output |= out->program.steps[i].src == BUFFER_OUTPUT;
}

static unsigned framings_with(const struct engine *engine, const struct op *op, const struct step *step,
                              const struct peers *peers) {
  const struct link_table *link_table = engine->setup.link_table;
  bool is_reordered = engine->positions != NULL && schedule_is_by_host(op->plan.schedule);
  unsigned framings = 0;
  for (int round = 0; round < step->rounds; round++) {
    for (int i = 0; i < peers->count; i++) {
      if (peers == &step->to && peers->medium == MEDIUM_BCAST) return 1U << op->plan.protocol;
      int peer = step_peer(step, peers, i, round);
      if (is_reordered) peer = engine->setup.by_host[peer];
      if (peer != link_table->rank)
        framings |= 1U << (link_table_is_neighbour(link_table, peer) ? op->plan.protocol : FRAMING_TCP);
    }
  }
  return framings;
}

unsigned engine_foresee_framings(const struct engine *engine, const struct op *op) {
  const struct shape *shape = &engine->setup.shape;
  if (op->plan.schedule == SCHEDULE_COPY) return 0;
  if (shape->hosts == 1) return 1U << op->plan.protocol;
  if (collective_is_p2p(op->collective))
    return 1U << (link_table_is_neighbour(engine->setup.link_table, op->root) ? op->plan.protocol : FRAMING_TCP);
  struct cached_program made;
  generate(engine, op, op->root, &made);
  unsigned framings = 0;
  for (const struct step *step = made.program.steps; step < made.program.steps + made.program.step_count; step++)
    framings |= framings_with(engine, op, step, &step->from) | framings_with(engine, op, step, &step->to);
  return framings;
}

static enum status choose_program(struct engine *engine, struct op *op) {
  // Transfers with different peers run at once, so they share a program whose rank 0 stands for the peer.
  bool is_p2p = collective_is_p2p(op->collective);
  int root = is_p2p ? 0 : op->root;
  struct cached_program **cached = &engine->programs[op->collective][op->plan.schedule];
  if (*cached == NULL) {
    *cached = calloc(1, sizeof **cached);
    if (*cached == NULL) return FAIL_NO_MEMORY("a program");
    (*cached)->root = -1;
  }
  if ((*cached)->root != root) generate(engine, op, root, *cached);
  op->program = &(*cached)->program;
  bool is_reordered = engine->positions != NULL && schedule_is_by_host(op->plan.schedule);
  op->ranks = is_p2p ? &op->root : is_reordered ? engine->setup.by_host : NULL;

  const struct collective_traits *traits = &collective_traits[op->collective];
  size_t ranks = (size_t)engine->setup.shape.ranks;
  op->has_parts = collective_has_parts(op->collective);
  op->pitches[BUFFER_INPUT] = extent_is_all(traits->input) ? op->plan.bytes : 0;
  op->pitches[BUFFER_OUTPUT] = extent_is_all(traits->output) ? op->plan.bytes : 0;
  op->streaming = op->plan.bytes * (extent_is_all(traits->output) ? ranks : 1) >= engine->setup.streaming_bytes &&
                  op->input != op->output && !(*cached)->rereads_output;
  return STATUS_OK;
}

static enum status reserve_scratch(struct engine *engine, size_t bytes) {
  if (bytes <= engine->scratch_bytes) return STATUS_OK;
  free(engine->scratch);
  engine->scratch = aligned_alloc(CACHE_LINE_BYTES, bytes);
  engine->scratch_bytes = engine->scratch != NULL ? bytes : 0;
  return engine->scratch != NULL ? STATUS_OK : FAIL_NO_MEMORY("scratch memory");
}

static void begin_tile(const struct op *op, struct cursor *cursor) {
  size_t left = cursor->end - cursor->offset, blocks = (size_t)op->program->footprint.blocks;
  size_t chunk = op->plan.chunk_bytes;
  if (op->has_parts || blocks == 1) {
    cursor->length = cursor->chunk = min_size(chunk, left);
    cursor->packed = cursor->length * blocks;
  } else {
    cursor->length = cursor->packed = min_size(chunk * blocks, left);
    size_t even = divide_up(cursor->length, blocks);
    cursor->chunk =
        min_size(chunk, round_up(even, even >= 4 * (size_t)CACHE_LINE_BYTES ? CACHE_LINE_BYTES : CHUNK_UNIT_BYTES));
  }
  cursor->step = &op->program->steps[cursor->stage->first_step];
}

static enum status place_cursors(struct engine *engine, struct op *op) {
  const struct program *program = op->program;
  const struct plan *plan = &op->plan;
  size_t scratch_bytes = 0;
  if (program->footprint.uses_scratch) {
    scratch_bytes = round_up((size_t)program->footprint.blocks * plan->chunk_bytes, CACHE_LINE_BYTES);
    TRY(reserve_scratch(engine, scratch_bytes * (size_t)plan->channels));
  }
  int first_lane = collective_is_p2p(op->collective) ? P2P_LANE : 0;
  for (int channel = 0; channel < plan->channels; channel++) {
    struct cursor *own = &op->cursors[op->cursor_count];
    size_t offset = (size_t)channel * plan->share_bytes;
    for (int i = 0; i < program->stage_count; i++) {
      const struct stage *stage = &program->stages[i];
      // Field by field: an initializer would clear the struct with a slow string instruction.
      own[i].stage = stage;
      own[i].lane = first_lane + channel * LANES_PER_CHANNEL + stage->lane;
      own[i].round = own[i].arrived = 0;
      own[i].offset = offset;
      own[i].end = channel == plan->channels - 1 ? plan->bytes : offset + plan->share_bytes;
      own[i].scratch_offset = (size_t)channel * scratch_bytes;
      own[i].after = stage->after == NO_STAGE ? NULL : &own[stage->after];
      own[i].blocker = NULL;
      begin_tile(op, &own[i]);
    }
    op->cursor_count += program->stage_count;
  }
  op->cursors_left = op->cursor_count;
  return STATUS_OK;
}

static __attribute__((noinline)) enum status prepare_cursors(struct engine *engine, struct op *op) {
  TRY(choose_program(engine, op));
  TRY(place_cursors(engine, op));
  return bound_plan_make(&engine->bound_plans, engine->setup.link_table, op, &op->bound_plan);
}

static inline enum status prepare_buffers(struct engine *engine, struct op *op) {
  if (op->late_factor != NULL)
    memcpy(&op->reduction.factor, op->late_factor, datatype_traits[op->reduction.type].bytes);
  op->bound_plan = bound_plan_find(&engine->bound_plans, op);
  if (op->bound_plan == NULL) TRY(prepare_cursors(engine, op));
  if (op->bound_plan != NULL) {
    op->bound_plan->users++;
    op->cursor_count = op->cursors_left = 1;
    op->cursors->resolved_step = op->bound_plan->resolved_steps;
    op->cursors->arrived = 0;
    op->cursors->blocker = NULL;
  }
  op->buffers[BUFFER_INPUT] = (char *)op->input;
  op->buffers[BUFFER_OUTPUT] = op->output;
  op->buffers[BUFFER_SCRATCH] = engine->scratch;
  zcopy_prepare(op, engine->setup.shape.ranks);
  return STATUS_OK;
}

static enum status begin(struct engine *engine, struct op *op) {
  if (collective_is_p2p(op->collective)) {
    op->number = ++engine->p2p_counts[(op->collective == COLLECTIVE_RECV ? engine->setup.shape.ranks : 0) + op->root];
    op->signature = signature_finish(op->plan.signature, 0, 0, op->number);
  } else {
    op->number = call_history_latest(engine->setup.call_history) + 1;
    op->signature = signature_finish(op->plan.signature, op->redop, op->root, op->number);
    call_history_record(engine->setup.call_history, op->number, op->signature);
  }
  op->cursor_count = op->cursors_left = 0;
  op->streaming = op->may_zcopy = op->is_done = false;
  op->zcopy_links = NULL;
  op->framings = 0;
  if (op->plan.channels > 0) TRY(prepare_buffers(engine, op));
  if (engine_is_observed(engine)) observer_op_began(engine, op);
  return STATUS_OK;
}

static enum status give_up(struct engine *engine, const struct op *op, enum status status) {
  for (struct op *cut = engine->running; cut != NULL && engine_is_observed(engine); cut = cut->next)
    observer_op_ended(engine, cut, false);
  link_table_revoke_zcopy(engine->setup.link_table);
  engine->running = NULL;
  engine->failed = op;
  return status;
}

enum status engine_start(struct engine *engine, struct op *op) {
  enum status status = begin(engine, op);
  if (status != STATUS_OK) return give_up(engine, op, status);
  op->next = engine->running;
  engine->running = op;
  return STATUS_OK;
}

static inline bool is_still_blocked(const struct cursor *cursor) {
  return cursor->blocker != NULL && !cursor->blocked_sending && link_is_quiet(cursor->blocker);
}

static inline void end_cursor(const struct engine *engine, struct op *op, struct cursor *cursor) {
  cursor->step = NULL;
  op->cursors_left--;
  if (engine_is_observed(engine)) observer_cursor_ended(engine, op, cursor);
}

// Stops at the end of a tile, so that the other cursors get their turn.
static enum status advance_cursor(struct engine *engine, struct op *op, struct cursor *cursor, bool *moved) {
  const struct cursor *after = cursor->after;
  if (cursor->step == NULL || (after != NULL && after->step != NULL && after->offset <= cursor->offset))
    return STATUS_OK;
  if (is_still_blocked(cursor)) return STATUS_OK;
  if (op->tile_source != NULL && !op->tile_source->show_tile(op->tile_source, op, cursor->offset)) return STATUS_OK;
  const struct step *end = &op->program->steps[cursor->stage->first_step + cursor->stage->steps];
  for (; cursor->step < end; cursor_pass_round(cursor)) {
    if (cursor->blocker == NULL || engine->resolved != cursor)
      TRY(step_resolve(engine->setup.link_table, op, cursor, &engine->resolved_step));
    engine->resolved = cursor;
    cursor->resolved_step = &engine->resolved_step;
    TRY(step_run(engine, op, cursor, &engine->resolved_step + 1, moved));
    if (cursor->blocker != NULL) return STATUS_OK;
  }
  cursor->offset += cursor->length;
  if (cursor->offset < cursor->end) {
    begin_tile(op, cursor);
  } else {
    end_cursor(engine, op, cursor);
  }
  return STATUS_OK;
}

static __attribute__((noinline)) enum status advance_cursors(struct engine *engine, struct op *op, bool *moved) {
  for (int i = 0; i < op->cursor_count; i++) TRY(advance_cursor(engine, op, &op->cursors[i], moved));
  return STATUS_OK;
}

static inline enum status run_bound_plan(struct engine *engine, struct op *op, bool *moved) {
  struct cursor *cursor = op->cursors;
  if (is_still_blocked(cursor)) return STATUS_OK;
  TRY(step_run(engine, op, cursor, op->bound_plan->end, moved));
  if (cursor->blocker != NULL) return STATUS_OK;
  op->bound_plan->users--;
  end_cursor(engine, op, cursor);
  return STATUS_OK;
}

static enum status check_error(struct engine *engine) {
  enum status status = error_slot_check(engine->setup.error_slot);
  if (status != STATUS_REMOTE) return status;
  int64_t now = clock_now_ns();
  if (engine->failing_since_ns == 0) engine->failing_since_ns = now;
  return now - engine->failing_since_ns < GRACE_NS ? STATUS_OK : status;
}

// The last op stays until TCP has all its data, since nothing would push that on once the caller has left.
static bool is_done(const struct engine *engine, struct op *op) {
  if (op->cursors_left > 0 || (op->zcopy_links != NULL && !zcopy_is_over(op))) return false;
  return engine->setup.link_table->unflushed == NULL || op->successor != NULL || op->next != NULL ||
         engine->running != op;
}

enum status engine_advance(struct engine *engine, bool *moved) {
  if (engine->running == NULL) return STATUS_OK;
  if (engine_is_observed(engine)) observer_advancing(engine->observer);
  enum status status = check_error(engine);
  if (status != STATUS_OK) return give_up(engine, engine->running, status);
  if (engine->setup.link_table->unflushed != NULL) *moved |= link_table_flush(engine->setup.link_table);

  for (struct op **at = &engine->running, *op; (op = *at) != NULL;) {
    if (op->cursors_left > 0) {
      status = op->bound_plan != NULL ? run_bound_plan(engine, op, moved) : advance_cursors(engine, op, moved);
      if (status != STATUS_OK) return give_up(engine, op, status);
    }
    if (!is_done(engine, op)) {
      at = &op->next;
      continue;
    }
    *moved = op->is_done = true;
    if (op->streaming) op->reduction.kernels->finish_streaming();
    if (engine_is_observed(engine)) observer_op_ended(engine, op, true);
    *at = op->next;
    if (op->successor == NULL) continue;
    status = begin(engine, op->successor);
    if (status != STATUS_OK) return give_up(engine, op->successor, status);
    op->successor->next = op->next;
    *at = op->successor;
  }
  return STATUS_OK;
}
