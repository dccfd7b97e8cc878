#include "cli/trace/timing.h"

#include <math.h>

#include <stdlib.h>
#include <string.h>
#include "cli/memory.h"
#include "cli/trace/words.h"

void timing_begin(struct timing_sheet *sheet, const struct roster *roster, struct findings *findings) {
  *sheet =
      (struct timing_sheet){roster, findings, .latecomers = or_exit(calloc(roster->count, sizeof *sheet->latecomers))};
  sheet->arrivals =
      (struct arrivals){.ranks = roster->ranks, .shares_clock = roster->shares_clock, .calls_per_period = 1};
  memcpy(sheet->arrivals.title, roster->title, TITLE_BYTES);
}

static struct tally_row row_of(const struct timing_sheet *sheet, const struct traced_call *call) {
  return (struct tally_row){
      call->collective, call->algorithm, call->protocol, call->chooser, sheet->roster->ranks,        call->bytes,
      call->bytes,      call->channels,  call->channels, .calls = 1,    .bytes = (double)call->bytes};
}

void timing_add_alone(struct timing_sheet *sheet, struct rank_file *file) {
  struct tally_row row = row_of(sheet, &file->call);
  row.time_ns = row.moving_ns = (double)file->call.duration_ns;
  tally_add(&sheet->findings->traced, &row);
}

// On several hosts, some ranks may use shared memory and others TCP alone.
static const char *joint_protocol(const struct meeting *meeting) {
  const char *first = meeting->files[0]->call.protocol, *last = first;
  for (size_t i = 1; i < meeting->count; i++) {
    const char *protocol = meeting->files[i]->call.protocol;
    if (protocol != first && strcmp(protocol, first) < 0) first = protocol;
    if (protocol != last && strcmp(protocol, last) > 0) last = protocol;
  }
  if (first == last) return first;
  char both[400];
  snprintf(both, sizeof both, "%s+%s", first, last);
  return word_keep(both);
}

// Without a common clock, the ranks are taken to end together. That holds where each needs the data of all.
static int64_t arrival_ns(const struct roster *roster, const struct rank_file *file) {
  return roster->shares_clock ? file->call.start_ns : -file->call.duration_ns;
}

static const struct rank_file *find_last(const struct roster *roster, const struct meeting *meeting) {
  const struct rank_file *last = meeting->files[0];
  if (meeting->count < 2 || meeting->count < roster->count || last->call.bytes == 0 ||
      (!roster->shares_clock && last->call.root >= 0))
    return NULL;
  for (size_t i = 1; i < meeting->count; i++) {
    if (arrival_ns(roster, meeting->files[i]) > arrival_ns(roster, last)) last = meeting->files[i];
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

static void blame(struct timing_sheet *sheet, const struct rank_file *last, const struct tally_row *row) {
  struct latecomer *latecomer = &sheet->latecomers[last - sheet->roster->files];
  latecomer->rank = last->heading.rank;
  latecomer->host = last->heading.host;
  latecomer->calls++;
  latecomer->waiting_ns += row->waiting_ns;
  if (row->waiting_ns >= latecomer->worst_ns) {
    latecomer->worst_ns = row->waiting_ns;
    latecomer->worst_call = last->call.number;
  }
  sheet->arrivals.calls++;
  sheet->arrivals.time_ns += row->time_ns;
  sheet->arrivals.waiting_ns += row->waiting_ns;
  add_to_period(&sheet->arrivals, last->call.number, row);
}

void timing_add_meeting(struct timing_sheet *sheet, const struct meeting *meeting) {
  const struct roster *roster = sheet->roster;
  const struct rank_file *last = find_last(roster, meeting);
  struct tally_row row = row_of(sheet, &meeting->files[0]->call);
  row.protocol = joint_protocol(meeting);
  row.knows_waiting = last != NULL;
  for (size_t i = 0; i < meeting->count; i++) {
    const struct rank_file *file = meeting->files[i];
    double time_ns = (double)file->call.duration_ns;
    double lead_ns = last != NULL ? (double)(arrival_ns(roster, last) - arrival_ns(roster, file)) : 0;
    // A rank that had finished before the last one came was not held up by it.
    double waiting_ns = lead_ns <= time_ns ? lead_ns : 0;
    row.time_ns += time_ns / (double)meeting->count;
    row.waiting_ns += waiting_ns / (double)meeting->count;
    row.moving_ns = fmax(row.moving_ns, time_ns - waiting_ns);
  }
  tally_add(&sheet->findings->traced, &row);
  if (last != NULL) blame(sheet, last, &row);
}

static int costliest_first(const void *left, const void *right) {
  const struct latecomer *a = left, *b = right;
  if (a->waiting_ns != b->waiting_ns) return a->waiting_ns > b->waiting_ns ? -1 : 1;
  return a->calls != b->calls ? (a->calls > b->calls ? -1 : 1) : a->rank - b->rank;
}

void timing_end(struct timing_sheet *sheet) {
  struct findings *findings = sheet->findings;
  struct arrivals *arrivals = &sheet->arrivals;
  qsort(sheet->latecomers, sheet->roster->count, sizeof *sheet->latecomers, costliest_first);
  for (size_t i = 0; i < sheet->roster->count && i < LISTED_RANKS && sheet->latecomers[i].calls > 0; i++)
    arrivals->latecomers[arrivals->listed++] = sheet->latecomers[i];
  free(sheet->latecomers);
  if (arrivals->calls == 0) return;
  findings->arrivals = make_room(findings->arrivals, findings->arrival_count, sizeof *arrivals);
  findings->arrivals[findings->arrival_count++] = *arrivals;
}
