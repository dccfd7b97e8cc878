#include "exec/call_group.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/wait.h"
#include "exec/enqueue.h"
#include "exec/overlap.h"
#include "exec/run.h"

// A non-blocking call that takes longer than this goes on in the background.
#define DETACH_NS MILLISECOND_NS

// A communicator in the group.
struct group_comm {
  struct comm *comm;
  ncclComm_t handle;
  int collectives;
};

struct call_group {
  size_t count, capacity;
  struct group_call *group_calls;
  struct access *accesses;  // room for overlaps_resolve
  bool has_overlaps;
  struct group_comm *group_comms;  // those still running come first,
  struct engine **engines;         // and these are theirs
  size_t running;
  uint64_t hold;
  struct error first_error;
};

static bool grow(void *array, size_t count, size_t size) {
  void *old, *grown;
  memcpy(&old, array, sizeof old);
  if ((grown = realloc(old, count * size)) != NULL) memcpy(array, &grown, sizeof grown);
  return grown != NULL;
}

enum status call_group_add(struct call_group **owner, const struct call *call) {
  if (*owner == NULL) *owner = calloc(1, sizeof **owner);
  struct call_group *call_group = *owner;
  if (call_group == NULL) return FAIL_NO_MEMORY("a group");
  if (call_group->count == call_group->capacity) {
    size_t capacity = 2 * call_group->capacity + 4;
    if (!grow(&call_group->group_calls, capacity, sizeof *call_group->group_calls) ||
        !grow(&call_group->accesses, ACCESSES_PER_CALL * capacity, sizeof *call_group->accesses) ||
        !grow(&call_group->group_comms, capacity, sizeof *call_group->group_comms) ||
        !grow(&call_group->engines, capacity, sizeof(struct engine *))) {
      return FAIL_NO_MEMORY("a group");
    }
    call_group->capacity = capacity;
  }
  call_group->group_calls[call_group->count].snapshot = NULL;
  call_group->group_calls[call_group->count++].call = *call;
  return STATUS_OK;
}

bool call_group_is_empty(const struct call_group *call_group) { return call_group == NULL || call_group->count == 0; }

void call_group_clear(struct call_group *call_group) {
  if (call_group == NULL) return;
  while (call_group->running > 0)
    handle_release(call_group->group_comms[--call_group->running].handle, call_group->hold);
  call_group->count = 0;
}

void call_group_destroy(struct call_group *call_group) {
  if (call_group == NULL) return;
  free(call_group->group_calls);
  free(call_group->accesses);
  free(call_group->group_comms);
  free(call_group->engines);
  free(call_group);
}

static struct group_comm *group_comm_of(struct call_group *call_group, ncclComm_t handle) {
  for (size_t i = call_group->running; i-- > 0;) {
    if (call_group->group_comms[i].handle == handle) return &call_group->group_comms[i];
  }
  return NULL;
}

static enum status hold_comms(struct call_group *call_group) {
  call_group->hold = HOLD_DRIVING;
  call_group->first_error.status = STATUS_OK;
  for (struct group_call *group_call = call_group->group_calls;
       group_call < call_group->group_calls + call_group->count; group_call++) {
    struct group_comm *group_comm = group_comm_of(call_group, group_call->call.handle);
    if (group_comm == NULL) {
      group_comm = &call_group->group_comms[call_group->running];
      *group_comm = (struct group_comm){.handle = group_call->call.handle};
      if (handle_hold(group_comm->handle, HOLD_DRIVING, &group_comm->comm) != STATUS_OK) return STATUS_ARGUMENT;
      call_group->engines[call_group->running++] = &group_comm->comm->engine;
      TRY(error_slot_check(&group_comm->comm->bootstrap->first_error));
      // From here on, the program polls for this work.
      if (atomic_load_explicit(&group_comm->comm->has_child_error, memory_order_relaxed))
        comm_set_child_error(group_comm->comm, &(struct error){.status = STATUS_OK});
    }
    group_call->comm = group_comm->comm;
    group_comm->collectives += !collective_is_p2p(group_call->call.collective);
  }
  return STATUS_OK;
}

static enum status prepare(struct call_group *call_group, float *cost) {
  TRY(hold_comms(call_group));
  TRY(group_calls_pair_self_p2p(call_group->group_calls, &call_group->count));
  for (struct group_call *group_call = call_group->group_calls;
       group_call < call_group->group_calls + call_group->count; group_call++)
    TRY(run_prepare(group_call->comm, &group_call->call,
                    group_comm_of(call_group, group_call->call.handle)->collectives, &group_call->op, cost));
  return STATUS_OK;
}

static struct op **tail_of(const struct group_call *group_call) {
  return &group_call->comm->queue_tails[op_queue(&group_call->op, group_call->comm->ranks)];
}

