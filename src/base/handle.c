#include "base/handle.h"

#include <stdatomic.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/lock.h"

// A slot's state: 16 bits of holders, 14 of busy holders, a spare, open or not, and 32 bits of generation.
#define HOLDERS UINT64_C(0xffff)
#define BUSY (UINT64_C(0x3fff) << 16)
#define OPEN (UINT64_C(1) << 31)
enum { GENERATION_SHIFT = 32, SLOTS = MAX_COMMUNICATORS, TAG_SHIFT = 16, TAG = 0x7771 };

// Holds are acquired and released, so each holder sees what the last one did.
static struct slot {
  _Alignas(2 * CACHE_LINE_BYTES) _Atomic uint64_t state;
  // Apart from the state, so that a call ends with a plain store: an atomic operation would wait for its last frame to
  // leave the core.
  atomic_uint is_driven;
  struct comm *comm;  // written under LOCK_HANDLES, while the slot is closed
} slots[SLOTS];
static size_t slots_used;

static uint64_t bits_of(ncclComm_t handle) { return (uintptr_t)handle; }
static struct slot *slot_of(ncclComm_t handle) { return &slots[bits_of(handle) % SLOTS]; }

// The child has none of the sockets, memory and threads behind them.
static void close_all_after_fork(void) {
  for (size_t i = 0; i < slots_used; i++) atomic_fetch_and_explicit(&slots[i].state, ~OPEN, memory_order_relaxed);
}

enum status handle_create(struct comm *comm, ncclComm_t *out) {
  lock_take(LOCK_HANDLES);
  lock_on_fork(LOCK_HANDLES, close_all_after_fork);
  size_t index = 0;
  while (index < SLOTS && slots[index].comm != NULL) index++;
  if (index < SLOTS) {
    slots_used = max_size(slots_used, index + 1);
    slots[index].comm = comm;
    uint64_t generation = ((atomic_load_explicit(&slots[index].state, memory_order_relaxed) >> GENERATION_SHIFT) + 1)
                          << GENERATION_SHIFT;
    atomic_store_explicit(&slots[index].state, generation | OPEN | HOLD_BUSY, memory_order_release);
    *out =
        (ncclComm_t)(uintptr_t)(generation | (uint64_t)TAG << TAG_SHIFT | index);  // NOLINT(performance-no-int-to-ptr)
  }
  lock_drop(LOCK_HANDLES);
  return index < SLOTS ? STATUS_OK
                       : FAIL(STATUS_SYSTEM, "this process has %d communicators already; destroy some", SLOTS);
}

static inline enum status check_handle(ncclComm_t handle) {
  if ((uint32_t)bits_of(handle) / SLOTS == ((uint32_t)TAG << TAG_SHIFT) / SLOTS) return STATUS_OK;
  if (handle == NULL) return FAIL(STATUS_ARGUMENT, "comm is NULL");
  return FAIL(STATUS_ARGUMENT, "comm %p is not a communicator of this library", (void *)handle);
}

static inline enum status check_state(ncclComm_t handle, uint64_t state, uint64_t refused_bits) {
  uint64_t generation = UINT64_MAX << GENERATION_SHIFT, open = (bits_of(handle) & generation) | OPEN;
  if ((state & (generation | OPEN | refused_bits)) == open) return STATUS_OK;
  if ((state & (generation | OPEN)) == open)
    return FAIL(STATUS_IN_PROGRESS, "comm is still in progress; poll ncclCommGetAsyncError until it is done");
  return FAIL(STATUS_ARGUMENT, "comm %p has been destroyed or aborted, or was made before a fork", (void *)handle);
}

static enum status hold_unless(ncclComm_t handle, uint64_t hold, uint64_t refused_bits, struct comm **out) {
  TRY(check_handle(handle));
  struct slot *slot = slot_of(handle);
  uint64_t state = atomic_load_explicit(&slot->state, memory_order_relaxed);
  do {
    TRY(check_state(handle, state, refused_bits));
  } while (!atomic_compare_exchange_weak_explicit(&slot->state, &state, state + hold, memory_order_acquire,
                                                  memory_order_relaxed));
  *out = slot->comm;
  return STATUS_OK;
}

// The driver sets its flag and then reads the state, and handle_close does the reverse, so one of them sees the other.
static inline enum status hold_driving(ncclComm_t handle, struct comm **out) {
  TRY(check_handle(handle));
  struct slot *slot = slot_of(handle);
  TRY(check_state(handle, atomic_load_explicit(&slot->state, memory_order_relaxed), BUSY));
  if (atomic_exchange_explicit(&slot->is_driven, 1, memory_order_seq_cst))
    return FAIL(STATUS_IN_PROGRESS, "comm is in use by another thread; only one may call it at a time");
  enum status status = check_state(handle, atomic_load_explicit(&slot->state, memory_order_seq_cst), BUSY);
  if (status == STATUS_OK) {
    *out = slot->comm;
  } else {
    handle_release(handle, HOLD_DRIVING);
  }
  return status;
}

enum status handle_hold(ncclComm_t handle, uint64_t hold, struct comm **out) {
  return hold == HOLD_DRIVING ? hold_driving(handle, out) : hold_unless(handle, hold, BUSY, out);
}

enum status handle_peek(ncclComm_t handle, struct comm **out) { return hold_unless(handle, HOLD_SHARED, 0, out); }

bool handle_is_busy(ncclComm_t handle) {
  return atomic_load_explicit(&slot_of(handle)->state, memory_order_acquire) & BUSY;
}

void handle_hold_more(ncclComm_t handle, uint64_t hold) {
  atomic_fetch_add_explicit(&slot_of(handle)->state, hold, memory_order_relaxed);
}

void handle_release(ncclComm_t handle, uint64_t hold) {
  // In this order, a thread that finds the handle no longer busy can also drive it.
  if (hold & HOLD_DRIVING) atomic_store_explicit(&slot_of(handle)->is_driven, 0, memory_order_release);
  if (hold != HOLD_DRIVING)
    atomic_fetch_sub_explicit(&slot_of(handle)->state, hold & ~HOLD_DRIVING, memory_order_release);
}

bool handle_is_driven(ncclComm_t handle) {
  // A write, so that whoever drives it later sees what the caller has done before asking.
  return atomic_fetch_add_explicit(&slot_of(handle)->is_driven, 0, memory_order_seq_cst);
}

bool handle_close(ncclComm_t handle, uint64_t hold) {
  struct slot *slot = slot_of(handle);
  bool is_first = atomic_fetch_and_explicit(&slot->state, ~OPEN, memory_order_seq_cst) & OPEN;
  handle_release(handle, hold);
  if (!is_first) return false;
  // A driver may become a holder before it lets go, so drivers are awaited first.
  while (handle_is_driven(handle) || (atomic_load_explicit(&slot->state, memory_order_acquire) & HOLDERS))
    clock_sleep(100 * MICROSECOND_NS);
  lock_take(LOCK_HANDLES);
  slot->comm = NULL;
  lock_drop(LOCK_HANDLES);
  return true;
}
