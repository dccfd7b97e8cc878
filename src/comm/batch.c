#include "comm/batch.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "comm/enqueue.h"
#include "comm/overlap.h"
#include "comm/run.h"
#include "engine/wait.h"

// A non-blocking call that takes longer than this goes on in the background.
#define DETACH_NS MILLISECOND_NS

// A communicator in the batch.
struct party {
  struct comm *comm;
  ncclComm_t handle;
  int collectives;
};

struct batch {
  size_t count, capacity;
  struct item *items;
  struct access *accesses;  // room for overlaps_resolve
  bool has_overlaps;
  struct party *parties;    // those still running come first,
  struct engine **engines;  // and these are theirs
  size_t running;
  uint64_t hold;
  struct failure first_failure;
};

static bool grow(void *array, size_t count, size_t size) {
  void *old, *grown;
  memcpy(&old, array, sizeof old);
  if ((grown = realloc(old, count * size)) != NULL) memcpy(array, &grown, sizeof grown);
  return grown != NULL;
}

enum status batch_add(struct batch **owner, const struct call *call) {
  if (*owner == NULL) *owner = calloc(1, sizeof **owner);
  struct batch *batch = *owner;
  if (batch == NULL) return FAIL_NO_MEMORY("a group");
  if (batch->count == batch->capacity) {
    size_t capacity = 2 * batch->capacity + 4;
    if (!grow(&batch->items, capacity, sizeof *batch->items) ||
        !grow(&batch->accesses, ACCESSES_PER_ITEM * capacity, sizeof *batch->accesses) ||
        !grow(&batch->parties, capacity, sizeof *batch->parties) ||
        !grow(&batch->engines, capacity, sizeof(struct engine *))) {
      return FAIL_NO_MEMORY("a group");
    }
    batch->capacity = capacity;
  }
  batch->items[batch->count].snapshot = NULL;
  batch->items[batch->count++].call = *call;
  return STATUS_OK;
}

bool batch_is_empty(const struct batch *batch) { return batch == NULL || batch->count == 0; }

void batch_clear(struct batch *batch) {
  if (batch == NULL) return;
  while (batch->running > 0) handle_release(batch->parties[--batch->running].handle, batch->hold);
  batch->count = 0;
}

void batch_destroy(struct batch *batch) {
  if (batch == NULL) return;
  free(batch->items);
  free(batch->accesses);
  free(batch->parties);
  free(batch->engines);
  free(batch);
}

static struct party *party_of(struct batch *batch, ncclComm_t handle) {
  for (size_t i = batch->running; i-- > 0;) {
    if (batch->parties[i].handle == handle) return &batch->parties[i];
  }
  return NULL;
}

static enum status gather_parties(struct batch *batch) {
  batch->hold = HOLD_DRIVING;
  batch->first_failure.status = STATUS_OK;
  for (struct item *item = batch->items; item < batch->items + batch->count; item++) {
    struct party *party = party_of(batch, item->call.handle);
    if (party == NULL) {
      party = &batch->parties[batch->running];
      *party = (struct party){.handle = item->call.handle};
      if (handle_hold(party->handle, HOLD_DRIVING, &party->comm) != STATUS_OK) return STATUS_ARGUMENT;
      batch->engines[batch->running++] = &party->comm->engine;
      TRY(fault_check(&party->comm->member->halted));
      // From here on, the program polls for this work.
      if (atomic_load_explicit(&party->comm->has_failed_descent, memory_order_relaxed))
        comm_set_descent(party->comm, &(struct failure){.status = STATUS_OK});
    }
    item->comm = party->comm;
    party->collectives += !collective_is_point_to_point(item->call.collective);
  }
  return STATUS_OK;
}

static enum status prepare(struct batch *batch, float *cost) {
  TRY(gather_parties(batch));
  TRY(items_pair_own_transfers(batch->items, &batch->count));
  for (struct item *item = batch->items; item < batch->items + batch->count; item++)
    TRY(run_prepare(item->comm, &item->call, party_of(batch, item->call.handle)->collectives, &item->op, cost));
  return STATUS_OK;
}

static struct op **tail_of(const struct item *item) {
  return &item->comm->queue_tails[op_queue(&item->op, item->comm->ranks)];
}

