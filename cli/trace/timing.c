#include "cli/trace/timing.h"

#include <math.h>

#include <stdlib.h>
#include <string.h>
#include "cli/collectives.h"
#include "cli/memory.h"
#include "cli/names.h"
#include "cli/order.h"

void timing_begin(struct timing *timing, const struct comm_traces *comm, struct blame *blame,
                  struct diagnosis *diagnosis) {
  *timing = (struct timing){comm, blame_add_comm(blame, comm), diagnosis,
                            .late_ranks = allocate(comm->count, sizeof *timing->late_ranks),
                            .scratch = allocate(comm->count, sizeof *timing->scratch)};
  timing->arrivals = (struct arrivals){.ranks = comm->ranks, .shares_clock = comm->shares_clock, .calls_per_period = 1};
  memcpy(timing->arrivals.title, comm->title, TITLE_BYTES);
}

static struct tally_row row_of(const struct timing *timing, const struct traced_call *call) {
  return (struct tally_row){call->collective, call->algorithm,     call->protocol,
                            call->chooser,    timing->comm->ranks, timing->comm->files->heading.nodes,
                            call->lacks_size, call->is_inferred,   call->bytes,
                            call->bytes,      call->channels,      call->channels,
                            .calls = 1,       .rank_calls = 1,     .bytes = (double)call->bytes};
}

static void complete_times(struct tally_row *row) {
  row->timed_calls = 1;
  row->squared_ns = row->time_ns * row->time_ns;
  row->log_ns = log(fmax(row->moving_ns, 1));
  row->squared_log_ns = row->log_ns * row->log_ns;
}

static struct member *member_of(const struct timing *timing, const struct rank_file *file) {
  return &timing->record->members[file - timing->comm->files];
}

// The transfers of a group run side by side, so their time counts once.
static void note_presence(struct timing *timing, const struct rank_file *file, bool counts) {
  struct member *member = member_of(timing, file);
  int64_t start_ns = rank_file_now_ns(file), end_ns = start_ns + file->call.duration_ns;
  if (!member->has_calls || start_ns < member->first_ns) member->first_ns = start_ns;
  if (!member->has_calls || end_ns > member->last_ns) member->last_ns = end_ns;
  member->has_calls = true;
  if (file->call.is_transfer && !file->heading.is_foreign) {
    if (start_ns < member->busy_until_ns) start_ns = member->busy_until_ns;
    if (end_ns > member->busy_until_ns) member->busy_until_ns = end_ns;
  }
  if (counts && end_ns > start_ns) member->busy_ns += (double)(end_ns - start_ns);
}

void timing_add_alone(struct timing *timing, const struct rank_file *file) {
  const struct traced_call *call = &file->call;
  struct tally_row row = row_of(timing, call);
  if (!call->is_untimed) {
    row.time_ns = row.moving_ns = row.rank_time_ns = (double)call->duration_ns;
    complete_times(&row);
    note_presence(timing, file, call->is_transfer && (file->heading.is_foreign || call->number > 1));
  }
  tally_add(&timing->diagnosis->traced, &row);
}

static void add_lateness(struct lateness *lateness, double late_ns, uint64_t number) {
  if (late_ns < LEAST_COST_NS) return;
  lateness->calls++;
  lateness->total_ns += late_ns;
  lateness->squared_ns += late_ns * late_ns;
  if (late_ns > lateness->worst_ns) lateness->worst_ns = late_ns, lateness->worst_call = number;
}

// A half that had finished before the other began was not held up by it.
void timing_add_halves(struct timing *timing, const struct rank_file *files[2], const struct traced_call *calls[2]) {
  for (int late = 0; late < 2 && calls[0]->number > 1 && !calls[0]->is_untimed && !calls[1]->is_untimed; late++) {
    const struct traced_call *own = calls[late], *other = calls[1 - late];
    int64_t late_ns =
        timing->comm->shares_clock ? own->start_ns - other->start_ns : other->duration_ns - own->duration_ns;
    if (late_ns <= other->duration_ns)
      add_lateness(&member_of(timing, files[late])->transfers, (double)late_ns, own->number);
  }
}

