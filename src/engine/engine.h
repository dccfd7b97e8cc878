// Runs the ops of one rank in one communicator. Nothing here waits, and nothing here decides their order.
// Threads: one at a time.
#pragma once
#include "base/call_history.h"
#include "base/error_slot.h"
#include "engine/step.h"

// All pointers are borrowed.
struct engine_setup {
  struct link_table *links;
  const struct kernels *kernels;
  const struct error_slot *first_error;
  struct call_history *history;
  struct observer *observer;  // NULL unless somebody watches
  size_t zcopy_bytes;         // calls whose count is smaller are copied
  int64_t grace_ns;  // when another rank fails or dies, ops get this long to finish with the data that it had given
};

struct engine {
  struct engine_setup setup;
  struct op *running;
  struct op *finished;  // since its owner last emptied this list
  struct op *failed;    // when the engine failed, those that were running, led by the one to blame
  int64_t failing_since_ns;

  // Owned:
  uint64_t *p2p_counts;  // sends, then receives, by peer
  char *staging, *scratch;
  size_t scratch_bytes;
  const char **inputs;
  struct resolved_step step;         // for ops whose plan is not resolved
  const struct cursor *step_cursor;  // for which that was last filled in
};

// On failure, the engine must still be destroyed. Destroying accepts a zeroed one.
MUST_USE enum status engine_create(const struct engine_setup *setup, size_t largest_frame_bytes, struct engine *out);
void engine_destroy(struct engine *engine);

// The op and the call stay in place until the op has finished or failed. Only one op at a time may be a collective, a
// send to any one peer, or a receive from one.
MUST_USE enum status engine_start(struct engine *engine, struct op *op, struct call *call);

// Runs what can run, for a bounded time, and sets *moved if anything did. After a failure the engine is idle for good.
MUST_USE enum status engine_advance(struct engine *engine, bool *moved);

// The framings that a plan with work to do is going to use.
unsigned engine_foresee_framings(const struct engine *engine, const struct plan *plan);

// A link that an op is waiting for.
struct blocked_reason {
  const struct op *op;
  struct link *link;
  bool is_sending, peer_closed;
};

// Calls `visit` for each, until it returns false. Returns false if it did.
bool op_visit_blocked_reasons(const struct op *op, bool (*visit)(void *context, struct blocked_reason reason),
                              void *context);
