// Runs the calls of one communicator. This is all that the folders above see of it.
//
// One thread at a time drives an executor: the caller that holds the communicator's handle, or the progress thread from
// the moment that a task is queued until the last has ended. Functions say when they are for other threads.
#pragma once
#include "exec/task.h"

struct executor;

// All pointers are borrowed, and outlive the executor.
struct executor_setup {
  ncclComm_t handle;
  struct bootstrap *bootstrap;
  struct link_table *links;
  struct kernels kernels;
  struct observer *observer;  // NULL unless somebody watches
  struct topology topology;
  const int *by_host;
  size_t uncached_bytes, zcopy_bytes;
  bool is_oversubscribed, is_non_blocking;
  int64_t warning_ns, timeout_ns;
  CUcontext context;  // that was current at init, or NULL
  size_t staging_bytes;
  int64_t cuda_hold_ns;
};

// On failure, *out must still be destroyed. Destroying waits for queued tasks, and accepts NULL.
MUST_USE enum status executor_create(const struct executor_setup *setup, struct executor **out);
void executor_destroy(struct executor *executor);

// Lets the CUDA streams of failed tasks go on. Call it once no task is queued, and before the bootstrap is destroyed.
void executor_release_streams(struct executor *executor);

// For init, which gives it the settings and the tuner plugin.
struct chooser *executor_chooser(struct executor *executor);

// Decides what the task's stream argument means, which depends on where its memory lies.
MUST_USE enum status executor_classify(const struct executor *executor, struct task *task);

// Whether a task outside a group can go to executor_run. Otherwise it is submitted as a group of one.
bool executor_can_run(const struct executor *executor, const struct task *task);

// Runs the task to its end, on this thread and its stack.
MUST_USE enum status executor_run(struct executor *executor, struct task *task);

// Call when a task is refused because of the first error, so that the ranks which wait for this one fail at once.
void executor_note_refusal(struct executor *executor);

// How the last call ran.
MUST_USE enum status executor_describe_last(const struct executor *executor, tuttiCallInfo_t *out);

// Whether anybody waits for the transfers of one queue. The mailbox writes it, and the watchdog reads it.
struct demand {
  _Atomic int64_t awaited_since_ns;  // the stall clock runs from this time; 0 stops it
  atomic_bool needs_peer;            // it is an error if the peer has left
};

// `demands` has one for each queue, and outlives the tasks. Without it, every transfer is awaited from its start.
void executor_set_demands(struct executor *executor, const struct demand *demands);

void executor_set_interrupt_check(struct executor *executor, int (*check)(void *context), void *context);

// The rest is for any thread that holds the handle.

// 0 is none.
void executor_set_timeout(struct executor *executor, int64_t timeout_ns);

// Returns once the tasks queued have ended.
void executor_await(const struct executor *executor);

// Fails the communicator if its queued tasks wait for a GPU that has had an error. The progress thread cannot ask,
// since the driver may be blocking a caller until that thread advances.
void executor_examine_gpu(const struct executor *executor);

// The communicator's first error, if any, with the call that it has ended in front. Accepts only a created executor.
MUST_USE enum status executor_check(const struct executor *executor);
