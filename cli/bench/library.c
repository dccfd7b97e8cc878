#include "cli/bench/library.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "cli/command.h"

// Not through the loader, so that a preloaded wrapper of these functions is measured too.
static void take_linked_library(struct library *out) {
#define LINKED(result, name, ...) .name = (result(*)(__VA_ARGS__))(tuttiLoaderFunction_t)nccl##name,
  *out = (struct library){{TUTTI_CCL_FUNCTIONS(LINKED, LINKED)}, true, tuttiCommGetLastCall};
  ncclGetVersion(&out->ccl.version);
}

bool library_open(const char *path, struct library *out) {
  if (path == NULL) {
    take_linked_library(out);
    return true;
  }
  tuttiLoaderStatus_t status;
  if (tuttiLoaderOpen(&out->ccl, path, 0, &status) != tuttiLoaderOk) {
    command_warn("%s", status.message);
    return false;
  }
  out->is_linked = tuttiLoaderFind(&out->ccl, "ncclCommInitRank") == (tuttiLoaderFunction_t)ncclCommInitRank;
  out->get_last_call =
      (ncclResult_t(*)(ncclComm_t, tuttiCallInfo_t *))tuttiLoaderFind(&out->ccl, "tuttiCommGetLastCall");
  return true;
}

bool control_check(ncclResult_t result) {
  if (result != ncclSuccess) command_warn("%s", ncclGetLastError(NULL));
  return result == ncclSuccess;
}

bool library_check(const struct library *library, tuttiCclResult_t result) {
  if (library->is_linked) return control_check((ncclResult_t)result);
  tuttiLoaderStatus_t status;
  if (tuttiLoaderCheck(&library->ccl, result, &status) == tuttiLoaderOk) return true;
  command_warn("%s: %s", library->ccl.path, status.message);
  return false;
}

// These are meant for the measured library. The harness's communicator must not obey them, nor show up in its logs.
static const struct {
  const char *name, *neutral;
} measured_settings[] = {
    {"NCCL_ALGO", ""},  {"NCCL_PROTO", ""},        {"NCCL_TUNER_PLUGIN", "none"}, {"NCCL_PROFILER_PLUGIN", "none"},
    {"NCCL_DEBUG", ""}, {"NCCL_DEBUG_SUBSYS", ""}, {"NCCL_DEBUG_FILE", ""},       {"TUTTI_TRACE", ""}};

static void set_variable(const char *name, const char *value) {
  if (value != NULL) setenv(name, value, 1);
  if (value == NULL) unsetenv(name);
}

static bool join_control(ncclComm_t *control) {
  char *saved[COUNT_OF(measured_settings)];
  for (size_t i = 0; i < COUNT_OF(saved); i++) {
    const char *value = getenv(measured_settings[i].name);
    saved[i] = value != NULL ? strdup(value) : NULL;
    set_variable(measured_settings[i].name, measured_settings[i].neutral);
  }
  bool has_joined = control_check(tuttiCommInitFromEnv(control));
  for (size_t i = 0; i < COUNT_OF(saved); i++) {
    set_variable(measured_settings[i].name, saved[i]);
    free(saved[i]);
  }
  return has_joined;
}

bool library_join(const struct library *library, struct rank_comms *out) {
  *out = (struct rank_comms){0};
  if (!(library->is_linked ? control_check(tuttiCommInitFromEnv(&out->control)) : join_control(&out->control)))
    return false;
  ncclCommUserRank(out->control, &out->rank);
  ncclCommCount(out->control, &out->ranks);
  if (library->is_linked) {
    out->measured = out->control;
    return true;
  }
  unsetenv("NCCL_COMM_ID");  // its port is the control communicator's
  tuttiCclUniqueId_t id = {{0}};
  return (out->rank != 0 || library_check(library, library->ccl.GetUniqueId(&id))) &&
         control_check(ncclBroadcast(&id, &id, sizeof id, ncclChar, 0, out->control, TUTTI_NO_STREAM)) &&
         library_check(library, library->ccl.CommInitRank(&out->measured, out->ranks, id, out->rank));
}

void library_leave(const struct library *library, const struct rank_comms *comms, bool has_failed) {
  if (!library->is_linked && comms->measured != NULL)
    (has_failed ? library->ccl.CommAbort : library->ccl.CommDestroy)(comms->measured);
  if (comms->control != NULL) ncclCommDestroy(comms->control);
}

static bool is_sender(const struct pattern *pattern, int from, int to) {
  switch (pattern->kind) {
    case GATHER: return to == pattern->root;
    case SCATTER: return from == pattern->root;
    case SEND_RECV: return to == (from + 1) % pattern->ranks;
    default: return true;
  }
}

static tuttiCclResult_t run_as_transfers(const tuttiLoader_t *ccl, const struct library_call *call) {
  const struct pattern *pattern = call->pattern;
  tuttiCclDataType_t type = (tuttiCclDataType_t)pattern->type;
  size_t part = pattern->count * element_bytes(pattern->type);
  size_t input_step = pattern->kind == ALL_TO_ALL || pattern->kind == SCATTER ? part : 0;
  size_t output_step = pattern->kind == ALL_TO_ALL || pattern->kind == GATHER ? part : 0;
  ccl->GroupStart();  // its end reports any failure within
  for (int peer = 0; peer < pattern->ranks; peer++) {
    if (is_sender(pattern, pattern->rank, peer))
      ccl->Send(call->input + (size_t)peer * input_step, pattern->count, type, peer, call->comm, call->stream);
    if (is_sender(pattern, peer, pattern->rank))
      ccl->Recv(call->output + (size_t)peer * output_step, pattern->count, type, peer, call->comm, call->stream);
  }
  return ccl->GroupEnd();
}

tuttiCclResult_t library_run(const struct library *library, const struct library_call *call) {
  const tuttiLoader_t *ccl = &library->ccl;
  const struct pattern *pattern = call->pattern;
  tuttiCclDataType_t type = (tuttiCclDataType_t)pattern->type;
#define RUN(name, ...)                                                                                             \
  (ccl->name != NULL ? ccl->name(call->input, call->output, pattern->count, __VA_ARGS__, call->comm, call->stream) \
                     : run_as_transfers(ccl, call))
  switch (pattern->kind) {
    case BROADCAST: return RUN(Broadcast, type, pattern->root);
    case REDUCE: return RUN(Reduce, type, call->op, pattern->root);
    case ALL_GATHER: return RUN(AllGather, type);
    case REDUCE_SCATTER: return RUN(ReduceScatter, type, call->op);
    case ALL_REDUCE: return RUN(AllReduce, type, call->op);
    case ALL_TO_ALL: return RUN(AlltoAll, type);
    case GATHER: return RUN(Gather, type, pattern->root);
    case SCATTER: return RUN(Scatter, type, pattern->root);
    default: return run_as_transfers(ccl, call);
  }
}
