#include "api/submit.h"

#include <inttypes.h>

#include "api/config.h"
#include "bootstrap/bootstrap.h"
#include "comm/registry.h"
#include "comm/thread_group.h"
#include "exec/executor.h"

enum status check_datatype(ncclDataType_t datatype) {
  if ((unsigned)datatype < ncclNumTypes) return STATUS_OK;
  return FAIL(STATUS_ARGUMENT, "datatype is %d, and must be from 0 to %d", (int)datatype, ncclNumTypes - 1);
}

enum status refuse_operator(ncclRedOp_t op) {
  return FAIL(STATUS_ARGUMENT, "op %d is neither built in nor a live ncclRedOpCreatePreMulSum of this communicator",
              (int)op);
}

static __attribute__((noinline)) enum status resolve_operator(const struct comm *comm, const struct arguments *in,
                                                              struct call *call) {
  struct pre_mul_sum found;
  if (!registry_find_operator(comm->registry, (int)in->op, &found)) return refuse_operator(in->op);
  if (found.type != (enum datatype)in->datatype) {
    return FAIL(STATUS_ARGUMENT, "op was created for %s, but datatype is %s", datatype_traits[found.type].name,
                datatype_traits[in->datatype].name);
  }
  call->redop = REDOP_PRE_MUL_SUM;
  call->factor = found.factor;
  call->late_factor = found.late_factor;
  return STATUS_OK;
}

// The bytes that this rank uses of a buffer.
static inline size_t extent_bytes(const struct comm *comm, const struct arguments *in, enum extent extent,
                                  size_t bytes) {
  return !extent_is_used(extent, comm->rank == in->root) ? 0
         : extent_is_all(extent)                         ? bytes * (size_t)comm->ranks
                                                         : bytes;
}

static inline enum status check_buffer(const char *name, const void *buffer, size_t bytes, size_t element) {
  if (bytes == 0) return STATUS_OK;
  if (buffer == NULL) return FAIL(STATUS_ARGUMENT, "%s is NULL", name);
  if ((uintptr_t)buffer & (element - 1))
    return FAIL(STATUS_ARGUMENT, "%s %p is not aligned to its %zu-byte elements", name, buffer, element);
  return STATUS_OK;
}

static __attribute__((noinline)) enum status check_large_count(const struct comm *comm, const struct arguments *in) {
  const struct datatype_traits *type = &datatype_traits[in->datatype];
  // No address space is this large.
  if ((double)in->count * (double)type->bytes * (collective_has_parts(in->collective) ? comm->ranks : 1) <=
          (double)MAX_COUNT &&
      in->count <= MAX_COUNT)
    return STATUS_OK;
  return FAIL(STATUS_ARGUMENT, "count %zu of %s overflows the size of a buffer", in->count, type->name);
}

static inline enum status check_buffers(const struct comm *comm, const struct arguments *in,
                                        enum collective collective) {
  const struct collective_traits *traits = &collective_traits[collective];
  if (in->count > MAX_COUNT / MAX_RANKS / sizeof(double)) TRY(check_large_count(comm, in));
  size_t element = datatype_traits[in->datatype].bytes, bytes = in->count * element;
  size_t in_bytes = extent_bytes(comm, in, traits->input, bytes),
         out_bytes = extent_bytes(comm, in, traits->output, bytes);
  TRY(check_buffer("sendbuff", in->sendbuff, in_bytes, element));
  TRY(check_buffer("recvbuff", in->recvbuff, out_bytes, element));
  uintptr_t input = (uintptr_t)in->sendbuff, output = (uintptr_t)in->recvbuff;
  size_t own_part = (size_t)comm->rank * bytes;
  if (input >= output + out_bytes || output >= input + in_bytes || in_bytes == 0 || out_bytes == 0 ||
      input + (extent_is_all(traits->input) ? own_part : 0) == output + (extent_is_all(traits->output) ? own_part : 0))
    return STATUS_OK;
  return FAIL(STATUS_ARGUMENT, "sendbuff %p and recvbuff %p overlap without being in place", in->sendbuff,
              in->recvbuff);
}

static bool is_registered(const struct comm *comm, const struct arguments *in, const void *buffer, enum extent extent) {
  size_t bytes = extent_bytes(comm, in, extent, in->count * datatype_traits[in->datatype].bytes);
  return bytes == 0 || registry_covers(comm->registry, buffer, bytes);
}

