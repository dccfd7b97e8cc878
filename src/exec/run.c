#include "exec/run.h"

#include <inttypes.h>

#include "base/hash.h"
#include "engine/wait.h"

static struct plan make_plan(const struct call *call, size_t bytes, const struct choice *choice) {
  bool is_p2p = collective_is_p2p(call->collective);
  struct plan plan = {choice->schedule, choice->protocol, .bytes = bytes, .chunk_bytes = choice->chunk_bytes,
                      .chooser = choice->chooser};
  size_t even = divide_up(bytes, (size_t)choice->channels);
  plan.share_bytes = round_up(even, even >= 16 * (size_t)CACHE_LINE_BYTES ? CACHE_LINE_BYTES : CHUNK_UNIT_BYTES);
  // An empty transfer still takes its place in the order, so it sends a frame.
  plan.channels = bytes > 0 ? (int)divide_up(bytes, plan.share_bytes) : is_p2p;
  struct call_fields terms = {is_p2p ? COLLECTIVE_SEND : call->collective,
                              call->count,
                              call->type,
                              .algorithm = schedule_algorithm(plan.schedule),
                              .variant = schedule_variant(plan.schedule),
                              .protocol = plan.protocol,
                              .channels = plan.channels,
                              .chunk_bytes = plan.chunk_bytes};
  plan.signature = signature_begin(&terms);
  return plan;
}

static bool is_registered(struct comm *comm, const struct call *call, size_t bytes) {
  const struct collective_traits *traits = &collective_traits[call->collective];
  const void *buffers[] = {call->input, call->output};
  enum extent extents[] = {traits->input, traits->output};
  for (int i = 0; i < 2; i++) {
    size_t length = bytes * (extent_is_all(extents[i]) ? (size_t)comm->ranks : 1);
    if (extent_is_used(extents[i], call->root == comm->rank) && !registry_covers(&comm->registry, buffers[i], length))
      return false;
  }
  return true;
}

// Both ends of a transfer must reach one choice, so they ask one question.
static struct tuner_query query_of(const struct call *call) {
  return (struct tuner_query){call->collective == COLLECTIVE_RECV ? COLLECTIVE_SEND : call->collective,
                              call->count * datatype_traits[call->type].bytes, call->call_config};
}

static __attribute__((noinline)) void plan_copy(const struct call *call, struct plan *plan) {
  struct choice copy = {SCHEDULE_COPY, PROTOCOL_SIMPLE, 1, MAX_CHUNK_BYTES, .chooser = "model"};
  *plan = make_plan(call, call->count * datatype_traits[call->type].bytes, &copy);
}

static __attribute__((noinline)) enum status ask_cost_model(struct comm *comm, const struct call *call,
                                                            struct cached_plan *out) {
  struct tuner_query tuner_query = query_of(call);
  TRY(chooser_list_options(&comm->chooser, &tuner_query, &out->options));
  out->plan = make_plan(call, tuner_query.bytes, &out->options.best);
  return STATUS_OK;
}

// Its answer is never cached, since it may count calls.
static __attribute__((noinline)) void ask_plugin(struct comm *comm, const struct call *call, int grouped,
                                                 const struct options *options, struct plan *plan, float *cost) {
  struct tuner_query tuner_query = query_of(call);
  struct choice choice =
      chooser_ask_plugin(&comm->chooser, &tuner_query, options, grouped, is_registered(comm, call, tuner_query.bytes));
  *plan = make_plan(call, tuner_query.bytes, &choice);
  *cost = choice.cost;
}

