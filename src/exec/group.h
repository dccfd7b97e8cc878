// Tasks that are submitted together, on any number of communicators. The caller runs them if it has to wait for them
// all anyway and their executors are idle. Otherwise they are queued for the progress thread, which then owns the
// group. Threads: a group belongs to the thread that fills it, until it is queued. From then on it is under
// LOCK_PROGRESS.
#pragma once
#include "exec/overlap.h"

struct task_group {
  size_t count, capacity;
  struct task *tasks;
  size_t executor_count;
  struct executor **executors;  // whose handles the caller holds
  struct access *accesses;      // room for overlaps_resolve
  struct cuda_task *cuda_tasks;
  size_t cuda_capacity;
  bool has_overlaps;
  struct overlaps overlaps;

  bool is_queued;
  size_t users;  // its tasks that have yet to end, and the thread that submits it
  struct task_group *next_spare;
};

// Copies the task to the end of *group, which is made if it is NULL.
MUST_USE enum status task_group_add(struct task_group **group, const struct task *task);

static inline bool task_group_is_empty(const struct task_group *group) { return group == NULL || group->count == 0; }

// Whether that communicator's executor is among `executors`.
bool task_group_holds(const struct task_group *group, ncclComm_t handle);

// The caller holds each task's handle with HOLD_DRIVING, and has listed its executor once in `executors`.
//
// This runs or queues the tasks, and releases each handle as soon as it can. Once they run, a failure on one
// communicator does not stop the others. If `may_detach` and all are non-blocking, work that takes long goes on in the
// background, and the result is STATUS_IN_PROGRESS. Afterwards *group is empty, and may be another or NULL.
MUST_USE enum status task_group_run(struct task_group **group, bool may_detach);

// The same for a group that is only planned. *cost is the estimate for its last call.
MUST_USE enum status task_group_simulate(struct task_group *group, float *cost);

// Releases the handles and empties the group. Both accept NULL.
void task_group_clear(struct task_group *group);
void task_group_destroy(struct task_group *group);

// For this folder: a task has ended.
void task_group_release(struct task_group *group);
void task_groups_free_spares(void);
