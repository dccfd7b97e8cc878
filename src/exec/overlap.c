#include "exec/overlap.h"

#include <stdlib.h>

#include "exec/group.h"
#include "exec/state.h"

// Up to this many accesses, comparing all pairs is quicker than sorting.
enum { FEW_ACCESSES = 8, MOST_EDGES = 1 << 20 };

static bool is_to_self(const struct task *task) {
  return collective_is_p2p(task->call.plan->collective) && task->call.plan->root == task->executor->rank;
}
static bool is_send(const struct task *task) { return task->call.plan->collective == COLLECTIVE_SEND; }

// For a half of a transfer that is paired: it leaves its buffer as it is.
static bool is_in_place(const struct task *task) {
  const struct task *other = task->next;
  return other != NULL &&
         (is_send(task) ? task->call.input == other->call.output : other->call.input == task->call.output);
}

static enum status check_halves(const struct task *send, const struct task *receive) {
  const struct plan *sent = send->call.plan, *received = receive->call.plan;
  int rank = send->executor->rank;
  if (sent->bytes != received->bytes || sent->type != received->type) {
    return FAIL(STATUS_USAGE, "rank %d sends itself %zu of %s but receives %zu of %s", rank, plan_key_count(&send->key),
                datatype_traits[sent->type].name, plan_key_count(&receive->key), datatype_traits[received->type].name);
  }
  if (send->stream != receive->stream &&
      (send->ordering != ORDERED_BY_CALLER || receive->ordering != ORDERED_BY_CALLER))
    return FAIL(STATUS_USAGE, "rank %d sends to itself and receives that on different streams; use one", rank);
  uintptr_t from = (uintptr_t)send->call.input, to = (uintptr_t)receive->call.output;
  size_t distance = from > to ? from - to : to - from;
  if (distance == 0 || distance >= sent->bytes) return STATUS_OK;
  return FAIL(STATUS_ARGUMENT, "sendbuff %p and recvbuff %p overlap without being in place", send->call.input,
              receive->call.output);
}

// Points `next` of each half of a transfer between a rank and itself at the other half, and that of other tasks at
// NULL.
static enum status pair_halves(struct task_group *group, bool *has_any) {
  for (size_t i = 0; i < group->executor_count; i++) group->executors[i]->unpaired.first = NULL;
  for (struct task *task = group->tasks; task < group->tasks + group->count; task++) {
    struct queue *unpaired = &task->executor->unpaired;
    task->next = task->next_in_queue = NULL;
    if (!is_to_self(task)) continue;
    struct task *other = unpaired->first;
    if (other == NULL || is_send(other) == is_send(task)) {
      queue_append(unpaired, task);
      continue;
    }
    TRY(is_send(task) ? check_halves(task, other) : check_halves(other, task));
    unpaired->first = other->next_in_queue;
    task->next = other;
    other->next = task;
    *has_any = true;
  }
  for (size_t i = 0; i < group->executor_count; i++) {
    const struct task *half = group->executors[i]->unpaired.first;
    if (half == NULL) continue;
    return FAIL(STATUS_USAGE, "rank %d has a %s with itself as the peer, whose other half must be in the same group",
                half->executor->rank, collective_traits[half->call.plan->collective].name);
  }
  return STATUS_OK;
}

static struct access *add_access(struct access *end, struct task *task, uintptr_t start, size_t bytes, bool is_write) {
  if (bytes == 0) return end;
  end->start = start;
  end->end = start + bytes;
  end->task = task;
  end->is_write = is_write;
  return end + 1;
}

// In place, a call that reduces nothing leaves its rank's own part as it is.
static struct access *list_accesses(struct task *task, struct access *end) {
  const struct plan *plan = task->call.plan;
  const struct collective_traits *traits = &collective_traits[plan->collective];
  size_t part = plan->bytes, ranks = (size_t)task->executor->ranks, own = (size_t)task->executor->rank * part;
  uintptr_t input = (uintptr_t)task->call.input, output = (uintptr_t)task->call.output;
  bool is_root = plan->root == task->executor->rank, reads = extent_is_used(traits->input, is_root);
  if (reads) end = add_access(end, task, input, extent_is_all(traits->input) ? part * ranks : part, false);
  if (!extent_is_used(traits->output, is_root) || is_in_place(task)) return end;
  size_t bytes = extent_is_all(traits->output) ? part * ranks : part, kept = extent_is_all(traits->output) ? own : 0;
  if (!reads || traits->reduces || input + (extent_is_all(traits->input) ? own : 0) != output + kept)
    return add_access(end, task, output, bytes, true);
  end = add_access(end, task, output, kept, true);
  return add_access(end, task, output + kept + part, bytes - kept - part, true);
}

