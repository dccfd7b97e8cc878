#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/observer.h"

// Beyond these, a plan is resolved step by step as it runs.
enum { MOST_RESOLVED_STEPS = 16, MOST_RESOLVED_SOURCES = 80, MOST_RESOLVED_PIECES = 32 };

enum status engine_create(const struct engine_setup *setup, size_t largest_frame_bytes, struct engine *out) {
  size_t ranks = (size_t)setup->links->ranks;
  *out = (struct engine){.setup = *setup,
                         .p2p_counts = calloc(2 * ranks, sizeof(uint64_t)),
                         .staging = calloc(1, largest_frame_bytes),
                         .inputs = calloc(ranks + 1, sizeof(char *)),
                         .step.sources = calloc(ranks + 1, sizeof(struct link *)),
                         .step.pieces = calloc(ranks + 1, sizeof(struct piece))};
  bool has_all = out->p2p_counts && out->staging && out->inputs && out->step.sources && out->step.pieces;
  return has_all ? STATUS_OK : FAIL_NO_MEMORY("the engine");
}

void engine_destroy(struct engine *engine) {
  free(engine->p2p_counts);
  free(engine->staging);
  free(engine->scratch);
  free(engine->inputs);
  free(engine->step.sources);
  free(engine->step.pieces);
}

static unsigned framings_with(const struct link_table *links, const struct plan *plan, const struct step *step,
                              const struct peers *peers) {
  if (peers == &step->to && peers->count > 0 && peers->medium == MEDIUM_BCAST) return 1U << plan->protocol;
  unsigned framings = 0;
  for (int round = 0; round < step->rounds; round++) {
    for (int i = 0; i < peers->count; i++) {
      int peer = plan_rank(plan, step_peer(step, peers, i, round));
      if (peer != links->rank) framings |= link_table_framing(links, peer, plan->protocol);
    }
  }
  return framings;
}

unsigned engine_foresee_framings(const struct engine *engine, const struct plan *plan) {
  const struct link_table *links = engine->setup.links;
  if (links->shm.ranks.count == links->ranks) return plan->schedule == SCHEDULE_COPY ? 0 : 1U << plan->protocol;
  unsigned framings = 0;
  for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    framings |= framings_with(links, plan, step, &step->from) | framings_with(links, plan, step, &step->to);
  return framings;
}

static enum status reserve_scratch(struct engine *engine, size_t bytes) {
  if (bytes <= engine->scratch_bytes) return STATUS_OK;
  free(engine->scratch);
  engine->scratch = aligned_alloc(CACHE_LINE_BYTES, bytes);
  engine->scratch_bytes = engine->scratch != NULL ? bytes : 0;
  return engine->scratch != NULL ? STATUS_OK : FAIL_NO_MEMORY("scratch memory");
}

// If the op is one tile of one stage, and short, resolves all its steps into one block of memory for the plan.
static enum status resolve_plan(struct link_table *links, const struct op *op, struct plan *plan) {
  struct cursor cursor = op->cursors[0];
  const struct step *end = cursor.step + cursor.stage->steps;
  size_t steps = 0, sources = 0, pieces = 0;
  for (const struct step *step = cursor.step; step < end; step++) {
    steps += (size_t)step->rounds;
    sources += (size_t)step->rounds * (size_t)(step->from.count + 1);
    pieces += (size_t)step->rounds * (size_t)(plan->has_parts ? step->blocks : min_int(step->blocks, 2));
  }
  plan->is_examined = true;
  if (op->cursor_count != 1 || cursor.length != cursor.end || plan->may_bypass_cache || steps == 0 ||
      steps > MOST_RESOLVED_STEPS || sources > MOST_RESOLVED_SOURCES || pieces > MOST_RESOLVED_PIECES)
    return STATUS_OK;
  struct resolved_step *step = plan->resolved =
      malloc(steps * sizeof *step + pieces * sizeof(struct piece) + sources * sizeof(struct link *));
  if (step == NULL) return FAIL_NO_MEMORY("the steps of a call");
  struct piece *piece = (struct piece *)(step + steps);
  struct link **source = (struct link **)(piece + pieces);
  for (; cursor.step < end; cursor_pass_round(&cursor), step++) {
    step->sources = source;
    step->pieces = piece;
    TRY(step_resolve(links, op, &cursor, step));
    source += step->source_count;
    piece += step->piece_count;
  }
  plan->resolved_end = step;
  return STATUS_OK;
}

