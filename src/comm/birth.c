#include "comm/birth.h"

#include <stdlib.h>

#include "base/settings.h"
#include "base/thread.h"
#include "boot/exchange.h"
#include "boot/join.h"
#include "comm/setup.h"
#include "tutti/tutti.h"

enum status birth_create(enum birth_kind kind, const struct comm_config *config, ncclComm_t *out,
                         struct birth **birth) {
  struct comm *child = NULL;
  TRY(comm_create(config, &child));
  *birth = malloc(sizeof **birth);
  if (*birth == NULL) {
    comm_close(child, HOLD_BUSY, ABSENT_DESTROYED);
    return FAIL_NO_MEMORY("a communicator");
  }
  **birth = (struct birth){kind, child, child->handle, .out = out};
  return STATUS_OK;
}

enum status birth_set_parent(struct birth *birth, struct comm *parent, uint64_t lineage_kind) {
  handle_hold_more(parent->handle, HOLD_SHARED);
  birth->parent = parent;
  birth->parent_hold = HOLD_SHARED;
  birth->lineage_kind = lineage_kind;
  birth->child->device = parent->device;
  // Shrinking and revoking are how a program gets past the parent's failure, so then only an abort counts.
  bool outlives_failure =
      birth->kind == BIRTH_SHRINK || atomic_load_explicit(&parent->is_revoked, memory_order_relaxed);
  birth->guardian = outlives_failure ? &parent->aborted : &parent->member->halted;
  TRY(tombstone_create(&birth->tombstones[0]));
  return tombstone_create(&birth->tombstones[1]);
}

// Whether the program has stopped the birth on this rank, which the others learn from its leaving.
static bool is_called_off(const struct birth *birth) {
  return fault_check(&birth->child->aborted) != STATUS_OK ||
         (birth->parent != NULL && fault_check(&birth->parent->aborted) != STATUS_OK) ||
         (birth->parent != NULL && birth->guardian != &birth->parent->aborted &&
          atomic_load_explicit(&birth->parent->is_revoked, memory_order_relaxed));
}

bool birth_is_non_blocking(const struct birth *birth) {
  return (birth->parent != NULL ? birth->parent : birth->child)->config.is_non_blocking;
}

// An all-gather among the parent's ranks on a control network of its own, so that it works whatever state the parent's
// is in, and beside other meetings.
static enum status meet(struct birth *birth, void *all, size_t bytes) {
  const struct comm *parent = birth->parent;
  struct member *meeting = NULL;
  TRY(member_create(birth->child->member->timeouts, &meeting));
  meeting->guardian = birth->guardian;
  enum status status = join_from_parent(meeting, parent->member, NULL, parent->ranks, birth->lineage);
  if (status == STATUS_OK) status = exchange_all(meeting, all, bytes);
  struct failure outcome;
  failure_save(&outcome, status);
  birth->has_met = status == STATUS_OK;
  if (!birth->has_met && !is_called_off(birth)) member_fail(meeting, status);
  member_destroy(meeting, birth->has_met ? ABSENT_DESTROYED : ABSENT_ABORTED);
  return failure_restore(&outcome);
}

struct ballot {
  int32_t color, key, rank;
};

static int compare_ballots(const void *left, const void *right) {
  const struct ballot *a = left, *b = right;
  return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->rank - b->rank;
}

// Leaves the ranks of this one's colour in `survivors`.
static enum status vote(struct birth *birth) {
  const struct comm *parent = birth->parent;
  struct ballot *ballots = calloc((size_t)parent->ranks, sizeof *ballots);
  birth->survivors = calloc((size_t)parent->ranks, sizeof(int));
  if (ballots == NULL || birth->survivors == NULL) {
    free(ballots);
    return FAIL_NO_MEMORY("the table of ranks");
  }
  ballots[parent->rank] = (struct ballot){birth->color, birth->key, parent->rank};
  enum status status = meet(birth, ballots, sizeof *ballots);
  qsort(ballots, (size_t)parent->ranks, sizeof *ballots, compare_ballots);
  for (int i = 0; i < parent->ranks; i++) {
    if (ballots[i].color == birth->color) birth->survivors[birth->ranks++] = ballots[i].rank;
  }
  free(ballots);
  return status;
}

