#include "engine/observer.h"

#include "base/clock.h"

// The interface wants the protocol before any byte has moved, so it comes from the links that the op is going to use.
static void announce(const struct engine *engine, struct op *op) {
  op->observed.is_announced = true;
  if (op->plan.channels == 0) return;
  struct profiler_call call = {op->collective,
                               op->input,
                               op->output,
                               op->plan.bytes / datatype_traits[op->reduction.type].bytes,
                               op->reduction.type,
                               op->root,
                               op->plan.channels,
                               plan_algorithm_name(&op->plan),
                               framings_protocol_name(engine_foresee_framings(engine, op))};
  profiler_announce(&engine->observer->profiler, &call, &op->observed.handles);
}

static void start_channels(const struct engine *engine, struct op *op) {
  int channels = op->plan.channels;
  for (struct op *queued = op; queued != NULL && !queued->observed.is_announced; queued = queued->successor)
    announce(engine, queued);
  int64_t now_ns = clock_now_ns();
  for (int channel = 0; channel < channels; channel++)
    profiler_start_channel(&engine->observer->profiler, &op->observed.handles, channel, now_ns);
}

void observer_op_began(const struct engine *engine, struct op *op) {
  struct observer *observer = engine->observer;
  if (observer->profiler.version != 0) start_channels(engine, op);
  if (observer->trace == NULL) return;
  const struct collective_traits *traits = &collective_traits[op->collective];
  bool is_p2p = collective_is_p2p(op->collective);
  struct trace_call call = {traits->name,
                            plan_algorithm_name(&op->plan),
                            op->plan.chooser,
                            op->plan.bytes,
                            traits->rooted || is_p2p ? op->root : -1,
                            (uint8_t)op->plan.channels,
                            (uint8_t)op->reduction.type,
                            traits->reduces ? (uint8_t)op->redop : TRACE_UNSTATED,
                            is_p2p};
  op->observed.start_ns = clock_now_ns();
  op->observed.ticket = trace_begin(observer->trace, &call, op->number, op->observed.start_ns);
}

void observer_cursor_ended(const struct engine *engine, struct op *op, const struct cursor *cursor) {
  if (engine->observer->profiler.version == 0) return;
  int stages = op->cursor_count / op->plan.channels, channel = (int)(cursor - op->cursors) / stages;
  for (int i = channel * stages; i < (channel + 1) * stages; i++) {
    if (op->cursors[i].step != NULL) return;
  }
  profiler_stop_channel(&engine->observer->profiler, &op->observed.handles, channel, clock_now_ns());
}

void observer_op_ended(const struct engine *engine, struct op *op, bool is_done) {
  struct observer *observer = engine->observer;
  if (observer->trace != NULL && op->observed.ticket != 0) {
    bool is_known = is_done || op->framings != 0;
    struct trace_outcome outcome = {is_known ? framings_protocol_name(op->framings) : "unknown",
                                    is_known ? framings_transport_name(op->framings) : "unknown", op->observed.start_ns,
                                    clock_now_ns(), is_done ? TRACE_DONE : TRACE_FAILED};
    trace_end(observer->trace, op->observed.ticket, &outcome);
  }
  if (observer->profiler.version == 0) return;
  profiler_end_group(&observer->profiler);
  for (int channel = 0; channel < op->plan.channels && !is_done; channel++)
    profiler_stop_channel(&observer->profiler, &op->observed.handles, channel, 0);
}
