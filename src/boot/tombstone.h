// Stands in for a descendant communicator that this rank failed to make. Ranks come to a split or shrink at different
// times, and one that came after the failure would otherwise take this rank for late, and wait for it.
// Threads: any.
#pragma once
#include "boot/member.h"

struct tombstone;

// Made in advance, since the failure may be a lack of memory.
MUST_USE enum status tombstone_create(struct tombstone **out);

// Tells `failure` to whoever looks for the descendant with this lineage. Moves *tombstone to the front of *list.
void tombstone_place(struct tombstone **tombstone, const struct member *parent, uint64_t lineage,
                     const struct failure *failure, struct tombstone **list);

// Destroys a list, or one that was never placed. Accepts NULL.
void tombstones_destroy(struct tombstone *list);
