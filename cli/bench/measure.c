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
  ncclComm_t comm;
  int rank, ranks;
  char *input, *output;
  struct report *report;  // on rank 0
  uint64_t seed;
  bool saw_wrong;
};

#define NCCL_TRY(call)                          \
  do {                                          \
    ncclResult_t result_ = (call);              \
    if (result_ != ncclSuccess) return result_; \
  } while (0)

// nccl-tests' factors, which make the figures of different rank counts comparable.
static double bus_factor(enum pattern_kind kind, int ranks) {
  return (kind == ALL_REDUCE ? 2 : 1) *
         (kind == ALL_REDUCE || pattern_has_parts(kind) ? (double)(ranks - 1) / ranks : 1);
}

static int iterations_for(const struct session *session, size_t bytes) {
  if (session->options->iterations != AUTOMATIC) return session->options->iterations;
  size_t budget = (size_t)256 << 20, ranks = (size_t)session->ranks;
  return (int)max_size(5, min_size(2000, budget / (bytes * ranks + 16384 * ranks * ranks)));
}

static ncclResult_t call_often(const struct session *session, const struct pattern *pattern, const char *input,
                               char *output, ncclRedOp_t op, int calls) {
  while (calls-- > 0) NCCL_TRY(pattern_call(pattern, input, output, op, session->comm, NULL, NULL));
  return ncclSuccess;
}

static ncclResult_t measure(struct session *session, struct row *row, ncclRedOp_t op, bool in_place) {
  const struct bench_options *options = session->options;
  struct pattern *pattern = &row->pattern;
  struct layout layout = pattern_layout(pattern);
  char *input = in_place ? session->output + layout.input_in_place : session->input;
  char *output = session->output + (in_place ? layout.output_in_place : 0);
  int iterations = iterations_for(session, row->bytes);
  // Small calls need enough to touch every page of their links.
  int warmups = options->warmups != AUTOMATIC ? options->warmups : iterations / 10 + (row->bytes < 1 << 20 ? 20 : 1);
  double time_us = 0;
  pattern_write_input(pattern, input);
  NCCL_TRY(call_often(session, pattern, input, output, op, warmups));
  NCCL_TRY(
      ncclAllReduce(&time_us, &time_us, 1, ncclDouble, ncclMax, session->comm, NULL));  // so that all start together
  int64_t start_ns = clock_now_ns();
  NCCL_TRY(call_often(session, pattern, input, output, op, iterations));
  time_us = (double)(clock_now_ns() - start_ns) / MICROSECOND_NS / iterations;
  if (!in_place) NCCL_TRY(tuttiCommGetLastCall(session->comm, &row->ran));

  int64_t wrong = 0;
  for (int check = 0; check < options->checks; check++) {
    pattern->seed = ++session->seed;
    memset(output, 0x5a, layout.output_bytes);
    pattern_write_input(pattern, input);
    NCCL_TRY(call_often(session, pattern, input, output, op, 1));
    wrong += (int64_t)pattern_count_wrong(pattern, output);
  }
  NCCL_TRY(ncclAllReduce(&time_us, &time_us, 1, ncclDouble, ncclMax, session->comm, NULL));
  NCCL_TRY(ncclAllReduce(&wrong, &wrong, 1, ncclInt64, ncclSum, session->comm, NULL));
  session->saw_wrong |= wrong > 0;
  double gbps = (double)row->bytes / time_us / 1000;
  row->timings[in_place] = (struct timing){true, time_us, gbps, gbps * bus_factor(pattern->kind, session->ranks),
                                           options->checks > 0 ? wrong : -1};
  return ncclSuccess;
}