static __attribute__((noinline)) enum status place_cursors(struct engine *engine, struct op *op, struct plan *plan) {
  const struct collective_traits *traits = &collective_traits[plan->collective];
  op->pitches[BUFFER_INPUT] = extent_is_all(traits->input) ? plan->bytes : 0;
  op->pitches[BUFFER_OUTPUT] = extent_is_all(traits->output) ? plan->bytes : 0;
  op->is_nontemporal = plan->may_bypass_cache && op->call->input != op->call->output;
  size_t scratch_bytes = 0;
  if (plan->footprint.uses_scratch) {
    scratch_bytes = round_up((size_t)plan->footprint.blocks * plan->chunk_bytes, CACHE_LINE_BYTES);
    TRY(reserve_scratch(engine, scratch_bytes * (size_t)plan->channels));
  }
  int first_lane = collective_is_p2p(plan->collective) ? P2P_LANE : 0;
  for (int channel = 0; channel < plan->channels; channel++) {
    struct cursor *own = &op->cursors[op->cursor_count];
    size_t offset = (size_t)channel * plan->share_bytes;
    for (int i = 0; i < plan->stage_count; i++) {
      const struct stage *stage = &plan->stages[i];
      // Field by field: an initializer would clear the struct with a slow string instruction.
      own[i].stage = stage;
      own[i].lane = first_lane + channel * LANES_PER_CHANNEL + stage->lane;
      own[i].round = own[i].arrived = 0;
      own[i].offset = offset;
      own[i].end = channel == plan->channels - 1 ? plan->bytes : offset + plan->share_bytes;
      own[i].scratch_offset = (size_t)channel * scratch_bytes;
      own[i].after = stage->after == NO_STAGE ? NULL : &own[stage->after];
      own[i].blocker = NULL;
      own[i].refilled = NULL;
      cursor_begin_tile(plan, &own[i]);
    }
    op->cursor_count += plan->stage_count;
  }
  op->cursors_left = op->cursor_count;
  return plan->is_examined || op->call->tile_source != NULL ? STATUS_OK : resolve_plan(engine->setup.links, op, plan);
}

// The sender decides frame by frame, so no other rank needs to know where its buffers lie.
static __attribute__((noinline)) void consider_zcopy(struct op *op) {
  const struct plan *plan = op->plan;
  const struct call *call = op->call;
  // A send that fits the link does not wait for its receiver, and programs rely on that.
  bool must_not_wait =
      plan->collective == COLLECTIVE_SEND && plan->bytes <= (size_t)SLOTS_PER_WRITER * LEAST_PAIR_FRAME_BYTES;
  if (must_not_wait || plan->protocol != PROTOCOL_SIMPLE || call->tile_source != NULL ||
      !schedule_allows_zcopy(plan->schedule, plan->collective, call->input == call->output))
    return;
  op->zcopy_sources[BUFFER_NONE] = op->zcopy_sources[BUFFER_SCRATCH] = (struct zcopy_source){0};
  op->zcopy_sources[BUFFER_INPUT] = heap_locate(call->input);
  op->zcopy_sources[BUFFER_OUTPUT] = heap_locate(call->output);
  op->may_zcopy = op->zcopy_sources[BUFFER_INPUT].serial != 0 || op->zcopy_sources[BUFFER_OUTPUT].serial != 0;
}

static __attribute__((noinline)) void choose_reduction(const struct engine *engine, struct plan *plan,
                                                       const struct call *call) {
  uint64_t factor = call->factor;
  if (call->late_factor != NULL) memcpy(&factor, call->late_factor, datatype_traits[plan->type].bytes);
  reduction_init(&plan->reduction, engine->setup.kernels, plan->type, call->redop, engine->setup.links->ranks, factor);
  plan->reduction_for = call->redop == REDOP_PRE_MUL_SUM ? REDOPS : call->redop;
}

