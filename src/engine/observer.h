// Reports an engine's ops to a trace, a profiler plugin, or both.
// Threads: whoever drives the engine.
#pragma once
#include "engine/engine.h"
#include "plugin/profiler.h"
#include "trace/trace.h"

struct observer {
  struct trace *trace;  // owned; or NULL
  struct profiler profiler;
};

// The engine calls these if it has an observer. Every op that begins also ends.
void observer_op_began(const struct engine *engine, struct op *op);
void observer_cursor_ended(const struct engine *engine, struct op *op, const struct cursor *cursor);
void observer_op_ended(const struct engine *engine, struct op *op, bool is_done);

// The ops that were started since the engine last advanced are one group.
static inline void observer_advancing(struct observer *observer) {
  if (observer->profiler.is_in_group) profiler_end_group(&observer->profiler);
}
