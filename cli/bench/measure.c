// tutti bench: what each rank does.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/bench/bench.h"
#include "cli/bench/workspace.h"
#include "cli/collectives.h"
#include "cli/command.h"

struct session {
  const struct bench_options *options;
  const struct library *library;
  struct rank_comms job;
  struct workspace workspace;
  struct report *report;  // on rank 0
  uint64_t seed;
  bool saw_wrong;
};

// Every step prints its own errors.
#define OR_RETURN(step)        \
  do {                         \
    if (!(step)) return false; \
  } while (0)

static const enum collective collectives[] = {
    [BROADCAST] = COLLECTIVE_BROADCAST,   [REDUCE] = COLLECTIVE_REDUCE,
    [ALL_GATHER] = COLLECTIVE_ALL_GATHER, [REDUCE_SCATTER] = COLLECTIVE_REDUCE_SCATTER,
    [ALL_REDUCE] = COLLECTIVE_ALL_REDUCE, [ALL_TO_ALL] = COLLECTIVE_ALL_TO_ALL,
    [GATHER] = COLLECTIVE_GATHER,         [SCATTER] = COLLECTIVE_SCATTER,
    [SEND_RECV] = COLLECTIVE_SEND};

static int iterations_for(const struct session *session, size_t bytes) {
  if (session->options->iterations != AUTOMATIC) return session->options->iterations;
  size_t budget = (size_t)256 << 20, ranks = (size_t)session->job.ranks;
  return (int)max_size(5, min_size(2000, budget / (bytes * ranks + 16384 * ranks * ranks)));
}

static bool call_often(const struct session *session, const struct library_call *call, int calls) {
  const struct library *library = session->library;
  tuttiCclResult_t result = tuttiCclSuccess;
  while (calls-- > 0 && result == tuttiCclSuccess) result = library_run(library, call);
  OR_RETURN(library_check(library, result));
  if (call->stream == NULL) return true;
  return workspace_synchronize(&session->workspace) &&
         library_check(library, library->ccl.CommGetAsyncError(call->comm, &result)) && library_check(library, result);
}

static bool combine(const struct session *session, void *value, ncclDataType_t type, ncclRedOp_t op) {
  return control_check(ncclAllReduce(value, value, 1, type, op, session->job.control, TUTTI_NO_STREAM));
}

static bool write_input(const struct session *session, const struct pattern *pattern, struct buffer input) {
  pattern_write_input(pattern, input.host);
  return workspace_upload(&session->workspace, input, pattern_layout(pattern).input_bytes);
}

static bool measure(struct session *session, struct row *row, tuttiCclRedOp_t op, bool in_place) {
  const struct bench_options *options = session->options;
  const struct workspace *workspace = &session->workspace;
  struct pattern *pattern = &row->pattern;
  struct layout layout = pattern_layout(pattern);
  struct buffer input = in_place ? buffer_at(workspace->output, layout.input_in_place) : workspace->input;
  struct buffer output = buffer_at(workspace->output, in_place ? layout.output_in_place : 0);
  struct library_call call = {pattern, input.passed, output.passed, op, session->job.measured, workspace->stream};
  int iterations = iterations_for(session, row->bytes);
  // Small calls need enough to touch every page of their links.
  int warmups = options->warmups != AUTOMATIC ? options->warmups : iterations / 10 + (row->bytes < 1 << 20 ? 20 : 1);
  double time_us = 0;
  OR_RETURN(write_input(session, pattern, input) && call_often(session, &call, warmups));
  OR_RETURN(combine(session, &time_us, ncclDouble, ncclMax));  // so that all start together
  int64_t start_ns = clock_now_ns();
  OR_RETURN(call_often(session, &call, iterations));
  time_us = (double)(clock_now_ns() - start_ns) / MICROSECOND_NS / iterations;
  if (!in_place && session->library->get_last_call != NULL)
    OR_RETURN(library_check(session->library, (tuttiCclResult_t)session->library->get_last_call(call.comm, &row->ran)));

  int64_t wrong = 0;
  for (int check = 0; check < options->checks; check++) {
    pattern->seed = ++session->seed;
    memset(output.host, 0x5a, layout.output_bytes);
    OR_RETURN(workspace_upload(workspace, output, layout.output_bytes) && write_input(session, pattern, input));
    OR_RETURN(call_often(session, &call, 1) && workspace_download(workspace, output, layout.output_bytes));
    wrong += (int64_t)pattern_count_wrong(pattern, output.host);
  }
  OR_RETURN(combine(session, &time_us, ncclDouble, ncclMax) && combine(session, &wrong, ncclInt64, ncclSum));
  session->saw_wrong |= wrong > 0;
  double gbps = (double)row->bytes / time_us / 1000;
  row->timings[in_place] =
      (struct timing){true, time_us, gbps, gbps * collective_bus_factor(collectives[pattern->kind], pattern->ranks),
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
  const tuttiLoader_t *ccl = &session->library->ccl;
  tuttiCclRedOp_t op = (tuttiCclRedOp_t)pattern.op;
  uint64_t factor = pattern_factor(&pattern, session->job.rank);
  if (pattern.op == PRE_MUL_SUM)
    OR_RETURN(
        library_check(session->library, ccl->RedOpCreatePreMulSum(&op, &factor, (tuttiCclDataType_t)pattern.type,
                                                                  tuttiCclScalarHostImmediate, session->job.measured)));
  for (int root = 0; root < session->job.ranks; root++) {
    pattern.root = is_rooted ? root : -1;
    if (wanted == EVERY || wanted == root) OR_RETURN(measure_sizes(session, pattern, op));
  }
  return pattern.op != PRE_MUL_SUM || library_check(session->library, ccl->RedOpDestroy(op, session->job.measured));
}

static bool measure_everything(struct session *session, struct rank_identity *identities) {
  const struct bench_options *options = session->options;
  struct rank_identity *own = &identities[session->job.rank];
  own->pid = getpid();
  own->device = session->workspace.device;
  memcpy(own->device_name, session->workspace.device_name, sizeof own->device_name);
  host_name(own->host);
  snprintf(own->host_id, sizeof own->host_id, "%s", getenv("NCCL_HOSTID") != NULL ? getenv("NCCL_HOSTID") : own->host);
  OR_RETURN(
      control_check(ncclAllGather(own, identities, sizeof *own, ncclChar, session->job.control, TUTTI_NO_STREAM)));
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
  struct rank_identity *identities = calloc((size_t)session->job.ranks, sizeof *identities);
  if (identities == NULL) command_warn("out of memory");
  bool succeeded = identities != NULL && measure_everything(session, identities);
  free(identities);
  return succeeded;
}

int bench_measure(const void *argument) {
  const struct bench_options *options = argument;
  struct session session = {.options = options, .library = &options->library};
  bool succeeded = workspace_open(options->device == DEVICE_CUDA, options->max_bytes, &session.workspace) &&
                   library_join(session.library, &session.job) &&
                   (session.job.rank != 0 || report_open(options, &session.report)) && run(&session);
  if (session.report != NULL) succeeded &= report_close(session.report, succeeded);
  library_leave(session.library, &session.job, !succeeded);
  workspace_close(&session.workspace);
  return succeeded && !session.saw_wrong ? EXIT_SUCCESS : EXIT_FAILURE;
}
