#include "comm/init_job.h"

#include <stdlib.h>

#include "base/settings.h"
#include "base/thread.h"
#include "bootstrap/exchange.h"
#include "bootstrap/failed_child.h"
#include "bootstrap/join.h"
#include "comm/registry.h"
#include "comm/setup.h"
#include "tutti/tutti.h"

enum status init_job_create(enum init_job_kind kind, const struct comm_config *config, ncclComm_t *out,
                            struct init_job **job) {
  struct comm *child = NULL;
  TRY(comm_create(config, &child));
  *job = malloc(sizeof **job);
  if (*job == NULL) {
    comm_close(child, HOLD_BUSY, ABSENT_DESTROYED);
    return FAIL_NO_MEMORY("a communicator");
  }
  **job = (struct init_job){kind, child, child->handle, .out = out};
  return STATUS_OK;
}

enum status init_job_set_parent(struct init_job *job, struct comm *parent, uint64_t child_series) {
  handle_hold_more(parent->handle, HOLD_SHARED);
  job->parent = parent;
  job->parent_hold = HOLD_SHARED;
  job->child_series = child_series;
  job->child->device = parent->device;
  // Shrinking and revoking are how a program gets past the parent's failure, so then only an abort counts.
  job->parent_reasons = job->kind == INIT_JOB_SHRINK || comm_is_revoked(parent) ? STOP_ABORTED : STOP_ANY;
  TRY(failed_child_create(&job->failed_children[0]));
  return failed_child_create(&job->failed_children[1]);
}

// Whether the program has stopped the init job on this rank, which the others learn from its leaving.
static bool is_cancelled(const struct init_job *job) {
  return error_slot_has(job->child->first_error, STOP_ABORTED) ||
         (job->parent != NULL && error_slot_has(job->parent->first_error, job->parent_reasons & ~(unsigned)STOP_ERROR));
}

// Lets the parent's end cut the bootstrap's waits short.
static void follow_parent(const struct init_job *job, struct bootstrap *bootstrap) {
  bootstrap->parent_error = job->parent != NULL ? job->parent->first_error : NULL;
  bootstrap->parent_reasons = job->parent_reasons;
}

bool init_job_is_non_blocking(const struct init_job *job) {
  return (job->parent != NULL ? job->parent : job->child)->config.is_non_blocking;
}

// An all-gather among the parent's ranks on a control network of its own, so that it works whatever state the parent's
// is in, and beside other gatherings.
static enum status gather(struct init_job *job, void *all, size_t bytes) {
  const struct comm *parent = job->parent;
  struct bootstrap *gathering = NULL;
  TRY(bootstrap_create(job->child->bootstrap->timeouts, &gathering));
  follow_parent(job, gathering);
  enum status status = join_from_parent(gathering, parent->bootstrap, NULL, parent->ranks, job->child_id);
  if (status == STATUS_OK) status = exchange_all(gathering, all, bytes);
  struct error outcome;
  error_save(&outcome, status);
  job->has_gathered = status == STATUS_OK;
  if (!job->has_gathered && !is_cancelled(job)) bootstrap_fail(gathering, status);
  bootstrap_destroy(gathering, job->has_gathered ? ABSENT_DESTROYED : ABSENT_ABORTED);
  return error_restore(&outcome);
}

struct split_entry {
  int32_t color, key, rank;
};

static int compare_split_entries(const void *left, const void *right) {
  const struct split_entry *a = left, *b = right;
  return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->rank - b->rank;
}

// Leaves the ranks of this one's colour in `survivors`.
static enum status gather_colors(struct init_job *job) {
  const struct comm *parent = job->parent;
  struct split_entry *entries = calloc((size_t)parent->ranks, sizeof *entries);
  job->survivors = calloc((size_t)parent->ranks, sizeof(int));
  if (entries == NULL || job->survivors == NULL) {
    free(entries);
    return FAIL_NO_MEMORY("the table of ranks");
  }
  entries[parent->rank] = (struct split_entry){job->color, job->key, parent->rank};
  enum status status = gather(job, entries, sizeof *entries);
  qsort(entries, (size_t)parent->ranks, sizeof *entries, compare_split_entries);
  for (int i = 0; i < parent->ranks; i++) {
    if (entries[i].color == job->color) job->survivors[job->ranks++] = entries[i].rank;
  }
  free(entries);
  return status;
}