static inline enum status prepare(struct engine *engine, struct op *op, const struct call *call) {
  struct plan *plan = call->plan;
  if (plan->reduction_for != call->redop) choose_reduction(engine, plan, call);
  if (plan->resolved_end == NULL || call->tile_source != NULL) TRY(place_cursors(engine, op, plan));
  op->is_resolved = plan->resolved_end != NULL && call->tile_source == NULL;
  if (op->is_resolved) {
    op->cursor_count = op->cursors_left = 1;
    op->cursors->resolved = plan->resolved;
    op->cursors->arrived = 0;
    op->cursors->blocker = NULL;
    op->cursors->refilled = NULL;
  }
  op->buffers[BUFFER_INPUT] = (char *)call->input;
  op->buffers[BUFFER_OUTPUT] = call->output;
  op->buffers[BUFFER_SCRATCH] = engine->scratch;
  if (plan->bytes >= engine->setup.zcopy_bytes) consider_zcopy(op);
  return STATUS_OK;
}

// `culprit` is not among the running ops.
static __attribute__((cold, noinline)) enum status give_up(struct engine *engine, struct op *culprit,
                                                           enum status status) {
  for (struct op *cut = engine->running; cut != NULL && engine->setup.observer != NULL; cut = cut->next)
    observer_op_ended(engine, cut, false);
  shm_host_cancel_zcopy(&engine->setup.links->shm);
  culprit->next = engine->running;
  engine->failed = culprit;
  engine->running = NULL;
  return status;
}

enum status engine_start(struct engine *engine, struct op *op, struct call *call) {
  const struct plan *plan = op->plan = call->plan;
  op->call = call;
  if (collective_is_p2p(plan->collective)) {
    int side = plan->collective == COLLECTIVE_RECV ? engine->setup.links->ranks : 0;
    op->number = ++engine->p2p_counts[side + plan->root];
    op->signature = signature_finish(plan->signature, 0, 0, op->number);
  } else {
    op->number = call_history_latest(engine->setup.history) + 1;
    op->signature = signature_finish(plan->signature, call->redop, plan->root, op->number);
    call_history_record(engine->setup.history, op->number, op->signature);
  }
  op->cursor_count = op->cursors_left = 0;
  op->is_nontemporal = op->may_zcopy = op->has_warned = false;
  op->has_moved = true;
  op->outstanding = NULL;
  op->framings = 0;
  enum status status = plan->channels > 0 ? prepare(engine, op, call) : STATUS_OK;
  if (status != STATUS_OK) return give_up(engine, op, status);
  if (engine->setup.observer != NULL) observer_op_began(engine, op);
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
  if (engine->setup.observer != NULL) observer_cursor_ended(engine, op, cursor);
}

// Stops at the end of a tile, so that the other cursors get their turn.
static enum status advance_cursor(struct engine *engine, struct op *op, struct cursor *cursor, bool *moved) {
  const struct cursor *after = cursor->after;
  const struct tile_source *source = op->call->tile_source;
  if (cursor->step == NULL || (after != NULL && after->step != NULL && after->offset <= cursor->offset) ||
      is_still_blocked(cursor) || (source != NULL && !source->show_tile(source, op, cursor->offset)))
    return STATUS_OK;
  const struct step *end = &op->plan->steps[cursor->stage->first_step + cursor->stage->steps];
  for (; cursor->step < end; cursor_pass_round(cursor)) {
    if (cursor->blocker == NULL || engine->step_cursor != cursor)
      TRY(step_resolve(engine->setup.links, op, cursor, &engine->step));
    engine->step_cursor = cursor;
    cursor->resolved = &engine->step;
    TRY(step_run(engine, op, cursor, &engine->step + 1, moved));
    if (cursor->blocker != NULL) return STATUS_OK;
  }
  cursor->offset += cursor->length;
  if (cursor->offset < cursor->end) {
    cursor_begin_tile(op->plan, cursor);
  } else {
    end_cursor(engine, op, cursor);
  }
  return STATUS_OK;
}

