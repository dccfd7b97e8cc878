#include "comm/init_job.h"

#include <stdlib.h>

#include "base/settings.h"
#include "base/thread.h"
#include "bootstrap/exchange.h"
#include "bootstrap/join.h"
#include "comm/setup.h"
#include "tutti/tutti.h"

enum status init_job_create(enum init_job_kind kind, const struct comm_config *config, ncclComm_t *out,
                            struct init_job **init_job) {
  struct comm *child = NULL;
  TRY(comm_create(config, &child));
  *init_job = malloc(sizeof **init_job);
  if (*init_job == NULL) {
    comm_close(child, HOLD_BUSY, ABSENT_DESTROYED);
    return FAIL_NO_MEMORY("a communicator");
  }
  **init_job = (struct init_job){kind, child, child->handle, .out = out};
  return STATUS_OK;
}

enum status init_job_set_parent(struct init_job *init_job, struct comm *parent, uint64_t child_series) {
  handle_hold_more(parent->handle, HOLD_SHARED);
  init_job->parent = parent;
  init_job->parent_hold = HOLD_SHARED;
  init_job->child_series = child_series;
  init_job->child->device = parent->device;
  // Shrinking and revoking are how a program gets past the parent's failure, so then only an abort counts.
  bool outlives_failure =
      init_job->kind == INIT_JOB_SHRINK || atomic_load_explicit(&parent->is_revoked, memory_order_relaxed);
  init_job->parent_error = outlives_failure ? &parent->aborted : &parent->bootstrap->first_error;
  TRY(failed_child_create(&init_job->failed_children[0]));
  return failed_child_create(&init_job->failed_children[1]);
}

// Whether the program has stopped the init job on this rank, which the others learn from its leaving.
static bool is_cancelled(const struct init_job *init_job) {
  return error_slot_check(&init_job->child->aborted) != STATUS_OK ||
         (init_job->parent != NULL && error_slot_check(&init_job->parent->aborted) != STATUS_OK) ||
         (init_job->parent != NULL && init_job->parent_error != &init_job->parent->aborted &&
          atomic_load_explicit(&init_job->parent->is_revoked, memory_order_relaxed));
}

bool init_job_is_non_blocking(const struct init_job *init_job) {
  return (init_job->parent != NULL ? init_job->parent : init_job->child)->config.is_non_blocking;
}

