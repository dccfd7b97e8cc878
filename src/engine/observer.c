#include "engine/observer.h"

#include "base/clock.h"

// The interface wants the protocol before any byte has moved, so it comes from the links that the op is going to use.
static void announce(const struct engine *engine, struct call *call) {
  const struct plan *plan = call->plan;
  call->is_announced = true;
  if (plan->channels == 0) return;
  struct profiler_call told = {plan->collective,
                               call->input,
                               call->output,
                               plan->bytes / datatype_traits[plan->type].bytes,
                               plan->type,
                               plan->root,
                               plan->channels,
                               plan_algorithm_name(plan),
                               framings_protocol_name(engine_foresee_framings(engine, plan))};
  profiler_announce(&engine->setup.observer->profiler, &told, &call->handles);
}

static void start_channels(const struct engine *engine, const struct op *op) {
  for (struct call *call = op->call; call != NULL && !call->is_announced; call = call->successor)
    announce(engine, call);
  int64_t now_ns = clock_now_ns();
  for (int channel = 0; channel < op->plan->channels; channel++)
    profiler_start_channel(&engine->setup.observer->profiler, &op->call->handles, channel, now_ns);
}

__attribute__((noinline)) void observer_op_began(const struct engine *engine, struct op *op) {
  struct observer *observer = engine->setup.observer;
  if (observer->profiler.version != 0) start_channels(engine, op);
  if (observer->trace == NULL) return;
  const struct collective_traits *traits = &collective_traits[op->plan->collective];
  bool is_p2p = collective_is_p2p(op->plan->collective);
  struct trace_call call = {traits->name,
                            plan_algorithm_name(op->plan),
                            op->plan->chooser,
                            op->plan->bytes,
                            traits->rooted || is_p2p ? op->plan->root : -1,
                            (uint8_t)op->plan->channels,
                            (uint8_t)op->plan->type,
                            traits->reduces ? (uint8_t)op->call->redop : TRACE_UNSTATED,
                            is_p2p};
  op->start_ns = clock_now_ns();
  op->trace_ticket = trace_begin(observer->trace, &call, op->number, op->start_ns);
}

__attribute__((noinline)) void observer_cursor_ended(const struct engine *engine, struct op *op,
                                                     const struct cursor *cursor) {
  if (engine->setup.observer->profiler.version == 0) return;
  int stages = op->cursor_count / op->plan->channels, channel = (int)(cursor - op->cursors) / stages;
  for (int i = channel * stages; i < (channel + 1) * stages; i++) {
    if (op->cursors[i].step != NULL) return;
  }
  profiler_stop_channel(&engine->setup.observer->profiler, &op->call->handles, channel, clock_now_ns());
}

__attribute__((noinline)) void observer_op_ended(const struct engine *engine, struct op *op, bool is_done) {
  struct observer *observer = engine->setup.observer;
  if (observer->trace != NULL && op->trace_ticket != 0) {
    bool is_known = is_done || op->framings != 0;
    struct trace_outcome outcome = {is_known ? framings_protocol_name(op->framings) : "unknown",
                                    is_known ? framings_transport_name(op->framings) : "unknown", op->start_ns,
                                    clock_now_ns(), is_done ? TRACE_DONE : TRACE_FAILED};
    trace_end(observer->trace, op->trace_ticket, &outcome);
  }
  if (observer->profiler.version == 0) return;
  profiler_end_group(&observer->profiler);
  for (int channel = 0; channel < op->plan->channels && !is_done; channel++)
    profiler_stop_channel(&observer->profiler, &op->call->handles, channel, 0);
}