// Only one of the old ranks needs to have the id.
static enum status share_id(struct init_job *job) {
  const struct comm *parent = job->parent;
  struct job_id *all = calloc((size_t)parent->ranks, sizeof *all);
  if (all == NULL) return FAIL_NO_MEMORY("the table of ranks");
  all[parent->rank] = *job->ids;
  enum status status = gather(job, all, sizeof *all);
  for (int rank = 0; rank < parent->ranks && job->ids->magic == 0; rank++) *job->ids = all[rank];
  free(all);
  if (status != STATUS_OK || job->ids->magic != 0) return status;
  return FAIL(STATUS_ARGUMENT, "uniqueId is NULL on every old rank; one must pass the id from ncclCommGetUniqueId");
}

static bool has_no_color(const struct init_job *job) {
  return job->kind == INIT_JOB_SPLIT && job->color == NCCL_SPLIT_NOCOLOR;
}

static uint64_t id_of_child(const struct init_job *job) { return hash_mix(job->child_id, (uint32_t)job->color); }

static enum status join(struct init_job *job) {
  struct bootstrap *bootstrap = job->child->bootstrap;
  if (job->kind == INIT_JOB_GROW) TRY(share_id(job));
  if (job->ids != NULL) return join_by_ids(bootstrap, job->rank, job->ranks, job->ids, job->id_count);
  if (job->kind == INIT_JOB_SPLIT) TRY(gather_colors(job));
  if (has_no_color(job)) return STATUS_OK;
  return join_from_parent(bootstrap, job->parent->bootstrap, job->survivors, job->ranks, id_of_child(job));
}

static void announce_version(void) {
  static atomic_bool is_announced;
  int code;
  if (!log_wants(LOG_VERSION, 0) || setting_integer(SETTING_TUTTI_NCCL_VERSION, &code) != STATUS_OK) return;
  if (atomic_exchange_explicit(&is_announced, true, memory_order_relaxed)) return;
  int major = code / (code < 10000 ? 1000 : 10000), minor = code % (code < 10000 ? 1000 : 10000) / 100;
  log_write(log_wants(LOG_INFO, ~0UL) ? LOG_INFO : LOG_VERSION, HERE, "NCCL version %d.%d.%d+tutti%s", major, minor,
            code % 100, TUTTI_VERSION);
}

static enum status make(struct init_job *job) {
  struct comm *child = job->child;
  follow_parent(job, child->bootstrap);
  if (job->kind == INIT_JOB_FROM_ID && (job->rank == 0 || log_wants(LOG_INFO, ~0UL))) announce_version();
  // A rank with a bad setting joins all the same, so that it can tell the others.
  struct own_settings own;
  struct error bad_setting;
  error_save(&bad_setting, setup_read_settings(&child->config, &own));
  enum status status = join(job);
  if (bad_setting.status != STATUS_OK) {
    status = error_restore(&bad_setting);
    return FAIL_RANK(status, child->bootstrap->rank, "rank %d: %s", child->bootstrap->rank, status_message());
  }
  if (status != STATUS_OK || has_no_color(job)) return status;
  return setup_finish(child, &own, job->parent);
}

static void place_failed_children(struct init_job *job) {
  struct comm *parent = job->parent;
  struct error child_failure = job->result;
  struct rank_text name = bootstrap_name(parent->bootstrap, parent->rank);
  if (is_cancelled(job)) {
    error_save(&child_failure,
               FAIL_RANK(STATUS_REMOTE, parent->rank, "%s has aborted or revoked the communicator", name.text));
  } else if (child_failure.rank == NO_RANK) {
    error_save(&child_failure, FAIL_RANK(child_failure.status, parent->rank, "%s: %s", name.text, job->result.message));
  }
  if (job->kind != INIT_JOB_SHRINK && !job->has_gathered)
    failed_child_place(&job->failed_children[0], parent->bootstrap, job->child_id, &child_failure,
                       &parent->failed_children);
  if (job->kind == INIT_JOB_GROW) {
    service_lock();
    roots_fail_for(&parent->bootstrap->endpoint, &child_failure);
    service_unlock();
  }
  if (job->kind != INIT_JOB_GROW)
    failed_child_place(&job->failed_children[1], parent->bootstrap, id_of_child(job), &child_failure,
                       &parent->failed_children);
}

