// A slow link shows where a communicator takes longer than its twins once all ranks have come. Twins have the same
// counts of ranks and nodes, and make calls of the same kind and size during the same time.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/chart/chart.h"
#include "cli/memory.h"
#include "cli/order.h"
#include "cli/trace/blame.h"

static const double LEAST_SLOWDOWN = 1.25, SIGMAS = 5, MOST_SIZE_DIFFERENCE = 0.05;

enum { LISTED_HOSTS = 8 };

// One kind of call on one communicator.
struct entry {
  size_t comm;
  const struct tally_row *row;
  int stride;
  double bytes, log_ns;  // means
};

// The cost is of all kinds, and the rest is of the costliest.
struct slowness {
  double cost_ns, most_cost_ns, twins_ns;
  const struct tally_row *row;
  size_t twins;
};

static int compare_kinds(const struct entry *a, const struct entry *b) {
  ORDER_BY(a->stride, b->stride);
  return tally_compare_shapes(a->row, b->row);
}

static int by_kind_and_speed(const void *left, const void *right) {
  const struct entry *a = left, *b = right;
  ORDER_BY(compare_kinds(a, b), 0);
  ORDER_BY(a->log_ns, b->log_ns);
  return 0;
}

static double mean_moving_ns(const struct tally_row *row) { return row->moving_ns / (double)row->timed_calls; }

static double variance_of_mean(const struct entry *entry) {
  double calls = (double)entry->row->timed_calls;
  return calls > 1 ? fmax(entry->row->squared_log_ns / calls - pow(entry->log_ns, 2), 0) / (calls - 1) : pow(0.1, 2);
}

static bool are_twins(const struct blame *blame, const struct entry *a, const struct entry *b) {
  const struct member *first = blame->comms[a->comm]->members, *second = blame->comms[b->comm]->members;
  return a != b && fabs(a->bytes - b->bytes) <= MOST_SIZE_DIFFERENCE * a->bytes && first->first_ns <= second->last_ns &&
         second->first_ns <= first->last_ns;
}

// The entries are of one kind, the fastest first.
static void judge_entry(const struct blame *blame, const struct entry *entries, size_t count, const struct entry *entry,
                        struct slowness *out) {
  if (entry->log_ns - entries->log_ns < log(LEAST_SLOWDOWN)) return;
  size_t twins = 0, seen = 0;
  for (size_t i = 0; i < count; i++) twins += are_twins(blame, entry, &entries[i]);
  if (twins == 0) return;
  const struct entry *median = entries;
  while (!are_twins(blame, entry, median) || seen++ < (twins - 1) / 2) median++;
  double excess_ns = mean_moving_ns(entry->row) - mean_moving_ns(median->row);
  double error = sqrt(variance_of_mean(entry) + variance_of_mean(median));
  if (entry->log_ns - median->log_ns < fmax(log(LEAST_SLOWDOWN), SIGMAS * error) ||
      fmin(excess_ns, exp(entry->log_ns) - exp(median->log_ns)) < LEAST_COST_NS)
    return;
  double cost_ns = excess_ns * (double)entry->row->calls;
  if (cost_ns > out->most_cost_ns)
    *out = (struct slowness){out->cost_ns, cost_ns, mean_moving_ns(median->row), entry->row, twins};
  out->cost_ns += cost_ns;
}

static void write_members(FILE *stream, const struct comm_record *comm) {
  size_t listed = 0;
  for (const struct member *member = comm->members; member < comm->members + comm->count; member++) {
    const struct trace_heading *heading = &member->heading;
    bool has_host = *heading->host != '\0';
    if ((has_host && member > comm->members && heading->host == member[-1].heading.host) || listed++ >= LISTED_HOSTS)
      continue;
    fputs(listed > 1 ? ", " : has_host ? " It runs on " : " Its ranks are ", stream);
    if (has_host) fputs(heading->host, stream);
    if (!has_host) fprintf(stream, "%d", heading->rank);
  }
  if (listed > LISTED_HOSTS) fprintf(stream, " and %zu more", listed - LISTED_HOSTS);
  fputc('.', stream);
}

static void report(const struct comm_record *comm, const struct slowness *slowness, struct diagnosis *diagnosis) {
  const struct tally_row *row = slowness->row;
  struct finding finding = {FINDING_SLOW_LINK, slowness->cost_ns, .global_rank = -1,
                            .comm = comm->members->heading.comm};
  size_t bytes;
  FILE *stream = or_exit(open_memstream(&finding.text, &bytes));
  fprintf(stream, "Slow link: %s. Once all its ranks are there, its %s of %s takes %s, against %s in %zu other%s",
          comm->title, row->collective, chart_label(row->bytes / (double)row->calls, CHART_BYTES).text,
          chart_label(mean_moving_ns(row) / 1000, CHART_MICROSECONDS).text,
          chart_label(slowness->twins_ns / 1000, CHART_MICROSECONDS).text, slowness->twins,
          slowness->twins > 1 ? "s" : "");
  fputs(" of the same shape.", stream);
  write_members(stream, comm);
  fclose(stream);
  diagnosis_add_finding(diagnosis, finding);
}

void blame_slow_links(const struct blame *blame, struct diagnosis *diagnosis) {
  struct entry *entries = NULL;
  size_t count = 0;
  for (size_t c = 0; c < blame->count; c++) {
    const struct comm_record *comm = blame->comms[c];
    // The waiting for a rank that has no trace would pass for slowness.
    for (size_t i = 0; i < comm->kinds.count && comm->is_whole; i++) {
      const struct tally_row *row = comm->kinds.rows[i];
      if (row->timed_calls == 0 || row->lacks_size) continue;
      entries = make_room(entries, count, sizeof *entries);
      entries[count++] = (struct entry){c, row, comm->members->heading.stride, row->bytes / (double)row->calls,
                                        row->log_ns / (double)row->timed_calls};
    }
  }
  if (count == 0) return;
  qsort(entries, count, sizeof *entries, by_kind_and_speed);
  struct slowness *slowness = allocate(blame->count, sizeof *slowness);
  for (size_t first = 0, end = 0; first < count; first = end) {
    while (end < count && compare_kinds(&entries[first], &entries[end]) == 0) end++;
    for (size_t i = first; i < end; i++)
      judge_entry(blame, entries + first, end - first, &entries[i], &slowness[entries[i].comm]);
  }
  for (size_t c = 0; c < blame->count; c++) {
    if (slowness[c].row != NULL && slowness[c].cost_ns >= LEAST_COST_SHARE * diagnosis->span_ns)
      report(blame->comms[c], &slowness[c], diagnosis);
  }
  free(slowness);
  free(entries);
}