static void form_queues(struct batch *batch) {
  for (struct item *item = batch->items; item < batch->items + batch->count; item++) {
    struct op **tail = tail_of(item);
    item->is_head = *tail == NULL;
    if (*tail != NULL) (*tail)->successor = &item->op;
    *tail = &item->op;
  }
  for (struct item *item = batch->items; item < batch->items + batch->count; item++) *tail_of(item) = NULL;
}

// Lets go of a communicator at once, since another thread may be waiting to abort it.
static void dismiss(struct batch *batch, size_t index, enum status status) {
  struct party party = batch->parties[index];
  if (status != STATUS_OK) fault_raise(&party.comm->failed_call, run_report_failure(party.comm, status));
  if (status != STATUS_OK && batch->first_failure.status == STATUS_OK) failure_save(&batch->first_failure, status);
  for (struct item *item = batch->items; item < batch->items + batch->count; item++) {
    if (item->comm != party.comm) continue;
    if (item->op.is_done) run_record(party.comm, &item->op);
    item->is_head = false;
  }
  batch->parties[index] = batch->parties[--batch->running];
  batch->engines[index] = batch->engines[batch->running];
  handle_release(party.handle, batch->hold);
}

static void start(struct batch *batch) {
  form_queues(batch);
  for (struct item *item = batch->items; item < batch->items + batch->count; item++) {
    enum status status = item->is_head ? engine_start(&item->comm->engine, &item->op) : STATUS_OK;
    if (status != STATUS_OK) dismiss(batch, (size_t)(party_of(batch, item->call.handle) - batch->parties), status);
  }
}

// A deadline of 0 is none.
static void drive(struct batch *batch, int64_t deadline_ns) {
  struct waiter waiter = {0};
  while (batch->running > 0 && (deadline_ns == 0 || clock_now_ns() < deadline_ns)) {
    bool moved = false;
    for (size_t i = batch->running; i-- > 0;) {
      enum status status = engine_advance(batch->engines[i], &moved);
      if (!engine_is_idle(batch->engines[i])) continue;
      waiter_reset(&waiter, batch->engines, batch->running);
      dismiss(batch, i, status);
      moved = true;
    }
    if (moved) {
      waiter_reset(&waiter, batch->engines, batch->running);
    } else {
      waiter_idle(&waiter, batch->engines, batch->running);
    }
  }
  waiter_reset(&waiter, batch->engines, batch->running);
}

// Failures reach the program through each communicator's stored error.
static void *drive_in_background(void *batch) {
  drive(batch, 0);
  batch_destroy(batch);
  return NULL;
}

static bool detach(struct batch *batch) {
  for (size_t i = 0; i < batch->running; i++) handle_hold_more(batch->parties[i].handle, HOLD_BUSY);
  batch->hold += HOLD_BUSY;
  return thread_start("tutti-progress", drive_in_background, batch, NULL) == STATUS_OK;
}

static bool must_queue(const struct batch *batch) {
  for (const struct item *item = batch->items; item < batch->items + batch->count; item++) {
    if (enqueue_is_needed(item->comm, &item->call)) return true;
  }
  return batch->has_overlaps;
}

static enum status queue(struct batch *batch) {
  cudaStream_t awaited = NULL;
  enum status status = batch->has_overlaps ? enqueue_phases(batch->items, batch->count, &awaited)
                                           : enqueue_items(batch->items, batch->count, &awaited);
  batch_clear(batch);
  return enqueue_await(awaited, status);
}

enum status batch_run(struct batch **owner, bool may_detach) {
  struct batch *batch = *owner;
  if (batch_is_empty(batch)) return STATUS_OK;
  enum status status = prepare(batch, &(float){0});
  if (status == STATUS_OK) status = overlaps_resolve(batch->items, batch->count, batch->accesses, &batch->has_overlaps);
  if (status == STATUS_OK && must_queue(batch)) return queue(batch);
  if (status == STATUS_OK) {
    for (size_t i = 0; i < batch->running; i++) may_detach &= batch->parties[i].comm->config.is_non_blocking;
    start(batch);
    if (may_detach) drive(batch, clock_now_ns() + DETACH_NS);
    if (may_detach && batch->running > 0 && detach(batch)) {
      *owner = NULL;
      return STATUS_IN_PROGRESS;
    }
    drive(batch, 0);
    status = failure_restore(&batch->first_failure);
  }
  batch_clear(batch);
  return status;
}

enum status batch_simulate(struct batch *batch, float *cost) {
  enum status status = batch_is_empty(batch) ? STATUS_OK : prepare(batch, cost);
  batch_clear(batch);
  return status;
}
