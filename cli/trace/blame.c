#include "cli/trace/blame.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "cli/chart/chart.h"
#include "cli/memory.h"
#include "cli/order.h"

// Ranks take turns at being last in a healthy job, so a late one must stand out from its peers by this factor, and by
// this share of the time that the calls take without waiting.
static const double LEAST_RATIO_TO_PEERS = 3, LEAST_SHARE_OF_CALLS = 0.05;

// Chance delays add up like a random walk, to about the root of their summed squares. A late process must exceed that
// of the quieter processes by this factor.
static const double LEAST_RATIO_TO_CHANCE = 8;

// Delays of very unequal length, and the waiting between the stages of a pipeline, are common. They count from this
// share of the job's time, and delays also from this much in all.
static const double LEAST_IRREGULAR_SHARE = 0.1, LEAST_STALL_NS = 1e9;

// Ranks that run on processors lose a few of the scheduler's time slices in any job.
static const double LEAST_IRREGULAR_HOST_NS = 1e7;

struct process {
  const struct member *widest;  // its rank in its largest communicator
  size_t parent, job_size;      // processes that share communicators form a tree; its root counts them
  int64_t first_ns, last_ns;
  double busy_ns, squared_ns;  // the second is of its lateness at collectives
  double own_ns;               // its lateness, where it stands out, less what its calls elsewhere explain
  double absent_ns;            // the most by which it spent longer outside calls than its peers in a communicator
  // Where it has the most to answer for.
  const struct comm_record *comm;
  const struct member *member;
  const struct lateness *lateness;
  double most_own_ns;
};

struct comm_record *blame_add_comm(struct blame *blame, const struct comm_traces *comm) {
  struct comm_record *record = allocate(1, sizeof *record);
  *record = (struct comm_record){.members = allocate(comm->count, sizeof *record->members),
                                 .count = comm->count,
                                 .is_whole = comm->count >= (size_t)comm->ranks};
  memcpy(record->title, comm->title, TITLE_BYTES);
  for (size_t i = 0; i < comm->count; i++)
    record->members[i] = (struct member){comm->files[i].heading, comm->files[i].run, .busy_until_ns = INT64_MIN};
  blame->comms = make_room(blame->comms, blame->count, sizeof(struct comm_record *));
  return blame->comms[blame->count++] = record;
}

struct identity {
  struct member *member;
  uint64_t thread;  // 0 unless its process has several ranks
};

static int compare_processes(const void *left, const void *right) {
  const struct identity *first = left, *second = right;
  const struct trace_heading *a = &first->member->heading, *b = &second->member->heading;
  ORDER_BY((uintptr_t)a->host, (uintptr_t)b->host);
  ORDER_BY(a->pid, b->pid);
  ORDER_BY(a->global_rank, b->global_rank);
  ORDER_BY(a->device, b->device);
  ORDER_BY(first->member->run, second->member->run);
  ORDER_BY(first->thread, second->thread);
  return 0;
}

// Where one process has several ranks of a communicator, nothing tells which is which elsewhere. Each then counts as a
// process of its own. Returns the count of processes.
static size_t number_processes(const struct blame *blame) {
  size_t members = 0, count = 0, processes = 0;
  for (size_t c = 0; c < blame->count; c++) members += blame->comms[c]->count;
  struct identity *all = allocate(members, sizeof *all);
  for (size_t c = 0; c < blame->count; c++) {
    const struct comm_record *comm = blame->comms[c];
    for (size_t i = 0; i < comm->count; i++) all[count++] = (struct identity){&comm->members[i], 0};
    struct identity *own = all + count - comm->count;
    qsort(own, comm->count, sizeof *own, compare_processes);
    for (size_t first = 0, end = 0; first < comm->count; first = end) {
      while (end < comm->count && compare_processes(&own[first], &own[end]) == 0) end++;
      for (size_t i = first; i < end && end - first > 1; i++) own[i].thread = hash_mix(c, i) | 1;
    }
  }
  qsort(all, count, sizeof *all, compare_processes);
  for (size_t i = 0; i < count; i++) {
    processes += i == 0 || compare_processes(&all[i - 1], &all[i]) != 0;
    all[i].member->process = processes - 1;
  }
  free(all);
  return processes;
}

static struct process *find_root(struct process *processes, size_t at) {
  while (processes[at].parent != at) at = processes[at].parent = processes[processes[at].parent].parent;
  return &processes[at];
}

static void add_member(struct process *processes, const struct member *member, const struct member *peer) {
  struct process *process = &processes[member->process];
  const struct trace_heading *own = &member->heading,
                             *widest = process->widest != NULL ? &process->widest->heading : NULL;
  if (widest == NULL || own->ranks > widest->ranks ||
      (own->ranks == widest->ranks && own->opened_unix_ns < widest->opened_unix_ns))
    process->widest = member;
  process->busy_ns += member->busy_ns;
  process->squared_ns += member->collectives.squared_ns;
  if (member->has_calls && member->first_ns < process->first_ns) process->first_ns = member->first_ns;
  if (member->has_calls && member->last_ns > process->last_ns) process->last_ns = member->last_ns;
  struct process *root = find_root(processes, member->process), *other = find_root(processes, peer->process);
  if (root == other) return;
  root->parent = other->parent;
  other->job_size += root->job_size;
}