// Lets go of the parent last, since a program that polls it may then use what the init job has written.
static void release(struct init_job *job) {
  for (size_t i = 0; i < COUNT_OF(job->failed_children); i++) failed_children_destroy(job->failed_children[i]);
  free(job->ids);
  free(job->survivors);
  if (job->parent != NULL) handle_release(job->parent->handle, job->parent_hold);
}

// Hands the child to the program or frees it.
static void conclude(struct init_job *job, enum status status) {
  struct comm *child = job->child, *parent = job->parent;
  error_save(&job->result, status);
  if (status != STATUS_OK && !is_cancelled(job)) bootstrap_fail(child->bootstrap, status);
  if (status != STATUS_OK && parent != NULL) place_failed_children(job);
  child->bootstrap->parent_error = NULL;
  bool is_background = init_job_is_non_blocking(job), is_kept = status == STATUS_OK && !has_no_color(job);
  if (status != STATUS_OK && is_background && parent != NULL) comm_set_child_error(parent, &job->result);
  // A program that polls an init owns the handle already, and learns of the failure through it.
  if (is_kept || (is_background && parent == NULL)) {
    handle_release(job->handle, HOLD_BUSY);
    if (parent != NULL) *job->out = job->handle;
  } else {
    if (!is_background) *job->out = NULL;
    comm_close(child, HOLD_BUSY, ABSENT_ABORTED);
  }
  release(job);
}

static void *run(void *job) {
  conclude(job, make(job));
  return NULL;
}

static void *run_and_free(void *job) {
  run(job);
  free(job);
  return NULL;
}

static enum status run_in_background(struct init_job *list) {
  for (struct init_job *job = list; job != NULL; job = job->next) {
    if (job->parent == NULL) continue;
    handle_hold_more(job->parent->handle, HOLD_BUSY);
    job->parent_hold += HOLD_BUSY;
    comm_set_child_error(job->parent, &(struct error){.status = STATUS_OK});
  }
  for (struct init_job *job = list, *next; job != NULL; job = next) {
    next = job->next;
    enum status status = thread_start("tutti-init", run_and_free, job, NULL);
    if (status == STATUS_OK) continue;
    conclude(job, status);
    free(job);
  }
  return STATUS_IN_PROGRESS;
}

// Only init jobs that really start are counted, so that a rank whose call was refused can make it again.
static enum status assign_child_ids(struct init_job *list) {
  for (struct init_job *job = list; job != NULL; job = job->next) {
    if (job->parent != NULL) TRY(registry_next_child_id(job->parent->registry, job->child_series, &job->child_id));
  }
  return STATUS_OK;
}

// The last init job runs on the calling thread.
enum status init_jobs_run(struct init_job *list) {
  if (assign_child_ids(list) != STATUS_OK) {
    init_jobs_cancel(list);
    return STATUS_SYSTEM;
  }
  if (init_job_is_non_blocking(list)) return run_in_background(list);
  struct init_job *unstarted = list;
  enum status status = STATUS_OK;
  while (unstarted->next != NULL &&
         (status = thread_start("tutti-init", run, unstarted, &unstarted->thread)) == STATUS_OK) {
    unstarted = unstarted->next;
  }
  struct error first;
  error_save(&first, status);
  if (status == STATUS_OK) run(unstarted);
  // Those that did start would wait for the others until they time out.
  for (struct init_job *job = list; status != STATUS_OK && job != unstarted; job = job->next) {
    struct comm *child;
    if (handle_peek(job->handle, &child) != STATUS_OK) continue;
    bootstrap_abort(child->bootstrap);
    handle_release(job->handle, HOLD_SHARED);
  }
  bool has_thread = true;
  for (struct init_job *job = list, *next; job != NULL; job = next) {
    next = job->next;
    has_thread &= job != unstarted;
    if (has_thread) pthread_join(job->thread, NULL);
    if (!has_thread && status != STATUS_OK) conclude(job, error_restore(&first));
    if (first.status == STATUS_OK) first = job->result;
    free(job);
  }
  return error_restore(&first);
}

void init_jobs_cancel(struct init_job *list) {
  for (struct init_job *job = list, *next; job != NULL; job = next) {
    next = job->next;
    *job->out = NULL;
    comm_close(job->child, HOLD_BUSY, ABSENT_ABORTED);
    release(job);
    free(job);
  }
}
