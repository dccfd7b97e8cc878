// tutti bench: what each rank does.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/bench/bench.h"
#include "cli/command.h"

struct session {
  const struct bench_options *options;
  const struct subject *subject;
  struct membership job;
  char *input, *output;
  struct report *report;  // on rank 0
  uint64_t seed;
  bool saw_wrong;
};

// Every step complains for itself.
#define OR_RETURN(step)        \
  do {                         \
    if (!(step)) return false; \
  } while (0)

// nccl-tests' factors, which make the figures of different rank counts comparable.
static double bus_factor(enum pattern_kind kind, int ranks) {
  return (kind == ALL_REDUCE ? 2 : 1) *
         (kind == ALL_REDUCE || pattern_has_parts(kind) ? (double)(ranks - 1) / ranks : 1);
}

static int iterations_for(const struct session *session, size_t bytes) {
  if (session->options->iterations != AUTOMATIC) return session->options->iterations;
  size_t budget = (size_t)256 << 20, ranks = (size_t)session->job.ranks;
  return (int)max_size(5, min_size(2000, budget / (bytes * ranks + 16384 * ranks * ranks)));
}

static bool call_often(const struct session *session, const struct subject_call *call, int calls) {
  tuttiCclResult_t result = tuttiCclSuccess;
  while (calls-- > 0 && result == tuttiCclSuccess) result = subject_run(session->subject, call);
  return subject_check(session->subject, result);
}

static bool combine(const struct session *session, void *value, ncclDataType_t type, ncclRedOp_t op) {
  return control_check(ncclAllReduce(value, value, 1, type, op, session->job.control, NULL));
}

static bool measure(struct session *session, struct row *row, tuttiCclRedOp_t op, bool in_place) {
  const struct bench_options *options = session->options;
  struct pattern *pattern = &row->pattern;
  struct layout layout = pattern_layout(pattern);
  char *input = in_place ? session->output + layout.input_in_place : session->input;
  char *output = session->output + (in_place ? layout.output_in_place : 0);
  struct subject_call call = {pattern, input, output, op, session->job.measured, NULL};
  int iterations = iterations_for(session, row->bytes);
  // Small calls need enough to touch every page of their links.
  int warmups = options->warmups != AUTOMATIC ? options->warmups : iterations / 10 + (row->bytes < 1 << 20 ? 20 : 1);
  double time_us = 0;
  pattern_write_input(pattern, input);
  OR_RETURN(call_often(session, &call, warmups));
  OR_RETURN(combine(session, &time_us, ncclDouble, ncclMax));  // so that all start together
  int64_t start_ns = clock_now_ns();
  OR_RETURN(call_often(session, &call, iterations));
  time_us = (double)(clock_now_ns() - start_ns) / MICROSECOND_NS / iterations;
  if (!in_place && session->subject->get_last_call != NULL)
    OR_RETURN(subject_check(session->subject, (tuttiCclResult_t)session->subject->get_last_call(call.comm, &row->ran)));

  int64_t wrong = 0;
  for (int check = 0; check < options->checks; check++) {
    pattern->seed = ++session->seed;
    memset(output, 0x5a, layout.output_bytes);
    pattern_write_input(pattern, input);
    OR_RETURN(call_often(session, &call, 1));
    wrong += (int64_t)pattern_count_wrong(pattern, output);
  }
  OR_RETURN(combine(session, &time_us, ncclDouble, ncclMax) && combine(session, &wrong, ncclInt64, ncclSum));
  session->saw_wrong |= wrong > 0;
  double gbps = (double)row->bytes / time_us / 1000;
  row->timings[in_place] = (struct timing){true, time_us, gbps, gbps * bus_factor(pattern->kind, pattern->ranks),
                                           options->checks > 0 ? wrong : -1};
  return true;
}