static double span_of(const struct process *process) {
  return process->last_ns > process->first_ns ? (double)process->last_ns - (double)process->first_ns : 0;
}

// A value for each member of a communicator, sorted.
struct spread {
  double *values;
  size_t count;
};

// The median of the values other than one that is `own`. Of two in the middle it takes the lower, or the upper.
static double median_of_others(const struct spread *spread, double own, bool takes_upper) {
  size_t place = (spread->count - 2 + takes_upper) / 2;
  return spread->values[place + (own <= spread->values[place])];
}

enum { LATE, BUSY, BUSY_ELSEWHERE, SPAN, SPREADS };

static void measure_member(const struct process *process, const struct member *member, double out[SPREADS]) {
  out[LATE] = member->collectives.total_ns;
  out[BUSY] = process->busy_ns;
  out[BUSY_ELSEWHERE] = process->busy_ns - member->busy_ns;
  out[SPAN] = span_of(process);
}

static void charge(struct process *process, const struct comm_record *comm, const struct member *member,
                   const struct lateness *lateness, double inherited_ns, double absent_ns) {
  double own_ns = fmin(lateness->total_ns - fmax(inherited_ns, 0), absent_ns);
  if (own_ns <= 0) return;
  process->own_ns += own_ns;
  process->absent_ns = fmax(process->absent_ns, absent_ns);
  if (own_ns <= process->most_own_ns) return;
  process->most_own_ns = own_ns;
  process->comm = comm;
  process->member = member;
  process->lateness = lateness;
}

static void judge_comm(const struct comm_record *comm, struct process *processes) {
  struct spread spreads[SPREADS];
  double own[SPREADS];
  for (int k = 0; k < SPREADS; k++) spreads[k] = (struct spread){allocate(comm->count, sizeof(double)), comm->count};
  for (size_t i = 0; i < comm->count; i++) {
    measure_member(&processes[comm->members[i].process], &comm->members[i], own);
    for (int k = 0; k < SPREADS; k++) spreads[k].values[i] = own[k];
  }
  for (int k = 0; k < SPREADS; k++) qsort(spreads[k].values, comm->count, sizeof(double), order_doubles);
  for (const struct member *member = comm->members; member < comm->members + comm->count; member++) {
    struct process *process = &processes[member->process];
    measure_member(process, member, own);
    double absent_ns = median_of_others(&spreads[BUSY], own[BUSY], true) - own[BUSY];
    double inherited_ns = own[BUSY_ELSEWHERE] - median_of_others(&spreads[BUSY_ELSEWHERE], own[BUSY_ELSEWHERE], true);
    if (member->collectives.calls > 0 && own[LATE] >= LEAST_SHARE_OF_CALLS * comm->moving_ns &&
        own[LATE] >= LEAST_RATIO_TO_PEERS * median_of_others(&spreads[LATE], own[LATE], false))
      charge(process, comm, member, &member->collectives, inherited_ns, absent_ns);
    if (member->transfers.calls > 0 && absent_ns >= LEAST_IRREGULAR_SHARE * spreads[SPAN].values[comm->count - 1])
      charge(process, comm, member, &member->transfers, inherited_ns, absent_ns);
  }
  for (int k = 0; k < SPREADS; k++) free(spreads[k].values);
}

static double job_span_ns(const struct process *processes, const struct comm_record *comm) {
  double span_ns = 0;
  for (size_t i = 0; i < comm->count; i++) span_ns = fmax(span_ns, span_of(&processes[comm->members[i].process]));
  return span_ns;
}

// Processes that wait for a late one are late in turn, so the lower quartile stands for the rest.
static double chance_ns(const struct process *processes, size_t count) {
  double *squares = allocate(count, sizeof *squares);
  for (size_t i = 0; i < count; i++) squares[i] = processes[i].squared_ns;
  qsort(squares, count, sizeof *squares, order_doubles);
  double quartile = squares[count > 0 ? (count - 1) / 4 : 0];
  free(squares);
  return sqrt(quartile);
}

static bool is_to_blame(const struct process *process, double span_ns, double by_chance_ns) {
  const struct lateness *lateness = process->lateness;
  double cost_ns = fmin(process->own_ns, process->absent_ns);
  if (cost_ns < fmax(LEAST_COST_NS, LEAST_RATIO_TO_CHANCE * by_chance_ns)) return false;
  // Regular delays recur, and their standard deviation is at most half of their mean.
  bool recurs = lateness->calls >= 5 || (2 * lateness->calls >= process->comm->judged && process->comm->judged > 0);
  bool is_regular = recurs && (double)lateness->calls * lateness->squared_ns <= 1.25 * pow(lateness->total_ns, 2);
  if (cost_ns < LEAST_COST_SHARE * span_ns && lateness->worst_ns < LEAST_STALL_NS) return false;
  bool is_on_host = !process->member->heading.is_plugin && !process->member->heading.is_foreign;
  if (!is_regular && is_on_host && cost_ns < LEAST_IRREGULAR_HOST_NS) return false;
  return is_regular || cost_ns >= fmin(LEAST_IRREGULAR_SHARE * span_ns, LEAST_STALL_NS);
}