static bool are_in_one_queue(const struct access *a, const struct access *b) {
  return a->task->executor == b->task->executor && a->task->queue == b->task->queue;
}

static bool conflict(const struct access *a, const struct access *b) {
  return a->start < b->end && b->start < a->end && (a->is_write || b->is_write) && !are_in_one_queue(a, b);
}

static struct call_text describe(const struct task *task) {
  const struct plan *plan = task->call.plan;
  return call_describe(&(struct call_fields){plan->collective, plan_key_count(&task->key), plan->type, task->call.redop,
                                             .root = plan->root});
}

static enum status refuse(const struct task *first, bool first_writes, const struct task *second, bool second_writes) {
  return FAIL(STATUS_ARGUMENT,
              "buffers overlap between the calls of a group: rank %d's %s %s memory that rank %d's %s %s, and they run "
              "side by side; give each its own buffer, or put them in separate groups",
              first->executor->rank, describe(first).text, first_writes ? "writes" : "reads", second->executor->rank,
              describe(second).text, second_writes ? "writes" : "reads");
}

// Whether the later of two transfers can be made to follow the earlier. A stream reads staged memory when it likes.
static bool can_order(const struct access *first, const struct access *second) {
  const struct task *a = first->task, *b = second->task;
  bool may_wait = !is_to_self(a) && !is_to_self(b) && !memory_needs_staging(b->placement.input);
  return a->executor == b->executor && !is_in_place(a) && collective_is_p2p(a->call.plan->collective) &&
         collective_is_p2p(b->call.plan->collective) && a->ordering == b->ordering &&
         (a->ordering == ORDERED_BY_CALLER || a->stream == b->stream) &&
         (!first->is_write || (!second->is_write && may_wait));
}

static __attribute__((noinline)) enum status add_edge(struct task_group *group, const struct access *a,
                                                      const struct access *b) {
  const struct access *first = a->task < b->task ? a : b, *second = first == a ? b : a;
  struct overlaps *overlaps = &group->overlaps;
  if (!can_order(first, second) || (group->has_overlaps && overlaps->edge_count == MOST_EDGES))
    return refuse(first->task, first->is_write, second->task, second->is_write);
  if (!group->has_overlaps)
    *overlaps = (struct overlaps){group->count, .tasks = calloc(group->count, sizeof *overlaps->tasks)};
  group->has_overlaps = true;
  size_t count = overlaps->edge_count;
  struct edge *edges =
      (count & (count - 1)) == 0 ? reallocarray(overlaps->edges, 2 * count + 1, sizeof *edges) : overlaps->edges;
  if (edges != NULL) overlaps->edges = edges;
  if (edges == NULL || overlaps->tasks == NULL) return FAIL_NO_MEMORY("a group");
  bool sends_more = second->start <= first->start && first->end <= second->end &&
                    second->end - second->start > first->end - first->start;
  struct edge *edge = &edges[overlaps->edge_count++];
  *edge = (struct edge){(size_t)(first->task - group->tasks), (size_t)(second->task - group->tasks),
                        .is_doubtful = first->is_write && !sends_more};
  overlaps->tasks[edge->to].replaces_sent_data |= second->is_write;
  second->task->waits += first->is_write;
  return STATUS_OK;
}

static int compare_accesses(const void *left, const void *right) {
  const struct access *a = left, *b = right;
  if (a->start != b->start) return a->start < b->start ? -1 : 1;
  if (a->task->executor != b->task->executor)
    return (uintptr_t)a->task->executor < (uintptr_t)b->task->executor ? -1 : 1;
  return a->task->queue - b->task->queue;
}

// When sorted, the links skip runs that cannot conflict, so that a shared input or a long queue on one buffer is cheap.
static enum status find_edges(struct task_group *group, struct access *all, size_t count) {
  bool is_sorted = count > FEW_ACCESSES;
  if (is_sorted) qsort(all, count, sizeof *all, compare_accesses);
  for (size_t i = count; is_sorted && i-- > 0;) {
    all[i].next_write = i + 1 == count || all[i + 1].is_write ? i + 1 : all[i + 1].next_write;
    all[i].next_queue = i + 1 < count && are_in_one_queue(&all[i], &all[i + 1]) ? all[i + 1].next_queue : i + 1;
  }
  for (size_t i = 0; i < count; i++) {
    for (size_t j = i + 1; j < count && (!is_sorted || all[j].start < all[i].end);) {
      if (conflict(&all[i], &all[j])) TRY(add_edge(group, &all[i], &all[j]));
      j = !is_sorted                           ? j + 1
          : are_in_one_queue(&all[i], &all[j]) ? all[j].next_queue
          : all[i].is_write                    ? j + 1
                                               : all[j].next_write;
    }
  }
  return STATUS_OK;
}

