// The resolved steps of a small call, kept so that later calls of its shape need not work them out again.
#pragma once
#include "base/hash.h"
#include "engine/resolved_step.h"

enum { BOUND_PLAN_BITS = 6, BOUND_PLAN_STEPS = 16, BOUND_PLAN_SOURCES = 80, BOUND_PLAN_PIECES = 32 };

struct bound_plan {
  struct signature key;
  int users;  // running ops, during which it is not replaced
  const struct resolved_step *end;
  struct resolved_step resolved_steps[BOUND_PLAN_STEPS];
  struct link *sources[BOUND_PLAN_SOURCES];
  struct piece pieces[BOUND_PLAN_PIECES];
};

// Zeroed at first.
struct bound_plans {
  struct bound_plan *slots[1 << BOUND_PLAN_BITS];  // owned; made on first use
};

void bound_plans_destroy(struct bound_plans *kept);

// All that an op's resolved steps depend on. The signature of a Recv is that of its Send, so the number tells them
// apart.
static inline struct signature bound_plan_key(const struct op *op) {
  return signature_finish(op->plan.signature, 0, op->root, op->collective);
}

static inline struct bound_plan **bound_plan_slot(struct bound_plans *kept, struct signature key) {
  return &kept->slots[hash_slot(key.what + (key.how << 16), BOUND_PLAN_BITS)];
}

// NULL if there is none.
static inline struct bound_plan *bound_plan_find(struct bound_plans *kept, const struct op *op) {
  struct signature key = bound_plan_key(op);
  struct bound_plan *found = *bound_plan_slot(kept, key);
  return found != NULL && signature_equal(found->key, key) && op->tile_source == NULL ? found : NULL;
}

// For an op whose cursors have been placed. *out is NULL unless it is one tile and one stage, and there is room.
MUST_USE enum status bound_plan_make(struct bound_plans *kept, struct link_table *link_table, const struct op *op,
                                     struct bound_plan **out);
