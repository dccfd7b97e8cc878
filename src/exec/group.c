#include "exec/group.h"

#include <stdlib.h>

#include "base/clock.h"
#include "exec/call_group.h"
#include "exec/progress.h"

struct closing {
  ncclComm_t handle;
  enum absence why;
  struct closing *next;
};

static _Thread_local struct {
  int depth;
  struct call_group *call_group;  // owned, and kept between groups
  struct init_job *init_jobs, *last_init_job;
  struct closing *closings;
  struct error error;
} group;

static pthread_key_t cleanup_key;

static void free_call_group(void *unused) {
  (void)unused;
  call_group_destroy(group.call_group);
  group.call_group = NULL;
}

static void make_cleanup_key(void) { pthread_key_create(&cleanup_key, free_call_group); }

void group_start(void) { group.depth++; }

bool group_is_open(void) { return group.depth > 0; }

void group_note_failure(enum status status) {
  if (group.depth > 0 && group.error.status == STATUS_OK) error_save(&group.error, status);
}

static enum status refuse_mixture(void) {
  return FAIL(STATUS_USAGE, "a group cannot both make communicators and communicate; use one group for each");
}

enum status group_submit_call(const struct call *call) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (group.init_jobs != NULL) return refuse_mixture();
  if (group.call_group == NULL) {
    pthread_once(&once, make_cleanup_key);
    pthread_setspecific(cleanup_key, &group);
  }
  TRY(call_group_add(&group.call_group, call));
  return group.depth > 0 ? STATUS_OK : call_group_run(&group.call_group, true);
}

enum status group_submit_init_job(struct init_job *init_job) {
  if (group.depth == 0) return init_jobs_run(init_job);
  bool mixes_modes =
      group.init_jobs != NULL && init_job_is_non_blocking(init_job) != init_job_is_non_blocking(group.init_jobs);
  if (mixes_modes || !call_group_is_empty(group.call_group)) {
    init_jobs_cancel(init_job);
    return mixes_modes ? FAIL(STATUS_ARGUMENT, "a group cannot make both blocking and non-blocking communicators")
                       : refuse_mixture();
  }
  *(group.init_jobs == NULL ? &group.init_jobs : &group.last_init_job->next) = init_job;
  group.last_init_job = init_job;
  return STATUS_OK;
}

// An abort has stopped the work already. Destroying waits for it, and can itself be cut short by an abort.
static void close_handle(ncclComm_t handle, enum absence why) {
  struct comm *comm;
  if (why == ABSENT_ABORTED) {
    if (handle_peek(handle, &comm, &(bool){false}) == STATUS_OK) comm_close(comm, HOLD_SHARED, why);
    return;
  }
  enum status status;
  while ((status = handle_hold(handle, HOLD_DRIVING, &comm)) == STATUS_IN_PROGRESS) clock_sleep(MILLISECOND_NS);
  if (status != STATUS_OK) return;
  progress_await(comm);
  comm_close(comm, HOLD_DRIVING, why);
}

enum status group_submit_closing(ncclComm_t handle, enum absence why) {
  if (group.depth == 0) {
    close_handle(handle, why);
    return STATUS_OK;
  }
  struct closing *closing = malloc(sizeof *closing);
  if (closing == NULL) return FAIL_NO_MEMORY("a group");
  *closing = (struct closing){handle, why, group.closings};
  group.closings = closing;
  return STATUS_OK;
}

static enum status run_closings(enum status outcome) {
  struct error kept;
  error_save(&kept, outcome);
  for (struct closing *closing; (closing = group.closings) != NULL; free(closing)) {
    group.closings = closing->next;
    close_handle(closing->handle, closing->why);
  }
  return error_restore(&kept);
}

// `cost` is NULL unless the group is only simulated.
static enum status end(float *cost) {
  if (group.depth == 0) return FAIL(STATUS_USAGE, "no group is open; call ncclGroupStart first");
  if (--group.depth > 0) return STATUS_OK;
  struct init_job *init_jobs = group.init_jobs;
  enum status status = error_restore(&group.error);
  group.init_jobs = NULL;
  group.error.status = STATUS_OK;
  if (status != STATUS_OK) call_group_clear(group.call_group);
  if (init_jobs != NULL && (status != STATUS_OK || cost != NULL)) {
    init_jobs_cancel(init_jobs);
  } else if (init_jobs != NULL) {
    status = init_jobs_run(init_jobs);
  } else if (status == STATUS_OK) {
    status = cost != NULL ? call_group_simulate(group.call_group, cost)
                          : call_group_run(&group.call_group, group.closings == NULL);
  }
  return group.closings != NULL ? run_closings(status) : status;
}

enum status group_end(void) { return end(NULL); }

enum status group_simulate_end(float *cost) { return end(cost); }
