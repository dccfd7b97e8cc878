#include "engine/bound_plan.h"

#include <stdlib.h>

void bound_plans_destroy(struct bound_plans *kept) {
  for (size_t i = 0; i < COUNT_OF(kept->slots); i++) free(kept->slots[i]);
}

static bool fits(const struct op *op) {
  const struct cursor *cursor = op->cursors;
  if (op->cursor_count != 1 || cursor->length != cursor->end || op->tile_source != NULL || op->streaming) return false;
  size_t resolved_steps = 0, sources = 0, pieces = 0;
  for (const struct step *step = cursor->step; step < cursor->step + cursor->stage->steps; step++) {
    resolved_steps += (size_t)step->rounds;
    sources += (size_t)step->rounds * (size_t)(step->from.count + 1);
    pieces += (size_t)step->rounds * (size_t)(op->has_parts ? step->blocks : min_int(step->blocks, 2));
  }
  return resolved_steps <= BOUND_PLAN_STEPS && sources <= BOUND_PLAN_SOURCES && pieces <= BOUND_PLAN_PIECES;
}

static enum status resolve_all(struct link_table *link_table, const struct op *op, struct bound_plan *bound_plan) {
  struct cursor cursor = op->cursors[0];
  struct resolved_step *resolved_step = bound_plan->resolved_steps;
  struct link **sources = bound_plan->sources;
  struct piece *pieces = bound_plan->pieces;
  for (const struct step *end = cursor.step + cursor.stage->steps; cursor.step < end; cursor_pass_round(&cursor)) {
    resolved_step->sources = sources;
    resolved_step->pieces = pieces;
    TRY(step_resolve(link_table, op, &cursor, resolved_step));
    sources += resolved_step->source_count;
    pieces += resolved_step->piece_count;
    resolved_step++;
  }
  bound_plan->end = resolved_step;
  return STATUS_OK;
}

enum status bound_plan_make(struct bound_plans *kept, struct link_table *link_table, const struct op *op,
                            struct bound_plan **out) {
  struct bound_plan **slot = bound_plan_slot(kept, bound_plan_key(op));
  *out = NULL;
  if (!fits(op) || (*slot != NULL && (*slot)->users > 0)) return STATUS_OK;
  if (*slot == NULL && (*slot = calloc(1, sizeof **slot)) == NULL) return FAIL_NO_MEMORY("the legs of a call");
  (*slot)->key = bound_plan_key(op);
  TRY(resolve_all(link_table, op, *slot));
  *out = *slot;
  return STATUS_OK;
}
