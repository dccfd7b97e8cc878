// What a program has attached to a communicator: operators, registered buffers, and a count of its children.
// Threads: any.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"
#include "base/types.h"

struct pre_mul_sum {
  enum datatype type;
  uint64_t factor;
  const void *late_factor;
};

struct registry;

// Destroying accepts NULL.
MUST_USE enum status registry_create(struct registry **out);
void registry_destroy(struct registry *registry);

MUST_USE enum status registry_add_operator(struct registry *registry, const struct pre_mul_sum *op, int *out);
bool registry_find_operator(struct registry *registry, int op, struct pre_mul_sum *out);
bool registry_remove_operator(struct registry *registry, int op);

MUST_USE enum status registry_add_buffer(struct registry *registry, const void *start, size_t bytes, void **out);
bool registry_covers(struct registry *registry, const void *start, size_t bytes);
bool registry_remove_buffer(struct registry *registry, const void *registration);

// A number that differs each time, and is the same on all ranks that have asked equally often with this `kind`.
MUST_USE enum status registry_next_child_id(struct registry *registry, uint64_t kind, uint64_t *out);
