// Stands in for a child communicator that this rank failed to make. Ranks come to a split or shrink at different
// times, and one that came after the failure would otherwise take this rank for late, and wait for it.
// Threads: any.
#pragma once
#include "bootstrap/bootstrap.h"

struct failed_child;

// Made in advance, since the failure may be a lack of memory.
MUST_USE enum status failed_child_create(struct failed_child **out);

// Tells `error` to whoever looks for the child with this child id. Moves *failed_child to the front of *list.
void failed_child_place(struct failed_child **failed_child, const struct bootstrap *parent, uint64_t child_id,
                        const struct error *error, struct failed_child **list);

// Destroys a list, or one that was never placed. Accepts NULL.
void failed_children_destroy(struct failed_child *list);