// A communicator that has every process of the job numbers them as the launcher did.
static int find_global_rank(struct process *processes, const struct process *process) {
  const struct trace_heading *widest = &process->widest->heading;
  if (widest->global_rank >= 0) return widest->global_rank;
  return (size_t)widest->ranks >= find_root(processes, process->parent)->job_size ? widest->rank : -1;
}

static void write_identity(FILE *stream, const struct finding *finding, const struct trace_heading *heading) {
  bool has_place = finding->pid > 0 || *finding->host != '\0';
  if (finding->global_rank >= 0) fprintf(stream, "global rank %d%s", finding->global_rank, has_place ? ", " : "");
  if (finding->pid > 0) fprintf(stream, "pid %d", finding->pid);
  if (finding->pid == 0 && (has_place || finding->global_rank < 0)) fputs("a process", stream);
  if (*finding->host != '\0') fprintf(stream, " on %s", finding->host);
  if (finding->global_rank < 0 && heading->rank < 0) fprintf(stream, ", device %d", heading->device);
}

#define TIME(ns) (chart_label((ns) / 1000, CHART_MICROSECONDS).text)

static void report(struct process *processes, const struct process *process, struct diagnosis *diagnosis) {
  const struct member *member = process->member;
  const struct lateness *lateness = process->lateness;
  bool is_transfer = lateness == &member->transfers;
  // Lateness at the first call counts as far as the later calls show it to be no accident of the start.
  double first_ns = is_transfer ? 0 : fmin(member->first_late_ns, lateness->worst_ns);
  if (first_ns < lateness->total_ns / (double)lateness->calls / 2) first_ns = 0;
  uint64_t calls = lateness->calls + (first_ns > 0);
  struct finding finding = {FINDING_LATE_RANK,
                            fmin(process->own_ns, process->absent_ns) + first_ns,
                            member->heading.host,
                            member->heading.pid,
                            find_global_rank(processes, process),
                            .comm = member->heading.comm};
  size_t bytes;
  FILE *stream = or_exit(open_memstream(&finding.text, &bytes));
  fputs("Late: ", stream);
  write_identity(stream, &finding, &member->heading);
  fprintf(stream, ". It is not held up by others, and comes %s late%s to %" PRIu64,
          TIME((lateness->total_ns + first_ns) / (double)calls), calls > 1 ? " on average" : "", calls);
  if (is_transfer) fprintf(stream, " transfer%s", calls > 1 ? "s" : "");
  if (!is_transfer) fprintf(stream, " of the %" PRIu64 " calls", process->comm->judged);
  fprintf(stream, " of %s", process->comm->title);
  if (!is_transfer && calls == 1) fprintf(stream, ": call %" PRIu64, lateness->worst_call);
  if (!is_transfer && lateness->worst_ns > 1.5 * lateness->total_ns / (double)lateness->calls)
    fprintf(stream, ", and at worst %s, to call %" PRIu64, TIME(lateness->worst_ns), lateness->worst_call);
  fputc('.', stream);
  if (finding.global_rank < 0) fputs(" The traces do not tell its global rank.", stream);
  fclose(stream);
  diagnosis_add_finding(diagnosis, finding);
}

void blame_end(struct blame *blame, struct diagnosis *diagnosis) {
  size_t count = diagnosis->processes = number_processes(blame);
  struct process *processes = allocate(count, sizeof *processes);
  for (size_t i = 0; i < count; i++)
    processes[i] = (struct process){.parent = i, .job_size = 1, .first_ns = INT64_MAX, .last_ns = INT64_MIN};
  for (size_t c = 0; c < blame->count; c++) {
    const struct comm_record *comm = blame->comms[c];
    for (size_t i = 0; i < comm->count; i++) add_member(processes, &comm->members[i], comm->members);
  }
  for (size_t c = 0; c < blame->count; c++) {
    if (blame->comms[c]->count > 1) judge_comm(blame->comms[c], processes);
  }
  double by_chance_ns = chance_ns(processes, count);
  for (const struct process *process = processes; process < processes + count; process++) {
    diagnosis->span_ns = fmax(diagnosis->span_ns, span_of(process));
    if (process->comm != NULL && is_to_blame(process, job_span_ns(processes, process->comm), by_chance_ns))
      report(processes, process, diagnosis);
  }
  blame_slow_links(blame, diagnosis);
  for (size_t c = 0; c < blame->count; c++) {
    tally_destroy(&blame->comms[c]->kinds);
    free(blame->comms[c]->members);
    free(blame->comms[c]);
  }
  free(blame->comms);
  free(processes);
}
