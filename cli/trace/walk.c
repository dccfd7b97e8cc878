#include "cli/trace/walk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "cli/memory.h"
#include "cli/trace/foreign.h"
#include "cli/trace/timeline.h"
#include "cli/trace/timing.h"
#include "cli/trace/transfers.h"

struct walk {
  struct comm_traces comm;
  struct diagnosis *diagnosis;
  FILE *timeline;
  struct rank_file **heap;  // owned; the files that have a call, with the next to be taken on top
  size_t waiting;
  struct matched_calls matched;
  struct timing timing;
  struct divergence divergence;
  struct transfers transfers;
};

// Transfers go first and by time, which keeps their halves close. Then every rank is at a collective, or has ended.
static bool goes_before(const struct rank_file *a, const struct rank_file *b) {
  if (a->call.is_transfer != b->call.is_transfer) return a->call.is_transfer;
  if (a->call.is_transfer) return rank_file_now_ns(a) < rank_file_now_ns(b);
  return a->call.number != b->call.number ? a->call.number < b->call.number : a < b;
}

static void push(struct walk *walk, struct rank_file *file) {
  size_t at = walk->waiting++;
  for (; at > 0 && goes_before(file, walk->heap[(at - 1) / 2]); at = (at - 1) / 2)
    walk->heap[at] = walk->heap[(at - 1) / 2];
  walk->heap[at] = file;
}