static inline enum status find_plan(struct comm *comm, const struct call *call, int grouped, struct plan *plan,
                                    float *cost) {
  if (call_is_to_self(call, comm->rank)) {
    plan_copy(call, plan);
    return STATUS_OK;
  }
  uint64_t key = call->count << 8 | call->collective << 4 | call->type;
  struct cached_plan *cached = &comm->plans[hash_slot(key, CACHED_PLAN_BITS)];
  bool has_call_config =
      call->call_config.cells != 0 || call->call_config.fewest_channels != 0 || call->call_config.most_channels != 0;
  if (cached->key != key + 1 || has_call_config) {
    cached->key = 0;
    TRY(ask_cost_model(comm, call, cached));
    cached->key = has_call_config ? 0 : key + 1;
  }
  *plan = cached->plan;
  *cost = call->count > 0 ? cached->options.best.cost : 0;
  if (chooser_has_plugin_for(&comm->chooser, call->collective) && call->count > 0)
    ask_plugin(comm, call, grouped, &cached->options, plan, cost);
  return STATUS_OK;
}

enum status run_prepare(struct comm *comm, const struct call *call, int grouped, struct op *op, float *cost) {
  TRY(find_plan(comm, call, grouped, &op->plan, cost));
  op->collective = call->collective;
  op->redop = call->op;
  op->root = call->root;
  op->input = call->input;
  op->output = call->output;
  op->late_factor = call->late_factor;
  op->tile_source = NULL;
  op->successor = NULL;
  op->is_done = op->observed.is_announced = false;
  reduction_init(&op->reduction, comm->kernels, call->type, call->op, comm->ranks, call->factor);
  return STATUS_OK;
}

bool run_describe_last(const struct comm *comm, tuttiCallInfo_t *out) {
  const struct last_call *last = &comm->last_call;
  if (last->number == 0) return false;
  *out = (tuttiCallInfo_t){
      .size = sizeof *out,
      .collective = collective_traits[last->collective].name,
      .algorithm = plan_algorithm_name(&last->plan),
      .protocol = framings_protocol_name(last->framings),
      .transport = framings_transport_name(last->framings),
      .chooser = last->plan.chooser,
      .number = last->number,
      .bytes = last->plan.bytes,
      .chunkBytes = last->plan.chunk_bytes,
      .channels = last->plan.channels,
  };
  for (int framing = 0; framing < FRAMINGS; framing++) out->frames += comm->link_table->frames[framing];
  return true;
}

void run_record(struct comm *comm, const struct op *op) {
  comm->last_call = (struct last_call){op->collective, op->plan, op->number, op->framings};
  tuttiCallInfo_t ran;
  if (!comm->logs_choices || op->collective >= TUNED_COLLECTIVES || op->framings == 0 || !run_describe_last(comm, &ran))
    return;
  log_write(LOG_INFO, HERE, "%s: %zu Bytes -> Algo %s proto %s channel{Lo..Hi}={0..%d}", ran.collective, ran.bytes,
            ran.algorithm, ran.protocol, ran.channels - 1);
}

enum status run_report_failure(struct comm *comm, enum status status) {
  struct error error;
  error_save(&error, status);
  if (error_slot_check(&comm->bootstrap->first_error) == STATUS_OK) bootstrap_fail(comm->bootstrap, status);
  const struct op *op = comm->engine.failed;
  struct call_fields terms = op_fields(op);
  status_describe(error.site, 0, "rank %d failed in call %" PRIu64 ", %s: %s", comm->rank, op->number,
                  call_describe(&terms).text, error.message);
  return status;
}

enum status run_alone(struct comm *comm, const struct call *call) {
  struct op op;
  float cost;
  TRY(run_prepare(comm, call, 1, &op, &cost));
  struct engine *engine = &comm->engine;
  struct waiter waiter = {0};
  enum status status = engine_start(engine, &op);
  while (!engine_is_idle(engine)) {
    bool moved = false;
    status = engine_advance(engine, &moved);
    if (moved || status != STATUS_OK) {
      waiter_reset(&waiter, &engine, 1);
    } else {
      waiter_idle(&waiter, &engine, 1);
    }
  }
  if (status != STATUS_OK) return run_report_failure(comm, status);
  run_record(comm, &op);
  return STATUS_OK;
}