static ncclResult_t measure_sizes(struct session *session, struct pattern pattern, ncclRedOp_t op) {
  const struct bench_options *options = session->options;
  size_t unit = element_bytes(pattern.type) * (pattern_has_parts(pattern.kind) ? (size_t)session->ranks : 1);
  for (size_t size = options->min_bytes; size <= options->max_bytes;
       size = options->step_factor > 1 ? max_size(size * (size_t)options->step_factor, 1)
                                       : size + options->step_bytes) {
    pattern.count = size / unit;
    struct row row = {pattern, pattern.count * unit, .ran = TUTTI_CALL_INFO_INITIALIZER};
    NCCL_TRY(measure(session, &row, op, false));
    if (pattern.kind != ALL_TO_ALL && pattern.kind != SEND_RECV) NCCL_TRY(measure(session, &row, op, true));
    if (session->report != NULL) report_row(session->report, &row);
  }
  return ncclSuccess;
}

static ncclResult_t measure_roots(struct session *session, struct pattern pattern) {
  bool is_rooted =
      pattern.kind == BROADCAST || pattern.kind == REDUCE || pattern.kind == GATHER || pattern.kind == SCATTER;
  int wanted = is_rooted ? session->options->root : 0;
  ncclRedOp_t op = (ncclRedOp_t)pattern.op;
  uint64_t factor = pattern_factor(&pattern, session->rank);
  if (pattern.op == PRE_MUL_SUM)
    NCCL_TRY(ncclRedOpCreatePreMulSum(&op, &factor, pattern.type, ncclScalarHostImmediate, session->comm));
  for (int root = 0; root < session->ranks; root++) {
    pattern.root = is_rooted ? root : -1;
    if (wanted == EVERY || wanted == root) NCCL_TRY(measure_sizes(session, pattern, op));
  }
  return pattern.op == PRE_MUL_SUM ? ncclRedOpDestroy(op, session->comm) : ncclSuccess;
}

static ncclResult_t measure_everything(struct session *session, struct rank_identity *identities) {
  const struct bench_options *options = session->options;
  struct rank_identity *own = &identities[session->rank];
  own->pid = getpid();
  host_name(own->host);
  snprintf(own->host_id, sizeof own->host_id, "%s", getenv("NCCL_HOSTID") != NULL ? getenv("NCCL_HOSTID") : own->host);
  NCCL_TRY(ncclAllGather(own, identities, sizeof *own, ncclChar, session->comm, NULL));
  if (session->report != NULL) report_begin(session->report, identities, session->ranks);

  int wanted_op = pattern_reduces(options->kind) ? options->op : ncclSum;
  for (int type = 0; type < ncclNumTypes; type++) {
    for (int op = 0; op < PATTERN_OPS; op++) {
      if ((options->type != EVERY && options->type != type) || (wanted_op != EVERY && wanted_op != op)) continue;
      NCCL_TRY(measure_roots(session, (struct pattern){options->kind, 0, (ncclDataType_t)type, op,
                                                       .rank = session->rank, .ranks = session->ranks}));
    }
  }
  return ncclSuccess;
}

// Returns false after complaining.
static bool run(struct session *session) {
  size_t bytes = session->options->max_bytes + 1;
  struct rank_identity *identities = calloc((size_t)session->ranks, sizeof *identities);
  session->input = malloc(bytes);
  session->output = malloc(bytes);
  bool has_memory = identities != NULL && session->input != NULL && session->output != NULL;
  if (!has_memory) complain("cannot allocate two buffers of %zu bytes; choose a smaller -e", bytes - 1);
  ncclResult_t result = has_memory ? measure_everything(session, identities) : ncclSystemError;
  if (has_memory && result != ncclSuccess) complain("%s", ncclGetLastError(NULL));
  free(identities);
  free(session->input);
  free(session->output);
  return result == ncclSuccess;
}

int bench_measure(const void *options) {
  struct session session = {.options = options};
  if (tuttiCommInitFromEnv(&session.comm) != ncclSuccess) {
    complain("%s", ncclGetLastError(NULL));
    return EXIT_FAILURE;
  }
  ncclCommUserRank(session.comm, &session.rank);
  ncclCommCount(session.comm, &session.ranks);
  bool succeeded = (session.rank != 0 || report_open(options, &session.report)) && run(&session);
  if (session.report != NULL) succeeded &= report_close(session.report, succeeded);
  ncclCommDestroy(session.comm);
  return succeeded && !session.saw_wrong ? EXIT_SUCCESS : EXIT_FAILURE;
}