// An all-gather among the parent's ranks on a control network of its own, so that it works whatever state the parent's
// is in, and beside other meetings.
static enum status meet(struct init_job *init_job, void *all, size_t bytes) {
  const struct comm *parent = init_job->parent;
  struct bootstrap *meeting = NULL;
  TRY(bootstrap_create(init_job->child->bootstrap->timeouts, &meeting));
  meeting->parent_error = init_job->parent_error;
  enum status status = join_from_parent(meeting, parent->bootstrap, NULL, parent->ranks, init_job->child_id);
  if (status == STATUS_OK) status = exchange_all(meeting, all, bytes);
  struct error outcome;
  error_save(&outcome, status);
  init_job->has_gathered = status == STATUS_OK;
  if (!init_job->has_gathered && !is_cancelled(init_job)) bootstrap_fail(meeting, status);
  bootstrap_destroy(meeting, init_job->has_gathered ? ABSENT_DESTROYED : ABSENT_ABORTED);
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
static enum status gather_colors(struct init_job *init_job) {
  const struct comm *parent = init_job->parent;
  struct split_entry *entries = calloc((size_t)parent->ranks, sizeof *entries);
  init_job->survivors = calloc((size_t)parent->ranks, sizeof(int));
  if (entries == NULL || init_job->survivors == NULL) {
    free(entries);
    return FAIL_NO_MEMORY("the table of ranks");
  }
  entries[parent->rank] = (struct split_entry){init_job->color, init_job->key, parent->rank};
  enum status status = meet(init_job, entries, sizeof *entries);
  qsort(entries, (size_t)parent->ranks, sizeof *entries, compare_split_entries);
  for (int i = 0; i < parent->ranks; i++) {
    if (entries[i].color == init_job->color) init_job->survivors[init_job->ranks++] = entries[i].rank;
  }
  free(entries);
  return status;
}

// Only one of the old ranks needs to have the id.
static enum status share_id(struct init_job *init_job) {
  const struct comm *parent = init_job->parent;
  struct job_id *all = calloc((size_t)parent->ranks, sizeof *all);
  if (all == NULL) return FAIL_NO_MEMORY("the table of ranks");
  all[parent->rank] = *init_job->ids;
  enum status status = meet(init_job, all, sizeof *all);
  for (int rank = 0; rank < parent->ranks && init_job->ids->magic == 0; rank++) *init_job->ids = all[rank];
  free(all);
  if (status != STATUS_OK || init_job->ids->magic != 0) return status;
  return FAIL(STATUS_ARGUMENT, "uniqueId is NULL on every old rank; one must pass the id from ncclCommGetUniqueId");
}

static bool has_no_color(const struct init_job *init_job) {
  return init_job->kind == INIT_JOB_SPLIT && init_job->color == NCCL_SPLIT_NOCOLOR;
}

static uint64_t child_child_id(const struct init_job *init_job) {
  return hash_mix(init_job->child_id, (uint32_t)init_job->color);
}

static enum status join(struct init_job *init_job) {
  struct bootstrap *bootstrap = init_job->child->bootstrap;
  if (init_job->kind == INIT_JOB_GROW) TRY(share_id(init_job));
  if (init_job->ids != NULL)
    return join_by_ids(bootstrap, init_job->rank, init_job->ranks, init_job->ids, init_job->id_count);
  if (init_job->kind == INIT_JOB_SPLIT) TRY(gather_colors(init_job));
  if (has_no_color(init_job)) return STATUS_OK;
  return join_from_parent(bootstrap, init_job->parent->bootstrap, init_job->survivors, init_job->ranks,
                          child_child_id(init_job));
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

static enum status make(struct init_job *init_job) {
  struct comm *child = init_job->child;
  child->bootstrap->parent_error = init_job->parent_error;
  if (init_job->kind == INIT_JOB_FROM_ID && (init_job->rank == 0 || log_wants(LOG_INFO, ~0UL))) announce_version();
  // A rank with a bad setting joins all the same, so that it can tell the others.
  struct own_settings own;
  struct error bad_setting;
  error_save(&bad_setting, setup_read_settings(child, &own));
  enum status status = join(init_job);
  if (bad_setting.status != STATUS_OK) {
    status = error_restore(&bad_setting);
    return FAIL(status, "rank %d: %s", child->bootstrap->rank, status_message());
  }
  if (status != STATUS_OK || has_no_color(init_job)) return status;
  return setup_finish(child, &own, init_job->parent != NULL ? init_job->parent->hosts.oversubscription : 1);
}

static void place_failed_children(struct init_job *init_job) {
  struct comm *parent = init_job->parent;
  struct error child_failure = init_job->result;
  struct rank_text name = bootstrap_name(parent->bootstrap, parent->rank);
  if (is_cancelled(init_job)) {
    error_save(&child_failure, FAIL(STATUS_REMOTE, "%s has aborted or revoked the communicator", name.text));
  } else if (strncmp(child_failure.message, "rank ", strlen("rank ")) != 0) {
    error_save(&child_failure, FAIL(child_failure.status, "%s: %s", name.text, init_job->result.message));
  }
  if (init_job->kind != INIT_JOB_SHRINK && !init_job->has_gathered)
    failed_child_place(&init_job->failed_children[0], parent->bootstrap, init_job->child_id, &child_failure,
                       &parent->failed_children);
  if (init_job->kind != INIT_JOB_GROW)
    failed_child_place(&init_job->failed_children[1], parent->bootstrap, child_child_id(init_job), &child_failure,
                       &parent->failed_children);
}

// Lets go of the parent last, since a program that polls it may then use what the init job has written.
static void release(struct init_job *init_job) {
  for (size_t i = 0; i < COUNT_OF(init_job->failed_children); i++)
    failed_children_destroy(init_job->failed_children[i]);
  free(init_job->ids);
  free(init_job->survivors);
  if (init_job->parent != NULL) handle_release(init_job->parent->handle, init_job->parent_hold);
}

// Hands the child to the program or frees it.
static void conclude(struct init_job *init_job, enum status status) {
  struct comm *child = init_job->child, *parent = init_job->parent;
  error_save(&init_job->result, status);
  if (status != STATUS_OK && !is_cancelled(init_job)) bootstrap_fail(child->bootstrap, status);
  if (status != STATUS_OK && parent != NULL) place_failed_children(init_job);
  child->bootstrap->parent_error = NULL;
  bool is_background = init_job_is_non_blocking(init_job), is_kept = status == STATUS_OK && !has_no_color(init_job);
  if (status != STATUS_OK && is_background && parent != NULL) comm_set_child_error(parent, &init_job->result);
  // A program that polls an init owns the handle already, and learns of the failure through it.
  if (is_kept || (is_background && parent == NULL)) {
    handle_release(init_job->handle, HOLD_BUSY);
    if (parent != NULL) *init_job->out = init_job->handle;
  } else {
    if (!is_background) *init_job->out = NULL;
    comm_close(child, HOLD_BUSY, ABSENT_ABORTED);
  }
  release(init_job);
}

static void *run(void *init_job) {
  conclude(init_job, make(init_job));
  return NULL;
}

static void *run_and_free(void *init_job) {
  run(init_job);
  free(init_job);
  return NULL;
}

static enum status run_in_background(struct init_job *list) {
  for (struct init_job *init_job = list; init_job != NULL; init_job = init_job->next) {
    if (init_job->parent == NULL) continue;
    handle_hold_more(init_job->parent->handle, HOLD_BUSY);
    init_job->parent_hold += HOLD_BUSY;
    comm_set_child_error(init_job->parent, &(struct error){.status = STATUS_OK});
  }
  for (struct init_job *init_job = list, *next; init_job != NULL; init_job = next) {
    next = init_job->next;
    enum status status = thread_start("tutti-init", run_and_free, init_job, NULL);
    if (status == STATUS_OK) continue;
    conclude(init_job, status);
    free(init_job);
  }
  return STATUS_IN_PROGRESS;
}

// Only init jobs that really start are counted, so that a rank whose call was refused can make it again.
static enum status assign_child_ids(struct init_job *list) {
  for (struct init_job *init_job = list; init_job != NULL; init_job = init_job->next) {
    if (init_job->parent != NULL)
      TRY(registry_next_child_id(&init_job->parent->registry, init_job->child_series, &init_job->child_id));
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
  for (struct init_job *init_job = list; status != STATUS_OK && init_job != unstarted; init_job = init_job->next) {
    struct comm *child;
    if (handle_peek(init_job->handle, &child, &(bool){false}) != STATUS_OK) continue;
    comm_abort(child);
    handle_release(init_job->handle, HOLD_SHARED);
  }
  bool has_thread = true;
  for (struct init_job *init_job = list, *next; init_job != NULL; init_job = next) {
    next = init_job->next;
    has_thread &= init_job != unstarted;
    if (has_thread) pthread_join(init_job->thread, NULL);
    if (!has_thread && status != STATUS_OK) conclude(init_job, error_restore(&first));
    if (first.status == STATUS_OK) first = init_job->result;
    free(init_job);
  }
  return error_restore(&first);
}

void init_jobs_cancel(struct init_job *list) {
  for (struct init_job *init_job = list, *next; init_job != NULL; init_job = next) {
    next = init_job->next;
    *init_job->out = NULL;
    comm_close(init_job->child, HOLD_BUSY, ABSENT_ABORTED);
    release(init_job);
    free(init_job);
  }
}
