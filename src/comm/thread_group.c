#include "comm/thread_group.h"

#include <stdlib.h>

#include "base/clock.h"
#include "exec/executor.h"
#include "exec/group.h"

struct closing {
  ncclComm_t handle;
  enum absence why;
  struct closing *next;
};

struct thread_group {
  int depth;
  struct task_group *tasks;  // owned, and kept between groups
  struct init_job *init_jobs, *last_init_job;
  struct closing *closings;
  struct error error;
};

// Finding thread-local storage is a call, which the compiler would repeat at each use if it could see through this.
static struct thread_group *own_group(void) {
  static _Thread_local struct thread_group storage;
  struct thread_group *group = &storage;
  __asm__("" : "+r"(group));
  return group;
}

static pthread_key_t cleanup_key;

static void free_tasks(void *context) {
  struct thread_group *group = context;
  task_group_destroy(group->tasks);
  group->tasks = NULL;
}

static void make_cleanup_key(void) { pthread_key_create(&cleanup_key, free_tasks); }

void group_start(void) { own_group()->depth++; }

bool group_is_open(void) { return own_group()->depth > 0; }

void group_note_failure(enum status status) {
  struct thread_group *group = own_group();
  if (group->depth > 0 && group->error.status == STATUS_OK) error_save(&group->error, status);
}

static enum status refuse_mixture(void) {
  return FAIL(STATUS_USAGE, "a group cannot both make communicators and communicate; use one group for each");
}

static enum status hold_communicator(struct task_group *tasks, struct task *task) {
  struct comm *comm;
  if (handle_hold(task->handle, HOLD_DRIVING, &comm) != STATUS_OK) return STATUS_ARGUMENT;
  tasks->executors[tasks->executor_count++] = task->executor;
  // From here on, the program polls for this work.
  if (atomic_load_explicit(&comm->has_child_error, memory_order_relaxed))
    comm_set_child_error(comm, &(struct error){.status = STATUS_OK});
  return error_slot_check(comm->first_error, STOP_ANY);
}

// `cost` is NULL unless the tasks are only simulated.
static enum status run_tasks(struct thread_group *group, float *cost, bool may_detach) {
  struct task_group *tasks = group->tasks;
  for (struct task *task = tasks->tasks; task < tasks->tasks + tasks->count; task++) {
    enum status status = task_group_holds(tasks, task->handle) ? STATUS_OK : hold_communicator(tasks, task);
    if (status == STATUS_OK) continue;
    task_group_clear(tasks);
    return status;
  }
  return cost != NULL ? task_group_simulate(tasks, cost) : task_group_run(&group->tasks, may_detach);
}

__attribute__((noinline)) enum status group_submit_task(const struct task *task) {
  struct thread_group *group = own_group();
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (group->init_jobs != NULL) return refuse_mixture();
  if (group->tasks == NULL) {
    pthread_once(&once, make_cleanup_key);
    pthread_setspecific(cleanup_key, group);
  }
  TRY(task_group_add(&group->tasks, task));
  return group->depth > 0 ? STATUS_OK : run_tasks(group, NULL, true);
}

enum status group_submit_init_job(struct init_job *job) {
  struct thread_group *group = own_group();
  if (group->depth == 0) return init_jobs_run(job);
  bool mixes_modes =
      group->init_jobs != NULL && init_job_is_non_blocking(job) != init_job_is_non_blocking(group->init_jobs);
  if (mixes_modes || !task_group_is_empty(group->tasks)) {
    init_jobs_cancel(job);
    return mixes_modes ? FAIL(STATUS_ARGUMENT, "a group cannot make both blocking and non-blocking communicators")
                       : refuse_mixture();
  }
  struct init_job **end = group->init_jobs == NULL ? &group->init_jobs : &group->last_init_job->next;
  *end = job;
  group->last_init_job = job;
  return STATUS_OK;
}

// An abort has stopped the work already. Destroying waits for it, and can itself be cut short by an abort.
static void close_handle(ncclComm_t handle, enum absence why) {
  struct comm *comm;
  if (why == ABSENT_ABORTED) {
    if (handle_peek(handle, &comm) == STATUS_OK) comm_close(comm, HOLD_SHARED, why);
    return;
  }
  enum status status;
  while ((status = handle_hold(handle, HOLD_DRIVING, &comm)) == STATUS_IN_PROGRESS) clock_sleep(MILLISECOND_NS);
  if (status != STATUS_OK) return;
  if (atomic_load_explicit(&comm->is_ready, memory_order_acquire)) executor_await(comm->executor);
  comm_close(comm, HOLD_DRIVING, why);
}

enum status group_submit_closing(ncclComm_t handle, enum absence why) {
  struct thread_group *group = own_group();
  if (group->depth == 0) {
    close_handle(handle, why);
    return STATUS_OK;
  }
  struct closing *closing = malloc(sizeof *closing);
  if (closing == NULL) return FAIL_NO_MEMORY("a group");
  *closing = (struct closing){handle, why, group->closings};
  group->closings = closing;
  return STATUS_OK;
}

static enum status run_closings(struct thread_group *group, enum status outcome) {
  struct error kept;
  error_save(&kept, outcome);
  for (struct closing *closing; (closing = group->closings) != NULL; free(closing)) {
    group->closings = closing->next;
    close_handle(closing->handle, closing->why);
  }
  return error_restore(&kept);
}

// `cost` is NULL unless the group is only simulated.
static enum status end(float *cost) {
  struct thread_group *group = own_group();
  if (group->depth == 0) return FAIL(STATUS_USAGE, "no group is open; call ncclGroupStart first");
  if (--group->depth > 0) return STATUS_OK;
  struct init_job *init_jobs = group->init_jobs;
  enum status status = group->error.status != STATUS_OK ? error_restore(&group->error) : STATUS_OK;
  group->init_jobs = NULL;
  group->error.status = STATUS_OK;
  if (status != STATUS_OK) task_group_clear(group->tasks);
  if (init_jobs != NULL && (status != STATUS_OK || cost != NULL)) {
    init_jobs_cancel(init_jobs);
  } else if (init_jobs != NULL) {
    status = init_jobs_run(init_jobs);
  } else if (!task_group_is_empty(group->tasks)) {
    status = run_tasks(group, cost, group->closings == NULL);
  }
  return group->closings != NULL ? run_closings(group, status) : status;
}

enum status group_end(void) { return end(NULL); }

enum status group_simulate_end(float *cost) { return end(cost); }