static struct rank_file *pop(struct walk *walk) {
  struct rank_file **heap = walk->heap, *top = heap[0], *last = heap[--walk->waiting];
  size_t at = 0;
  for (size_t child; (child = 2 * at + 1) < walk->waiting; at = child) {
    child += child + 1 < walk->waiting && goes_before(heap[child + 1], heap[child]);
    if (!goes_before(heap[child], last)) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return top;
}

static void read_on(struct walk *walk, struct rank_file *file) {
  struct diagnosis *diagnosis = walk->diagnosis;
  if (!rank_file_next(file, &diagnosis->warnings)) {
    for (size_t i = 0; i < MOST_GAPS && file->ending.gaps[i] != NULL; i++)
      diagnosis_add_gap(diagnosis, file->ending.gaps[i]);
    return;
  }
  int64_t start_ns = rank_file_now_ns(file), end_ns = start_ns + file->call.duration_ns;
  if (diagnosis->records == 0 || start_ns < diagnosis->first_ns) diagnosis->first_ns = start_ns;
  if (diagnosis->records++ == 0 || end_ns > diagnosis->last_ns) diagnosis->last_ns = end_ns;
  if (walk->timeline != NULL) timeline_add_call(walk->timeline, file);
  push(walk, file);
}

static void take_transfer(struct walk *walk) {
  struct rank_file *file = pop(walk);
  if (file->call.status == TRACE_DONE) timing_add_alone(&walk->timing, file);
  walk->diagnosis->unfinished += file->call.status != TRACE_DONE;
  if (!file->heading.is_foreign) transfers_add(&walk->transfers, file);
  read_on(walk, file);
}

// Other tools miss calls, and number them by their order. So where their records differ, it is the matching that
// failed, and not the job.
static void add_foreign(struct walk *walk, const struct matched_calls *matched) {
  const struct traced_call *first = &matched->files[0]->call;
  bool has_one_size = strcmp(first->collective, collective_traits[COLLECTIVE_ALL_TO_ALL].name) != 0;
  bool is_one_call = first->number > 0;
  for (size_t i = 1; i < matched->count; i++) {
    const struct traced_call *call = &matched->files[i]->call;
    is_one_call &= call->collective == first->collective && call->protocol == first->protocol &&
                   (call->bytes == first->bytes || !has_one_size);
  }
  if (is_one_call) timing_add_matched(&walk->timing, matched);
  for (size_t i = 0; i < matched->count && !is_one_call; i++) timing_add_alone(&walk->timing, matched->files[i]);
}

static void take_collective(struct walk *walk) {
  struct matched_calls *matched = &walk->matched;
  bool is_done = true;
  matched->count = 0;
  for (uint64_t number = walk->heap[0]->call.number; walk->waiting > 0 && walk->heap[0]->call.number == number;) {
    is_done &= walk->heap[0]->call.status == TRACE_DONE;
    matched->files[matched->count++] = pop(walk);
  }
  bool is_foreign = walk->comm.files->heading.is_foreign;
  if (!is_foreign) divergence_examine(&walk->divergence, &walk->comm, matched);
  if (is_foreign) {
    add_foreign(walk, matched);
  } else if (is_done && matched_calls_agree(matched)) {
    timing_add_matched(&walk->timing, matched);
  } else {
    walk->diagnosis->unfinished++;
  }
  for (size_t i = 0; i < matched->count; i++) read_on(walk, matched->files[i]);
}

static void describe_comm(struct comm_traces *comm, struct rank_file *files, size_t count, struct warnings *warnings) {
  const struct trace_heading *first = &files->heading;
  *comm = (struct comm_traces){files, count, first->ranks, .shares_clock = first->clock != 0};
  char run[24] = "";
  if (files->run > 0) snprintf(run, sizeof run, "#%d", files->run + 1);
  bool is_named = *first->comm_name != '\0';
  snprintf(comm->title, sizeof comm->title, "communicator 0x%" PRIx64 "%s%s%s%s", first->comm, run,
           is_named ? " (" : "", first->comm_name, is_named ? ")" : "");
  // A profiler that knows no id leaves only the name.
  if (first->is_foreign && is_named && !files->recorded.next->kind->is_numbered)
    snprintf(comm->title, sizeof comm->title, "%s%s", first->comm_name, run);
  int missing = 0;
  for (size_t i = 0; i < count; i++) {
    comm->shares_clock &= files[i].heading.clock == first->clock;
    missing += files[i].heading.rank == missing;
  }
  if (count < (size_t)first->ranks && !first->is_foreign) {
    warnings_add(warnings, "only %zu of the %d ranks of %s have a trace; the first without one is rank %d", count,
                 first->ranks, comm->title, missing);
  }
}

static void walk_communicator(struct rank_file *files, size_t count, FILE *timeline, struct blame *blame,
                              struct diagnosis *diagnosis) {
  struct walk walk = {.diagnosis = diagnosis, .timeline = timeline, .transfers = {&walk.comm, .timing = &walk.timing}};
  foreign_align(files, count);
  walk.heap = or_exit(calloc(2 * count, sizeof(struct rank_file *)));
  walk.matched.files = walk.heap + count;
  describe_comm(&walk.comm, files, count, &diagnosis->warnings);
  timing_begin(&walk.timing, &walk.comm, blame, diagnosis);
  for (size_t i = 0; i < count; i++) {
    if (timeline != NULL) timeline_add_rank(timeline, &files[i], walk.comm.title);
    read_on(&walk, &files[i]);
  }
  while (walk.waiting > 0) (walk.heap[0]->call.is_transfer ? take_transfer : take_collective)(&walk);
  timing_end(&walk.timing);
  divergence_end(&walk.divergence, diagnosis);
  transfers_end(&walk.transfers, diagnosis);
  diagnosis->communicators++;
  diagnosis->compared += count > 1;
  diagnosis->verified += count > 1 && !files->heading.is_foreign;
  free(walk.heap);
}

void walk_traces(struct trace_inputs *inputs, FILE *timeline, struct diagnosis *diagnosis) {
  struct blame blame = {0};
  if (timeline != NULL) timeline_begin(timeline);
  for (size_t i = 0; i < inputs->count; i++) inputs->files[i].track = (int)i + 1;
  for (size_t first = 0, count; first < inputs->count; first += count) {
    count = inputs_span(inputs, first);
    walk_communicator(&inputs->files[first], count, timeline, &blame, diagnosis);
  }
  if (timeline != NULL) timeline_end(timeline);
  blame_end(&blame, diagnosis);
  setups_judge(&diagnosis->setups, diagnosis);
  diagnosis_sort(diagnosis);
}