// Only one of the old ranks needs to have the id.
static enum status share_id(struct birth *birth) {
  const struct comm *parent = birth->parent;
  struct job_id *all = calloc((size_t)parent->ranks, sizeof *all);
  if (all == NULL) return FAIL_NO_MEMORY("the table of ranks");
  all[parent->rank] = *birth->ids;
  enum status status = meet(birth, all, sizeof *all);
  for (int rank = 0; rank < parent->ranks && birth->ids->magic == 0; rank++) *birth->ids = all[rank];
  free(all);
  if (status != STATUS_OK || birth->ids->magic != 0) return status;
  return FAIL(STATUS_ARGUMENT, "uniqueId is NULL on every old rank; one must pass the id from ncclCommGetUniqueId");
}

static bool has_no_color(const struct birth *birth) {
  return birth->kind == BIRTH_SPLIT && birth->color == NCCL_SPLIT_NOCOLOR;
}

static uint64_t child_lineage(const struct birth *birth) { return hash_mix(birth->lineage, (uint32_t)birth->color); }

static enum status join(struct birth *birth) {
  struct member *member = birth->child->member;
  if (birth->kind == BIRTH_GROW) TRY(share_id(birth));
  if (birth->ids != NULL) return join_by_ids(member, birth->rank, birth->ranks, birth->ids, birth->id_count);
  if (birth->kind == BIRTH_SPLIT) TRY(vote(birth));
  if (has_no_color(birth)) return STATUS_OK;
  return join_from_parent(member, birth->parent->member, birth->survivors, birth->ranks, child_lineage(birth));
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

static enum status make(struct birth *birth) {
  struct comm *child = birth->child;
  child->member->guardian = birth->guardian;
  if (birth->kind == BIRTH_INIT && (birth->rank == 0 || log_wants(LOG_INFO, ~0UL))) announce_version();
  // A rank with a bad setting joins all the same, so that it can tell the others.
  struct own_settings own;
  struct failure bad_setting;
  failure_save(&bad_setting, setup_read_settings(child, &own));
  enum status status = join(birth);
  if (bad_setting.status != STATUS_OK) {
    status = failure_restore(&bad_setting);
    return FAIL(status, "rank %d: %s", child->member->rank, status_message());
  }
  if (status != STATUS_OK || has_no_color(birth)) return status;
  return setup_finish(child, &own, birth->parent != NULL ? birth->parent->hosts.crowding : 1);
}

static void place_tombstones(struct birth *birth) {
  struct comm *parent = birth->parent;
  struct failure epitaph = birth->result;
  struct rank_text name = member_name(parent->member, parent->rank);
  if (is_called_off(birth)) {
    failure_save(&epitaph, FAIL(STATUS_REMOTE, "%s has aborted or revoked the communicator", name.text));
  } else if (strncmp(epitaph.message, "rank ", strlen("rank ")) != 0) {
    failure_save(&epitaph, FAIL(epitaph.status, "%s: %s", name.text, birth->result.message));
  }
  if (birth->kind != BIRTH_SHRINK && !birth->has_met)
    tombstone_place(&birth->tombstones[0], parent->member, birth->lineage, &epitaph, &parent->tombstones);
  if (birth->kind != BIRTH_GROW)
    tombstone_place(&birth->tombstones[1], parent->member, child_lineage(birth), &epitaph, &parent->tombstones);
}

// Lets go of the parent last, since a program that polls it may then use what the birth has written.
static void release(struct birth *birth) {
  for (size_t i = 0; i < COUNT_OF(birth->tombstones); i++) tombstones_destroy(birth->tombstones[i]);
  free(birth->ids);
  free(birth->survivors);
  if (birth->parent != NULL) handle_release(birth->parent->handle, birth->parent_hold);
}

// Hands the child to the program or frees it.
static void conclude(struct birth *birth, enum status status) {
  struct comm *child = birth->child, *parent = birth->parent;
  failure_save(&birth->result, status);
  if (status != STATUS_OK && !is_called_off(birth)) member_fail(child->member, status);
  if (status != STATUS_OK && parent != NULL) place_tombstones(birth);
  child->member->guardian = NULL;
  bool is_background = birth_is_non_blocking(birth), is_kept = status == STATUS_OK && !has_no_color(birth);
  if (status != STATUS_OK && is_background && parent != NULL) comm_set_descent(parent, &birth->result);
  // A program that polls an init owns the handle already, and learns of the failure through it.
  if (is_kept || (is_background && parent == NULL)) {
    handle_release(birth->handle, HOLD_BUSY);
    if (parent != NULL) *birth->out = birth->handle;
  } else {
    if (!is_background) *birth->out = NULL;
    comm_close(child, HOLD_BUSY, ABSENT_ABORTED);
  }
  release(birth);
}

static void *run(void *birth) {
  conclude(birth, make(birth));
  return NULL;
}

static void *run_and_free(void *birth) {
  run(birth);
  free(birth);
  return NULL;
}

static enum status run_in_background(struct birth *list) {
  for (struct birth *birth = list; birth != NULL; birth = birth->next) {
    if (birth->parent == NULL) continue;
    handle_hold_more(birth->parent->handle, HOLD_BUSY);
    birth->parent_hold += HOLD_BUSY;
    comm_set_descent(birth->parent, &(struct failure){.status = STATUS_OK});
  }
  for (struct birth *birth = list, *next; birth != NULL; birth = next) {
    next = birth->next;
    enum status status = thread_start("tutti-init", run_and_free, birth, NULL);
    if (status == STATUS_OK) continue;
    conclude(birth, status);
    free(birth);
  }
  return STATUS_IN_PROGRESS;
}

// Only births that really start are counted, so that a rank whose call was refused can make it again.
static enum status assign_lineages(struct birth *list) {
  for (struct birth *birth = list; birth != NULL; birth = birth->next) {
    if (birth->parent != NULL)
      TRY(registry_next_lineage(&birth->parent->registry, birth->lineage_kind, &birth->lineage));
  }
  return STATUS_OK;
}

// The last birth runs on the calling thread.
enum status births_run(struct birth *list) {
  if (assign_lineages(list) != STATUS_OK) {
    births_cancel(list);
    return STATUS_SYSTEM;
  }
  if (birth_is_non_blocking(list)) return run_in_background(list);
  struct birth *unstarted = list;
  enum status status = STATUS_OK;
  while (unstarted->next != NULL &&
         (status = thread_start("tutti-init", run, unstarted, &unstarted->thread)) == STATUS_OK) {
    unstarted = unstarted->next;
  }
  struct failure first;
  failure_save(&first, status);
  if (status == STATUS_OK) run(unstarted);
  // Those that did start would wait for the others until they time out.
  for (struct birth *birth = list; status != STATUS_OK && birth != unstarted; birth = birth->next) {
    struct comm *child;
    if (handle_peek(birth->handle, &child, &(bool){false}) != STATUS_OK) continue;
    comm_abort(child);
    handle_release(birth->handle, HOLD_SHARED);
  }
  bool has_thread = true;
  for (struct birth *birth = list, *next; birth != NULL; birth = next) {
    next = birth->next;
    has_thread &= birth != unstarted;
    if (has_thread) pthread_join(birth->thread, NULL);
    if (!has_thread && status != STATUS_OK) conclude(birth, failure_restore(&first));
    if (first.status == STATUS_OK) first = birth->result;
    free(birth);
  }
  return failure_restore(&first);
}

void births_cancel(struct birth *list) {
  for (struct birth *birth = list, *next; birth != NULL; birth = next) {
    next = birth->next;
    *birth->out = NULL;
    comm_close(birth->child, HOLD_BUSY, ABSENT_ABORTED);
    release(birth);
    free(birth);
  }
}
