// Runs the programs of one rank in one communicator. Nothing here waits: see engine/wait.h.
// Threads: one at a time.
#pragma once
#include "base/call_history.h"
#include "base/error_slot.h"
#include "engine/bound_plan.h"

// Called at least every 100 ms while the engine is stuck, and with 0 when it moves again. May raise the engine's fault.
typedef void stall_fn(void *context, int64_t stuck_ns);

// All pointers are borrowed.
struct engine_setup {
  struct link_table *link_table;
  struct shape shape;
  const int *by_host;  // the ranks, host by host
  const struct error_slot *error_slot;
  struct call_history *call_history;
  bool is_oversubscribed;  // ranks outnumber processors
  size_t streaming_bytes;  // results this large would only flush the cache
  stall_fn *on_stall;
  void *context;
};

struct cached_program {
  int root;
  bool rereads_output;
  struct program program;
};

struct engine {
  struct engine_setup setup;
  struct observer *observer;  // NULL unless somebody watches
  struct op *running;
  const struct op *failed;  // that was running, or about to, when the engine failed
  int64_t failing_since_ns;
  const struct cursor *resolved;  // for which `resolved_step` was last filled in

  // Owned:
  int *positions;                                           // the inverse of `by_host`; NULL if that changes nothing
  struct cached_program *programs[COLLECTIVES][SCHEDULES];  // made on first use
  uint64_t *p2p_counts;                                     // sends, then receives, by peer
  char *staging, *scratch;
  size_t scratch_bytes;
  struct resolved_step resolved_step;  // for ops that have no bound plan
  const char **inputs;
  struct bound_plans bound_plans;
};

// On failure, the engine must still be destroyed. Destroying accepts a zeroed one.
MUST_USE enum status engine_create(const struct engine_setup *setup, struct engine *out);
void engine_destroy(struct engine *engine);

// Starts an op. It and its successors must stay in place until the engine is idle. Only one chain may hold
// collectives, and only one the sends to, or the receives from, any peer.
MUST_USE enum status engine_start(struct engine *engine, struct op *op);

// Runs what can run, for a bounded time, and sets *moved if anything did. After a failure the engine is idle for good.
MUST_USE enum status engine_advance(struct engine *engine, bool *moved);

// The framings that an op with work to do is going to use. It need not have started.
unsigned engine_foresee_framings(const struct engine *engine, const struct op *op);

static inline bool engine_is_observed(const struct engine *engine) { return engine->observer != NULL; }
static inline bool engine_is_idle(const struct engine *engine) { return engine->running == NULL; }