// What few calls have: a config, a tuner plugin or a log.
static __attribute__((noinline)) enum status add_options(const struct comm *comm, const struct arguments *in,
                                                         struct task *task) {
  const struct collective_traits *traits = &collective_traits[in->collective];
  struct call_config config = {0};
  if (in->config != NULL) TRY(config_read_call(in->config, in->collective, &config));
  plan_key_add_config(&task->key, config);
  task->is_registered = comm->has_tuner && is_registered(comm, in, in->sendbuff, traits->input) &&
                        is_registered(comm, in, in->recvbuff, traits->output);
  if (!comm->logs_calls) return STATUS_OK;
  log_write(LOG_INFO, HERE,
            "%s: opCount %" PRIx64
            " sendbuff %p recvbuff %p count %zu datatype %d op %d root %d comm %p [nranks=%d] stream %p",
            traits->name, call_history_latest(&comm->bootstrap->call_history), in->sendbuff, in->recvbuff, in->count,
            (int)in->datatype, (int)in->op, in->root, (void *)in->comm, comm->ranks, (void *)in->stream);
  return STATUS_OK;
}

static __attribute__((cold, noinline)) enum status refuse_stopped(const struct comm *comm, enum collective collective) {
  if (comm_is_revoked(comm)) return FAIL(STATUS_USAGE, "comm has been revoked");
  if (atomic_load_explicit(&comm->is_finalized, memory_order_relaxed))
    return FAIL(STATUS_USAGE, "comm has been finalized");
  enum status status = error_slot_check(comm->first_error, STOP_ANY);
  executor_note_refusal(comm->executor);
  status_prefix("rank %d cannot start %s", comm->rank, collective_traits[collective].name);
  return status;
}

// Checks in NCCL's order, which decides the code when several things are wrong.
static enum status build_task(const struct comm *comm, const struct arguments *in, struct task *out) {
  if (error_slot_has(comm->first_error, STOP_ANY) || atomic_load_explicit(&comm->is_finalized, memory_order_relaxed))
    return refuse_stopped(comm, in->collective);
  if ((unsigned)in->root >= (unsigned)comm->ranks) {
    return FAIL(STATUS_ARGUMENT, "%s is %d, and must be from 0 to %d",
                collective_is_p2p(in->collective) ? "peer" : "root", in->root, comm->ranks - 1);
  }
  TRY(check_datatype(in->datatype));
  // Field by field: an initializer would clear the struct with a slow string instruction.
  out->key = plan_key_of(in->collective, in->count, (enum datatype)in->datatype, in->root);
  out->handle = in->comm;
  out->executor = comm->executor;
  out->stream = in->stream;
  out->call.input = in->sendbuff;
  out->call.output = in->recvbuff;
  out->call.redop = (enum redop)in->op;
  out->call.is_announced = false;
  out->call.factor = 0;
  out->call.late_factor = NULL;
  out->call.tile_source = NULL;
  if ((unsigned)in->op >= ncclNumOps) TRY(resolve_operator(comm, in, &out->call));
  // The commonest collective gets a copy of the checks in which its traits are constants.
  TRY(in->collective == COLLECTIVE_ALL_REDUCE ? check_buffers(comm, in, COLLECTIVE_ALL_REDUCE)
                                              : check_buffers(comm, in, in->collective));
  if (in->config != NULL || comm->has_tuner || comm->logs_calls) TRY(add_options(comm, in, out));
  return executor_classify(comm->executor, out);
}

// A small call spends most of its time here, so all that is not marked otherwise is inlined.
__attribute__((flatten)) enum status submit(const struct arguments *in) {
  struct comm *comm;
  struct task task;
  TRY(api_hold(in->comm, HOLD_DRIVING, &comm));
  bootstrap_note_thread(comm->bootstrap);
  enum status status = build_task(comm, in, &task);
  bool runs_now = status == STATUS_OK && !group_is_open() && executor_can_run(comm->executor, &task);
  if (runs_now) status = executor_run(comm->executor, &task);
  handle_release(in->comm, HOLD_DRIVING);
  return status != STATUS_OK || runs_now ? status : group_submit_task(&task);
}