static bool measure_sizes(struct session *session, struct pattern pattern, tuttiCclRedOp_t op) {
  const struct bench_options *options = session->options;
  size_t unit = element_bytes(pattern.type) * (pattern_has_parts(pattern.kind) ? (size_t)session->job.ranks : 1);
  for (size_t size = options->min_bytes; size <= options->max_bytes;
       size = options->step_factor > 1 ? max_size(size * (size_t)options->step_factor, 1)
                                       : size + options->step_bytes) {
    pattern.count = size / unit;
    struct row row = {pattern, pattern.count * unit, .ran = TUTTI_CALL_INFO_INITIALIZER};
    OR_RETURN(measure(session, &row, op, false));
    if (pattern.kind != ALL_TO_ALL && pattern.kind != SEND_RECV) OR_RETURN(measure(session, &row, op, true));
    if (session->report != NULL) report_row(session->report, &row);
  }
  return true;
}

static bool measure_roots(struct session *session, struct pattern pattern) {
  bool is_rooted =
      pattern.kind == BROADCAST || pattern.kind == REDUCE || pattern.kind == GATHER || pattern.kind == SCATTER;
  int wanted = is_rooted ? session->options->root : 0;
  const tuttiLoader_t *ccl = &session->subject->ccl;
  tuttiCclRedOp_t op = (tuttiCclRedOp_t)pattern.op;
  uint64_t factor = pattern_factor(&pattern, session->job.rank);
  if (pattern.op == PRE_MUL_SUM)
    OR_RETURN(
        subject_check(session->subject, ccl->RedOpCreatePreMulSum(&op, &factor, (tuttiCclDataType_t)pattern.type,
                                                                  tuttiCclScalarHostImmediate, session->job.measured)));
  for (int root = 0; root < session->job.ranks; root++) {
    pattern.root = is_rooted ? root : -1;
    if (wanted == EVERY || wanted == root) OR_RETURN(measure_sizes(session, pattern, op));
  }
  return pattern.op != PRE_MUL_SUM || subject_check(session->subject, ccl->RedOpDestroy(op, session->job.measured));
}

static bool measure_everything(struct session *session, struct rank_identity *identities) {
  const struct bench_options *options = session->options;
  struct rank_identity *own = &identities[session->job.rank];
  own->pid = getpid();
  host_name(own->host);
  snprintf(own->host_id, sizeof own->host_id, "%s", getenv("NCCL_HOSTID") != NULL ? getenv("NCCL_HOSTID") : own->host);
  OR_RETURN(control_check(ncclAllGather(own, identities, sizeof *own, ncclChar, session->job.control, NULL)));
  if (session->report != NULL) report_begin(session->report, identities, session->job.ranks);

  int wanted_op = pattern_reduces(options->kind) ? options->op : ncclSum;
  for (int type = 0; type < ncclNumTypes; type++) {
    for (int op = 0; op < PATTERN_OPS; op++) {
      if ((options->type != EVERY && options->type != type) || (wanted_op != EVERY && wanted_op != op)) continue;
      OR_RETURN(measure_roots(session, (struct pattern){options->kind, 0, (ncclDataType_t)type, op,
                                                        .rank = session->job.rank, .ranks = session->job.ranks}));
    }
  }
  return true;
}

static bool run(struct session *session) {
  size_t bytes = session->options->max_bytes + 1;
  struct rank_identity *identities = calloc((size_t)session->job.ranks, sizeof *identities);
  session->input = malloc(bytes);
  session->output = malloc(bytes);
  bool has_memory = identities != NULL && session->input != NULL && session->output != NULL;
  if (!has_memory) complain("cannot allocate two buffers of %zu bytes; choose a smaller -e", bytes - 1);
  bool succeeded = has_memory && measure_everything(session, identities);
  free(identities);
  free(session->input);
  free(session->output);
  return succeeded;
}

int bench_measure(const void *argument) {
  const struct bench_options *options = argument;
  struct session session = {.options = options, .subject = &options->subject};
  bool succeeded = subject_join(session.subject, &session.job) &&
                   (session.job.rank != 0 || report_open(options, &session.report)) && run(&session);
  if (session.report != NULL) succeeded &= report_close(session.report, succeeded);
  subject_leave(session.subject, &session.job, !succeeded);
  return succeeded && !session.saw_wrong ? EXIT_SUCCESS : EXIT_FAILURE;
}