static __attribute__((noinline, flatten)) enum status advance_cursors(struct engine *engine, struct op *op,
                                                                      bool *moved) {
  for (int i = 0; i < op->cursor_count; i++) TRY(advance_cursor(engine, op, &op->cursors[i], moved));
  return STATUS_OK;
}

static inline enum status advance_resolved(struct engine *engine, struct op *op, bool *moved) {
  struct cursor *cursor = op->cursors;
  if (is_still_blocked(cursor)) return STATUS_OK;
  TRY(step_run(engine, op, cursor, op->plan->resolved_end, moved));
  if (cursor->blocker == NULL) end_cursor(engine, op, cursor);
  return STATUS_OK;
}

// A send that waits for the peer alone is looked at only after the op's last step, since looking costs a cache miss.
static __attribute__((noinline)) enum status complete_sends(struct op *op, bool *moved) {
  for (struct link **at = &op->outstanding, *link; (link = *at) != NULL;) {
    bool is_due = op->cursors_left == 0 || link_needs_pushing(link);
    link->completion = is_due ? LINK_CALL(complete, link, moved) : LINK_BLOCKED;
    if (link->completion == LINK_FAILED) return STATUS_SYSTEM;
    if (link->completion == LINK_READY) {
      *at = link->next_outstanding;
    } else {
      at = &link->next_outstanding;
    }
  }
  return STATUS_OK;
}

static bool is_open(void *unused, struct blocked_reason reason) {
  (void)unused;
  return !reason.peer_closed;
}

static __attribute__((cold, noinline)) enum status check_error(struct engine *engine) {
  enum status status = error_slot_check(engine->setup.first_error, STOP_ANY);
  if (status != STATUS_REMOTE) return status;
  int64_t now = clock_now_ns();
  if (engine->failing_since_ns == 0) engine->failing_since_ns = now;
  bool may_finish = false;
  for (const struct op *op = engine->running; op != NULL; op = op->next)
    may_finish |= op_visit_blocked_reasons(op, is_open, NULL);
  return may_finish && now - engine->failing_since_ns < engine->setup.grace_ns ? STATUS_OK : status;
}

enum status engine_advance(struct engine *engine, bool *moved) {
  if (engine->setup.observer != NULL) observer_advancing(engine->setup.observer);
  enum status status = error_slot_has(engine->setup.first_error, STOP_ANY) ? check_error(engine) : STATUS_OK;
  for (struct op **at = &engine->running, *op; (op = *at) != NULL;) {
    bool has_moved = false;
    if (status == STATUS_OK && op->cursors_left > 0)
      status = op->is_resolved ? advance_resolved(engine, op, &has_moved) : advance_cursors(engine, op, &has_moved);
    if (status == STATUS_OK && op->outstanding != NULL) status = complete_sends(op, &has_moved);
    bool is_done = op->cursors_left == 0 && op->outstanding == NULL;
    if (has_moved || is_done) *moved = op->has_moved = true;
    if (status == STATUS_OK && !is_done) {
      at = &op->next;
      continue;
    }
    *at = op->next;
    if (op->is_nontemporal) op->plan->reduction.kernels->fence_nontemporal();
    if (engine->setup.observer != NULL) observer_op_ended(engine, op, status == STATUS_OK);
    if (status != STATUS_OK) return give_up(engine, op, status);
    op->next = engine->finished;
    engine->finished = op;
  }
  return STATUS_OK;
}

bool op_visit_blocked_reasons(const struct op *op, bool (*visit)(void *, struct blocked_reason), void *context) {
  for (const struct cursor *cursor = op->cursors; cursor < op->cursors + op->cursor_count; cursor++) {
    if (cursor->blocker != NULL &&
        !visit(context, (struct blocked_reason){op, cursor->blocker, cursor->blocked_sending, cursor->peer_closed}))
      return false;
  }
  for (struct link *link = op->outstanding; link != NULL; link = link->next_outstanding) {
    if ((op->cursors_left == 0 || link_needs_pushing(link)) &&
        !visit(context, (struct blocked_reason){op, link, true, link->completion == LINK_PEER_CLOSED}))
      return false;
  }
  return true;
}
