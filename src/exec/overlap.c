#include "exec/overlap.h"

#include <stdlib.h>

// Up to this many accesses, comparing all pairs is quicker than sorting.
enum { FEW_ACCESSES = 8 };

static struct access *add_access(struct access *end, struct group_call *group_call, uintptr_t start, size_t bytes,
                                 bool is_write) {
  if (bytes == 0) return end;
  *end = (struct access){start, start + bytes, group_call, op_queue(&group_call->op, group_call->comm->ranks),
                         .is_write = is_write};
  return end + 1;
}

// In place, a call that reduces nothing leaves its rank's own part as it is.
static struct access *list_accesses(struct group_call *group_call, struct access *end) {
  const struct call *call = &group_call->call;
  const struct collective_traits *traits = &collective_traits[call->collective];
  size_t part = group_call->op.plan.bytes, ranks = (size_t)group_call->comm->ranks,
         own = (size_t)group_call->comm->rank * part;
  bool is_root = call->root == group_call->comm->rank;
  uintptr_t input = (uintptr_t)call->input, output = (uintptr_t)call->output;
  bool reads = extent_is_used(traits->input, is_root) || call_is_to_self(call, group_call->comm->rank);
  if (reads) end = add_access(end, group_call, input, extent_is_all(traits->input) ? part * ranks : part, false);
  if (!extent_is_used(traits->output, is_root)) return end;
  size_t bytes = extent_is_all(traits->output) ? part * ranks : part, kept = extent_is_all(traits->output) ? own : 0;
  if (!reads || traits->reduces || input + (extent_is_all(traits->input) ? own : 0) != output + kept)
    return add_access(end, group_call, output, bytes, true);
  end = add_access(end, group_call, output, kept, true);
  return add_access(end, group_call, output + kept + part, bytes - kept - part, true);
}

static bool are_in_one_queue(const struct access *a, const struct access *b) {
  return a->group_call->comm == b->group_call->comm && a->queue == b->queue;
}

static bool conflict(const struct access *a, const struct access *b) {
  return a->start < b->end && b->start < a->end && (a->is_write || b->is_write) && !are_in_one_queue(a, b);
}

// Whether the second can be made to wait for the first.
static bool can_order(const struct call *a, const struct call *b) {
  return a->ordering == b->ordering && (a->ordering == ORDERED_BY_CALLER || a->stream == b->stream);
}

static struct call_text describe(const struct group_call *group_call) {
  const struct call *call = &group_call->call;
  return call_describe(&(struct call_fields){call->collective, call->count, call->type, call->op, .root = call->root});
}

static enum status refuse(const struct group_call *first, bool first_writes, const struct group_call *second,
                          bool second_writes) {
  return FAIL(STATUS_ARGUMENT,
              "buffers overlap between the calls of a group: rank %d's %s %s memory that rank %d's %s %s, and they run "
              "side by side; give each its own buffer, or put them in separate groups",
              first->comm->rank, describe(first).text, first_writes ? "writes" : "reads", second->comm->rank,
              describe(second).text, second_writes ? "writes" : "reads");
}

static enum status resolve(const struct access *a, const struct access *b, bool *has_any) {
  const struct access *first = a->group_call < b->group_call ? a : b, *second = first == a ? b : a;
  struct group_call *earlier = first->group_call, *later = second->group_call;
  if (!collective_is_p2p(earlier->call.collective) || !collective_is_p2p(later->call.collective) ||
      (first->is_write && (second->is_write || earlier->comm != later->comm)) ||
      !can_order(&earlier->call, &later->call))
    return refuse(earlier, first->is_write, later, second->is_write);
  *has_any = true;
  if (!first->is_write) {
    earlier->overlap.needs_snapshot = later->overlap.replaces_sent_data = true;
    if (later->comm != earlier->comm) earlier->overlap.foreign_writer = later;
    return STATUS_OK;
  }
  struct overlap *overlap = &later->overlap;
  if (overlap->awaited == NULL || overlap->awaited < earlier) overlap->awaited = earlier;
  bool sends_more = second->start <= first->start && first->end <= second->end &&
                    second->end - second->start > first->end - first->start;
  if (!sends_more && (overlap->doubted == NULL || earlier < overlap->doubted)) overlap->doubted = earlier;
  return STATUS_OK;
}

static int compare_accesses(const void *left, const void *right) {
  const struct access *a = left, *b = right;
  if (a->start != b->start) return a->start < b->start ? -1 : 1;
  if (a->group_call->comm != b->group_call->comm)
    return (uintptr_t)a->group_call->comm < (uintptr_t)b->group_call->comm ? -1 : 1;
  return a->queue - b->queue;
}

// The links skip runs that cannot conflict, so that a shared input or a long queue on one buffer costs no more.
static enum status resolve_sorted(struct access *all, size_t count, bool *has_any) {
  qsort(all, count, sizeof *all, compare_accesses);
  all[count - 1].next_write = all[count - 1].next_queue = count;
  for (size_t i = count - 1; i-- > 0;) {
    all[i].next_write = all[i + 1].is_write ? i + 1 : all[i + 1].next_write;
    all[i].next_queue = are_in_one_queue(&all[i], &all[i + 1]) ? all[i + 1].next_queue : i + 1;
  }
  for (size_t i = 0; i < count; i++) {
    for (size_t j = i + 1; j < count && all[j].start < all[i].end;) {
      if (conflict(&all[i], &all[j])) TRY(resolve(&all[i], &all[j], has_any));
      j = are_in_one_queue(&all[i], &all[j]) ? all[j].next_queue : all[i].is_write ? j + 1 : all[j].next_write;
    }
  }
  return STATUS_OK;
}

static enum status assign_phases(struct group_call *group_calls, size_t count) {
  for (struct group_call *group_call = group_calls; group_call < group_calls + count; group_call++) {
    struct overlap *overlap = &group_call->overlap;
    if (overlap->doubted != NULL && !overlap->doubted->overlap.replaces_sent_data)
      return refuse(overlap->doubted, true, group_call, false);
    const struct group_call *previous = group_call;
    while (previous > group_calls && (--previous)->comm != group_call->comm) continue;
    if (previous->comm == group_call->comm) overlap->phase = previous->overlap.phase;
    if (overlap->awaited != NULL) overlap->phase = max_int(overlap->phase, overlap->awaited->overlap.phase + 1);
    // Only its own communicator's later calls are sure to come after its snapshot.
    if (overlap->phase > 0 && overlap->foreign_writer != NULL)
      return refuse(group_call, false, overlap->foreign_writer, true);
  }
  NOTICE("a group sends from memory into which it also receives. Tutti makes those calls in turn, but with NVIDIA's "
         "library the result is undefined");
  return STATUS_OK;
}

enum status overlaps_resolve(struct group_call *group_calls, size_t count, struct access *scratch, bool *has_any) {
  *has_any = false;
  if (count < 2) return STATUS_OK;
  struct access *end = scratch;
  for (struct group_call *group_call = group_calls; group_call < group_calls + count; group_call++) {
    group_call->overlap = (struct overlap){0};
    end = list_accesses(group_call, end);
  }
  if (end - scratch > FEW_ACCESSES) {
    TRY(resolve_sorted(scratch, (size_t)(end - scratch), has_any));
  } else {
    for (const struct access *a = scratch; a < end; a++) {
      for (const struct access *b = a + 1; b < end; b++) {
        if (conflict(a, b)) TRY(resolve(a, b, has_any));
      }
    }
  }
  return *has_any ? assign_phases(group_calls, count) : STATUS_OK;
}
