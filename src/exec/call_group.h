// Calls that run together, on any number of communicators. Collectives on one communicator keep their order, as do
// the sends to one peer and the receives from one; everything else advances side by side.
#pragma once
#include "exec/call.h"

struct call_group;

// Makes *group if it is NULL.
MUST_USE enum status call_group_add(struct call_group **call_group, const struct call *call);

// These accept NULL. Clearing keeps the memory, so a warm group allocates nothing.
bool call_group_is_empty(const struct call_group *call_group);
void call_group_clear(struct call_group *call_group);
void call_group_destroy(struct call_group *call_group);

// Runs or queues the calls, and clears the group. A failure on one communicator does not stop the others. If
// `may_detach`, and all are non-blocking, slow work moves to a thread that takes the group: *group becomes NULL and the
// result is STATUS_IN_PROGRESS.
MUST_USE enum status call_group_run(struct call_group **call_group, bool may_detach);

// Clears the group without running it. *cost is the estimate for its last call, and is left alone if there is none.
MUST_USE enum status call_group_simulate(struct call_group *call_group, float *cost);
