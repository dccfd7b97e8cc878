#include "cli/trace/timing.h"

#include <math.h>

#include <stdlib.h>
#include <string.h>
#include "cli/memory.h"
#include "cli/trace/names.h"

void timing_begin(struct timing *timing, const struct comm_traces *comm, struct findings *findings) {
  *timing = (struct timing){comm, findings, .late_ranks = or_exit(calloc(comm->count, sizeof *timing->late_ranks))};
  timing->arrivals = (struct arrivals){.ranks = comm->ranks, .shares_clock = comm->shares_clock, .calls_per_period = 1};
  memcpy(timing->arrivals.title, comm->title, TITLE_BYTES);
}

static struct tally_row row_of(const struct timing *timing, const struct traced_call *call) {
  return (struct tally_row){
      call->collective, call->algorithm, call->protocol, call->chooser, timing->comm->ranks,         call->bytes,
      call->bytes,      call->channels,  call->channels, .calls = 1,    .bytes = (double)call->bytes};
}

void timing_add_alone(struct timing *timing, struct rank_file *file) {
  struct tally_row row = row_of(timing, &file->call);
  row.time_ns = row.moving_ns = (double)file->call.duration_ns;
  tally_add(&timing->findings->traced, &row);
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

static const struct rank_file *find_last(const struct comm_traces *comm, const struct matched_calls *matched) {
  const struct rank_file *last = matched->files[0];
  if (matched->count < 2 || matched->count < comm->count || last->call.bytes == 0 ||
      (!comm->shares_clock && last->call.root >= 0))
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
    late->worst_call = last->call.number;
  }
  timing->arrivals.calls++;
  timing->arrivals.time_ns += row->time_ns;
  timing->arrivals.waiting_ns += row->waiting_ns;
  add_to_period(&timing->arrivals, last->call.number, row);
}

void timing_add_matched(struct timing *timing, const struct matched_calls *matched) {
  const struct comm_traces *comm = timing->comm;
  const struct rank_file *last = find_last(comm, matched);
  struct tally_row row = row_of(timing, &matched->files[0]->call);
  row.protocol = joint_protocol(matched);
  row.knows_waiting = last != NULL;
  for (size_t i = 0; i < matched->count; i++) {
    const struct rank_file *file = matched->files[i];
    double time_ns = (double)file->call.duration_ns;
    double lead_ns = last != NULL ? (double)(arrival_ns(comm, last) - arrival_ns(comm, file)) : 0;
    // A rank that had finished before the last one came was not held up by it.
    double waiting_ns = lead_ns <= time_ns ? lead_ns : 0;
    row.time_ns += time_ns / (double)matched->count;
    row.waiting_ns += waiting_ns / (double)matched->count;
    row.moving_ns = fmax(row.moving_ns, time_ns - waiting_ns);
  }
  tally_add(&timing->findings->traced, &row);
  if (last != NULL) charge_last_rank(timing, last, &row);
}

static int costliest_first(const void *left, const void *right) {
  const struct late_rank *a = left, *b = right;
  if (a->waiting_ns != b->waiting_ns) return a->waiting_ns > b->waiting_ns ? -1 : 1;
  return a->calls != b->calls ? (a->calls > b->calls ? -1 : 1) : a->rank - b->rank;
}

void timing_end(struct timing *timing) {
  struct findings *findings = timing->findings;
  struct arrivals *arrivals = &timing->arrivals;
  qsort(timing->late_ranks, timing->comm->count, sizeof *timing->late_ranks, costliest_first);
  for (size_t i = 0; i < timing->comm->count && i < LISTED_RANKS && timing->late_ranks[i].calls > 0; i++)
    arrivals->late_ranks[arrivals->listed++] = timing->late_ranks[i];
  free(timing->late_ranks);
  if (arrivals->calls == 0) return;
  findings->arrivals = make_room(findings->arrivals, findings->arrival_count, sizeof *arrivals);
  findings->arrivals[findings->arrival_count++] = *arrivals;
}