// On several hosts, some ranks may use shared memory and others TCP alone.
static const char *joint_protocol(const struct matched_calls *matched) {
  const char *first = matched->files[0]->call.protocol, *last = first;
  for (size_t i = 1; i < matched->count; i++) {
    const char *protocol = matched->files[i]->call.protocol;
    if (protocol != first && strcmp(protocol, first) < 0) first = protocol;
    if (protocol != last && strcmp(protocol, last) > 0) last = protocol;
  }
  if (first == last) return first;
  char both[400];
  snprintf(both, sizeof both, "%s+%s", first, last);
  return name_intern(both);
}

// Without a common clock, the ranks are taken to end together. That holds where each needs the data of all.
static int64_t arrival_ns(const struct comm_traces *comm, const struct rank_file *file) {
  return comm->shares_clock ? file->call.start_ns : -file->call.duration_ns;
}

static bool is_rooted(const struct traced_call *call) {
  enum collective collective = collective_from_log_name(call->collective);
  return call->root >= 0 || (collective < COLLECTIVES && collective_traits[collective].rooted);
}

static const struct rank_file *find_last(const struct comm_traces *comm, const struct matched_calls *matched) {
  const struct rank_file *last = matched->files[0];
  if (matched->count < 2 || matched->count < comm->count || (last->call.bytes == 0 && !last->heading.is_foreign) ||
      (!comm->shares_clock && is_rooted(&last->call)))
    return NULL;
  for (size_t i = 1; i < matched->count; i++) {
    if (arrival_ns(comm, matched->files[i]) > arrival_ns(comm, last)) last = matched->files[i];
  }
  return last;
}

static void add_to_period(struct arrivals *arrivals, uint64_t number, const struct tally_row *row) {
  while ((number - 1) / arrivals->calls_per_period >= PERIODS) {
    for (size_t i = 0; i < PERIODS; i++) {
      struct period old = arrivals->periods[i], *joined = &arrivals->periods[i / 2];
      arrivals->periods[i] = (struct period){0};
      *joined = (struct period){joined->calls + old.calls, joined->time_ns + old.time_ns,
                                joined->waiting_ns + old.waiting_ns};
    }
    arrivals->calls_per_period *= 2;
  }
  struct period *period = &arrivals->periods[(number - 1) / arrivals->calls_per_period];
  *period = (struct period){period->calls + 1, period->time_ns + row->time_ns, period->waiting_ns + row->waiting_ns};
}

static void charge_last_rank(struct timing *timing, const struct rank_file *last, const struct tally_row *row) {
  struct late_rank *late = &timing->late_ranks[last - timing->comm->files];
  late->rank = last->heading.rank;
  late->host = last->heading.host;
  late->calls++;
  late->waiting_ns += row->waiting_ns;
  if (row->waiting_ns >= late->worst_ns) {
    late->worst_ns = row->waiting_ns;
    late->worst_call = last->heading.is_foreign ? timing->collectives : last->call.number;
  }
  timing->arrivals.calls++;
  timing->arrivals.time_ns += row->time_ns;
  timing->arrivals.waiting_ns += row->waiting_ns;
  add_to_period(&timing->arrivals, timing->collectives, row);
}

