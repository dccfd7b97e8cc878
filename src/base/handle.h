// The handles of communicators. An ncclComm_t is an index and a generation in a table that is never freed, so a stale
// or racing call gets an error and never touches freed memory.
// Threads: any.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"
#include "tutti/nccl.h"

struct comm;

enum { MAX_COMMUNICATORS = 1 << 14 };

// Ways to hold a handle, which keep its communicator alive. They add up.
#define HOLD_SHARED UINT64_C(1)
#define HOLD_BUSY (HOLD_SHARED | UINT64_C(1) << 16)  // work goes on in the background: ncclInProgress
#define HOLD_DRIVING (UINT64_C(1) << 30)             // runs the engine, which one thread may do at a time

// The new handle is held with HOLD_BUSY.
MUST_USE enum status handle_create(struct comm *comm, ncclComm_t *out);

// Fails with STATUS_ARGUMENT for a handle that is null, invalid or closed, and with STATUS_IN_PROGRESS for one that is
// busy or, when driving, already driven.
MUST_USE enum status handle_hold(ncclComm_t handle, uint64_t hold, struct comm **out);

// Holds it shared, even while it is busy.
MUST_USE enum status handle_peek(ncclComm_t handle, struct comm **out);

// For a handle that the caller holds. Once it is false, the caller sees what the work in the background has done.
bool handle_is_busy(ncclComm_t handle);

// For a handle that the caller holds already.
void handle_hold_more(ncclComm_t handle, uint64_t hold);

void handle_release(ncclComm_t handle, uint64_t hold);

// Whether some thread is driving it.
bool handle_is_driven(ncclComm_t handle);

// Refuses new holders and releases the caller's hold. For the first caller, it then waits until the other holders have
// gone, frees the handle and returns true.
bool handle_close(ncclComm_t handle, uint64_t hold);