static void form_queues(struct call_group *call_group) {
  for (struct group_call *group_call = call_group->group_calls;
       group_call < call_group->group_calls + call_group->count; group_call++) {
    struct op **tail = tail_of(group_call);
    group_call->is_head = *tail == NULL;
    if (*tail != NULL) (*tail)->successor = &group_call->op;
    *tail = &group_call->op;
  }
  for (struct group_call *group_call = call_group->group_calls;
       group_call < call_group->group_calls + call_group->count; group_call++)
    *tail_of(group_call) = NULL;
}

// Lets go of a communicator at once, since another thread may be waiting to abort it.
static void dismiss(struct call_group *call_group, size_t index, enum status status) {
  struct group_comm group_comm = call_group->group_comms[index];
  if (status != STATUS_OK) error_slot_set(&group_comm.comm->failed_call, run_report_failure(group_comm.comm, status));
  if (status != STATUS_OK && call_group->first_error.status == STATUS_OK) error_save(&call_group->first_error, status);
  for (struct group_call *group_call = call_group->group_calls;
       group_call < call_group->group_calls + call_group->count; group_call++) {
    if (group_call->comm != group_comm.comm) continue;
    if (group_call->op.is_done) run_record(group_comm.comm, &group_call->op);
    group_call->is_head = false;
  }
  call_group->group_comms[index] = call_group->group_comms[--call_group->running];
  call_group->engines[index] = call_group->engines[call_group->running];
  handle_release(group_comm.handle, call_group->hold);
}

static void start(struct call_group *call_group) {
  form_queues(call_group);
  for (struct group_call *group_call = call_group->group_calls;
       group_call < call_group->group_calls + call_group->count; group_call++) {
    enum status status = group_call->is_head ? engine_start(&group_call->comm->engine, &group_call->op) : STATUS_OK;
    if (status != STATUS_OK)
      dismiss(call_group, (size_t)(group_comm_of(call_group, group_call->call.handle) - call_group->group_comms),
              status);
  }
}

// A deadline of 0 is none.
static void drive(struct call_group *call_group, int64_t deadline_ns) {
  struct waiter waiter = {0};
  while (call_group->running > 0 && (deadline_ns == 0 || clock_now_ns() < deadline_ns)) {
    bool moved = false;
    for (size_t i = call_group->running; i-- > 0;) {
      enum status status = engine_advance(call_group->engines[i], &moved);
      if (!engine_is_idle(call_group->engines[i])) continue;
      waiter_reset(&waiter, call_group->engines, call_group->running);
      dismiss(call_group, i, status);
      moved = true;
    }
    if (moved) {
      waiter_reset(&waiter, call_group->engines, call_group->running);
    } else {
      waiter_idle(&waiter, call_group->engines, call_group->running);
    }
  }
  waiter_reset(&waiter, call_group->engines, call_group->running);
}

// Failures reach the program through each communicator's stored error.
static void *drive_in_background(void *call_group) {
  drive(call_group, 0);
  call_group_destroy(call_group);
  return NULL;
}

static bool detach(struct call_group *call_group) {
  for (size_t i = 0; i < call_group->running; i++) handle_hold_more(call_group->group_comms[i].handle, HOLD_BUSY);
  call_group->hold += HOLD_BUSY;
  return thread_start("tutti-progress", drive_in_background, call_group, NULL) == STATUS_OK;
}

static bool must_queue(const struct call_group *call_group) {
  for (const struct group_call *group_call = call_group->group_calls;
       group_call < call_group->group_calls + call_group->count; group_call++) {
    if (enqueue_is_needed(group_call->comm, &group_call->call)) return true;
  }
  return call_group->has_overlaps;
}

static enum status queue(struct call_group *call_group) {
  cudaStream_t awaited = NULL;
  enum status status = call_group->has_overlaps ? enqueue_phases(call_group->group_calls, call_group->count, &awaited)
                                                : enqueue_calls(call_group->group_calls, call_group->count, &awaited);
  call_group_clear(call_group);
  return enqueue_await(awaited, status);
}

enum status call_group_run(struct call_group **owner, bool may_detach) {
  struct call_group *call_group = *owner;
  if (call_group_is_empty(call_group)) return STATUS_OK;
  enum status status = prepare(call_group, &(float){0});
  if (status == STATUS_OK)
    status =
        overlaps_resolve(call_group->group_calls, call_group->count, call_group->accesses, &call_group->has_overlaps);
  if (status == STATUS_OK && must_queue(call_group)) return queue(call_group);
  if (status == STATUS_OK) {
    for (size_t i = 0; i < call_group->running; i++)
      may_detach &= call_group->group_comms[i].comm->config.is_non_blocking;
    start(call_group);
    if (may_detach) drive(call_group, clock_now_ns() + DETACH_NS);
    if (may_detach && call_group->running > 0 && detach(call_group)) {
      *owner = NULL;
      return STATUS_IN_PROGRESS;
    }
    drive(call_group, 0);
    status = error_restore(&call_group->first_error);
  }
  call_group_clear(call_group);
  return status;
}

enum status call_group_simulate(struct call_group *call_group, float *cost) {
  enum status status = call_group_is_empty(call_group) ? STATUS_OK : prepare(call_group, cost);
  call_group_clear(call_group);
  return status;
}