// A send that waits for no receive has its snapshot before the group starts, so nothing need wait for that.
static enum status apply_edges(struct task_group *group) {
  struct overlaps *overlaps = &group->overlaps;
  for (struct edge *edge = overlaps->edges; edge < overlaps->edges + overlaps->edge_count; edge++) {
    struct task *from = &group->tasks[edge->from];
    struct overlap *own = &overlaps->tasks[edge->from];
    if (edge->is_doubtful && !own->replaces_sent_data) return refuse(from, true, &group->tasks[edge->to], false);
    if (is_send(from) && own->snapshot == NULL) {
      own->snapshot = malloc(from->call.plan->bytes);
      if (own->snapshot == NULL)
        return FAIL_NO_MEMORY("a copy of a buffer that the group both sends and receives into");
      const void **source = from->waits > 0 ? &own->late_source : &own->early_source;
      *source = from->call.input;
      from->call.input = own->snapshot;
    }
    if (own->early_source != NULL) continue;
    group->tasks[edge->to].waits += is_send(from);
    edge->next = own->first_edge;
    own->first_edge = (size_t)(edge - overlaps->edges) + 1;
  }
  NOTICE("a group sends from memory into which it also receives. Tutti makes those calls in turn, but with NVIDIA's "
         "library the result is undefined");
  return STATUS_OK;
}

// The receive does the copy, and the send is dropped. The accesses are done with, and hold each task's new place.
static void join_halves(struct task_group *group) {
  struct task *tasks = group->tasks;
  struct overlaps *overlaps = &group->overlaps;
  size_t kept = 0;
  for (size_t i = 0; i < group->count; i++) {
    struct task *receive = &tasks[i];
    const struct task *send = receive->next;
    group->accesses[i].next_write = kept;
    kept += send == NULL || !is_send(receive);
    if (send == NULL || is_send(receive)) continue;
    receive->call.input = send->call.input;
    receive->placement.input = send->placement.input;
    if (send->ordering > receive->ordering) receive->ordering = send->ordering;
    if (!group->has_overlaps) continue;
    overlaps->tasks[i].snapshot = overlaps->tasks[send - tasks].snapshot;
    overlaps->tasks[i].early_source = overlaps->tasks[send - tasks].early_source;
  }
  for (size_t i = 0; i < group->count; i++) {
    if (tasks[i].next != NULL && is_send(&tasks[i])) {
      plan_take_back_pin(tasks[i].call.plan);
      continue;
    }
    tasks[group->accesses[i].next_write] = tasks[i];
    if (group->has_overlaps) overlaps->tasks[group->accesses[i].next_write] = overlaps->tasks[i];
  }
  for (size_t i = 0; group->has_overlaps && i < overlaps->edge_count; i++)
    overlaps->edges[i].to = group->accesses[overlaps->edges[i].to].next_write;
  group->count = overlaps->count = kept;
}

enum status overlaps_resolve(struct task_group *group) {
  bool has_halves = false;
  struct access *end = group->accesses;
  TRY(pair_halves(group, &has_halves));
  if (group->count == 1) return STATUS_OK;
  for (struct task *task = group->tasks; task < group->tasks + group->count; task++) end = list_accesses(task, end);
  TRY(find_edges(group, group->accesses, (size_t)(end - group->accesses)));
  if (group->has_overlaps) TRY(apply_edges(group));
  if (has_halves) join_halves(group);
  return STATUS_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): a receive releases sends, whose snapshots release receives, and there it ends
__attribute__((noinline)) void overlaps_release(const struct task *task, void (*offer)(struct task *)) {
  struct task_group *group = task->group;
  struct overlaps *overlaps = &group->overlaps;
  size_t place = (size_t)(task - group->tasks);
  if (place >= overlaps->count) return;
  for (size_t *first = &overlaps->tasks[place].first_edge; *first != 0; *first = overlaps->edges[*first - 1].next) {
    size_t to = overlaps->edges[*first - 1].to;
    struct task *waiting = &group->tasks[to];
    if (--waiting->waits > 0) continue;
    if (overlaps->tasks[to].late_source != NULL) {
      memcpy(overlaps->tasks[to].snapshot, overlaps->tasks[to].late_source, waiting->call.plan->bytes);
      overlaps_release(waiting, offer);
    }
    offer(waiting);
  }
}

__attribute__((noinline)) void overlaps_destroy(struct overlaps *overlaps) {
  for (size_t i = 0; overlaps->tasks != NULL && i < overlaps->count; i++) free(overlaps->tasks[i].snapshot);
  free(overlaps->tasks);
  free(overlaps->edges);
}