// Each rank is late by how far it came after the middle one, so that two late ranks do not hide each other.
static void record_arrivals(struct timing *timing, const struct matched_calls *matched, struct tally_row row,
                            double longest_wait_ns) {
  struct comm_record *record = timing->record;
  record->judged++;
  record->moving_ns += row.moving_ns;
  row.algorithm = row.protocol = row.chooser = "";
  row.is_inferred = false;
  // The first call also sets up connections, so it counts only towards the cost.
  if (timing->collectives == 1) row.timed_calls = 0, row.moving_ns = row.log_ns = row.squared_log_ns = 0;
  tally_add(&record->kinds, &row);
  if (longest_wait_ns < LEAST_COST_NS) return;
  for (size_t i = 0; i < matched->count; i++) timing->scratch[i] = (double)arrival_ns(timing->comm, matched->files[i]);
  qsort(timing->scratch, matched->count, sizeof *timing->scratch, order_doubles);
  for (size_t i = 0; i < matched->count; i++) {
    const struct rank_file *file = matched->files[i];
    struct member *member = member_of(timing, file);
    double late_ns =
        fmin((double)arrival_ns(timing->comm, file) - timing->scratch[(matched->count - 1) / 2], longest_wait_ns);
    if (timing->collectives == 1) member->first_late_ns = late_ns;
    if (timing->collectives > 1)
      add_lateness(&member->collectives, late_ns, file->heading.is_foreign ? timing->collectives : file->call.number);
  }
}

static void add_times(struct timing *timing, const struct matched_calls *matched, struct tally_row *row) {
  const struct comm_traces *comm = timing->comm;
  const struct rank_file *last = find_last(comm, matched);
  double longest_wait_ns = 0;
  for (size_t i = 0; i < matched->count; i++) {
    const struct rank_file *file = matched->files[i];
    double time_ns = (double)file->call.duration_ns;
    double lead_ns = last != NULL ? (double)(arrival_ns(comm, last) - arrival_ns(comm, file)) : 0;
    // A rank that had finished before the last one came was not held up by it.
    double waiting_ns = lead_ns <= time_ns ? lead_ns : 0;
    row->rank_time_ns += time_ns;
    row->waiting_ns += waiting_ns / (double)matched->count;
    row->moving_ns = fmax(row->moving_ns, time_ns - waiting_ns);
    longest_wait_ns = fmax(longest_wait_ns, waiting_ns);
    note_presence(timing, file, timing->collectives > 1 && matched->count == comm->count);
  }
  row->time_ns = row->rank_time_ns / (double)matched->count;
  row->knows_waiting = last != NULL;
  complete_times(row);
  if (last == NULL) return;
  charge_last_rank(timing, last, row);
  record_arrivals(timing, matched, *row, longest_wait_ns);
}

void timing_add_matched(struct timing *timing, const struct matched_calls *matched) {
  const struct traced_call *described = &matched->files[0]->call;
  bool is_timed = true;
  for (size_t i = 0; i < matched->count; i++) {
    const struct traced_call *call = &matched->files[i]->call;
    is_timed &= !call->is_untimed;
    if (described->is_untimed) described = call;
  }
  struct tally_row row = row_of(timing, described);
  if (is_timed) row.protocol = joint_protocol(matched);
  row.rank_calls = matched->count;
  timing->collectives++;
  if (is_timed) add_times(timing, matched, &row);
  tally_add(&timing->diagnosis->traced, &row);
}

static int costliest_first(const void *left, const void *right) {
  const struct late_rank *a = left, *b = right;
  if (a->waiting_ns != b->waiting_ns) return a->waiting_ns > b->waiting_ns ? -1 : 1;
  return a->calls != b->calls ? (a->calls > b->calls ? -1 : 1) : a->rank - b->rank;
}

void timing_end(struct timing *timing) {
  struct diagnosis *diagnosis = timing->diagnosis;
  struct arrivals *arrivals = &timing->arrivals;
  qsort(timing->late_ranks, timing->comm->count, sizeof *timing->late_ranks, costliest_first);
  for (size_t i = 0; i < timing->comm->count && i < LISTED_RANKS && timing->late_ranks[i].calls > 0; i++)
    arrivals->late_ranks[arrivals->listed++] = timing->late_ranks[i];
  free(timing->late_ranks);
  free(timing->scratch);
  if (arrivals->calls == 0) return;
  diagnosis->arrivals = make_room(diagnosis->arrivals, diagnosis->arrival_count, sizeof *arrivals);
  diagnosis->arrivals[diagnosis->arrival_count++] = *arrivals;
}
