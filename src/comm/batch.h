// Calls that run together, on any number of communicators. Collectives on one communicator keep their order, as do
// the sends to one peer and the receives from one; everything else advances side by side.
#pragma once
#include "comm/call.h"

struct batch;

// Makes *batch if it is NULL.
MUST_USE enum status batch_add(struct batch **batch, const struct call *call);

// These accept NULL. Clearing keeps the memory, so a warm group allocates nothing.
bool batch_is_empty(const struct batch *batch);
void batch_clear(struct batch *batch);
void batch_destroy(struct batch *batch);

// Runs or queues the calls, and clears the batch. A failure on one communicator does not stop the others. If
// `may_detach`, and all are non-blocking, slow work moves to a thread that takes the batch: *batch becomes NULL and the
// result is STATUS_IN_PROGRESS.
MUST_USE enum status batch_run(struct batch **batch, bool may_detach);

// Clears the batch without running it. *cost is the estimate for its last call, and is left alone if there is none.
MUST_USE enum status batch_simulate(struct batch *batch, float *cost);
