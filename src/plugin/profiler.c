#include "plugin/profiler.h"

#include <dlfcn.h>
#include <stdio.h>

#include "plugin/library.h"

enum { OLDEST_PROFILER = 4, NEWEST_PROFILER = 6 };

// Asking for an event brings its ancestors, even if Tutti has nothing to report of the event itself.
enum {
  PROXY_EVENTS = 0x8 | 0x10 | 0x80,
  LAUNCH_EVENTS = 0x800,
  COPY_ENGINE_EVENTS = 0x1000 | 0x2000 | 0x4000,
  NEEDS_COLL = tuttiProfileColl | tuttiProfileKernelCh | PROXY_EVENTS,
  NEEDS_P2P = tuttiProfileP2p | tuttiProfileKernelCh | PROXY_EVENTS,
  NEEDS_GROUP = tuttiProfileGroup | NEEDS_COLL | NEEDS_P2P,
  NEEDS_COLL_API = tuttiProfileCollApi | NEEDS_COLL | COPY_ENGINE_EVENTS,
  NEEDS_P2P_API = tuttiProfileP2pApi | NEEDS_P2P,
  NEEDS_GROUP_API = tuttiProfileGroupApi | NEEDS_GROUP | NEEDS_COLL_API | NEEDS_P2P_API | LAUNCH_EVENTS,
};

// The plugin writes it, from any thread and at any time. The interface makes it a plain int.
static int event_mask;

static enum status find(void *library, struct profiler *out) {
  for (int version = NEWEST_PROFILER; version >= OLDEST_PROFILER; version--) {
    char symbol[32];
    snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
    *out = (struct profiler){.version = version, .any = dlsym(library, symbol)};
    if (out->any == NULL) continue;
    out->name = out->v5->name != NULL ? out->v5->name : "unnamed";
    if (out->v5->init != NULL && out->v5->startEvent != NULL && out->v5->stopEvent != NULL) return STATUS_OK;
    return FAIL(STATUS_USAGE, "its %s lacks init, startEvent or stopEvent", symbol);
  }
  return FAIL(STATUS_USAGE, "it exports none of ncclProfiler_v%d to ncclProfiler_v%d", OLDEST_PROFILER,
              NEWEST_PROFILER);
}

enum status profiler_start(void *library, const struct profiler_comm *comm, struct profiler *out) {
  struct profiler found;
  *out = (struct profiler){0};
  TRY(find(library, &found));
  found.rank = comm->rank;
  int result = found.version == 4 ? found.v4->init(&found.context, &event_mask, comm->name, comm->id, comm->nodes,
                                                   comm->ranks, comm->rank, plugin_log)
                                  : found.v5->init(&found.context, comm->id, &event_mask, comm->name, comm->nodes,
                                                   comm->ranks, comm->rank, plugin_log);
  if (result != 0) return FAIL(STATUS_USAGE, "its init returned error %d", result);
  *out = found;
  return STATUS_OK;
}

// As in NCCL, a plugin that gave no context is not finalized. Inspector relies on that when it is turned off.
void profiler_stop(struct profiler *profiler) {
  profiler_end_group(profiler);
  if (profiler->context != NULL && profiler->v5->finalize != NULL) profiler->v5->finalize(profiler->context);
  *profiler = (struct profiler){0};
}

static void *start(const struct profiler *profiler, uint64_t type, void *parent, tuttiProfilerEvent *event) {
  if (profiler->version == 4 && type > UINT8_MAX) return NULL;
  void *handle = NULL;
  event->type = type;
  event->parentObj = parent;
  event->rank = profiler->rank;
  profiler->v5->startEvent(profiler->context, &handle, event);
  return handle;
}

static void record(const struct profiler *profiler, void *handle, int state, tuttiProfilerStateArgs *args) {
  if (handle != NULL && profiler->v5->recordEventState != NULL) profiler->v5->recordEventState(handle, state, args);
}

static void stop(const struct profiler *profiler, void *handle) {
  if (handle != NULL) profiler->v5->stopEvent(handle);
}

static void begin_group(struct profiler *profiler) {
  profiler->is_in_group = true;
  profiler->mask = __atomic_load_n(&event_mask, __ATOMIC_RELAXED);
  if (profiler->mask & NEEDS_GROUP_API)
    profiler->group_api = start(profiler, tuttiProfileGroupApi, NULL, &(tuttiProfilerEvent){.groupApi.groupDepth = 1});
  record(profiler, profiler->group_api, tuttiProfilerGroupStartApiStop, NULL);
  if (profiler->mask & NEEDS_GROUP)
    profiler->group = start(profiler, tuttiProfileGroup, NULL, &(tuttiProfilerEvent){0});
}

void profiler_end_group(struct profiler *profiler) {
  if (!profiler->is_in_group) return;
  record(profiler, profiler->group_api, tuttiProfilerGroupEndApiStart, NULL);
  stop(profiler, profiler->group);
  stop(profiler, profiler->group_api);
  profiler->group = profiler->group_api = NULL;
  profiler->is_in_group = false;
}

// Returns the parent of the call's own event.
static void *report_api_call(const struct profiler *profiler, uint64_t type, tuttiProfilerEvent *event) {
  if (profiler->version == 4) return profiler->group;
  void *handle = start(profiler, type, profiler->group_api, event);
  stop(profiler, handle);
  return handle;
}

static void *start_collective(struct profiler *profiler, const struct profiler_call *call) {
  const char *name = collective_traits[call->collective].name, *type = datatype_traits[call->type].nccl_name;
  uint64_t number = profiler->calls[call->collective]++;
  if (!(profiler->mask & NEEDS_COLL_API)) return NULL;
  void *parent = report_api_call(profiler, tuttiProfileCollApi,
                                 &(tuttiProfilerEvent){.collApi = {name, call->count, type, .root = call->root}});
  if (!(profiler->mask & NEEDS_COLL)) return NULL;
  tuttiProfilerEvent event = {.coll = {number, name, call->input, call->output, call->count, call->root, type,
                                       .nChannels = (uint8_t)call->channels, .algo = call->algorithm,
                                       .proto = call->protocol, .parentGroup = profiler->group}};
  if (profiler_counts_bytes(call->collective)) {
    event.coll.count *= datatype_traits[call->type].bytes;
    event.coll.datatype = datatype_traits[TYPE_I8].nccl_name;
  }
  return start(profiler, tuttiProfileColl, parent, &event);
}

static void *start_transfer(const struct profiler *profiler, const struct profiler_call *call) {
  const char *name = collective_traits[call->collective].name, *type = datatype_traits[call->type].nccl_name;
  if (!(profiler->mask & NEEDS_P2P_API)) return NULL;
  void *parent = report_api_call(profiler, tuttiProfileP2pApi,
                                 &(tuttiProfilerEvent){.p2pApi = {name, call->count, .datatype = type}});
  if (!(profiler->mask & NEEDS_P2P)) return NULL;
  void *buffer = call->collective == COLLECTIVE_SEND ? (void *)call->input : call->output;
  return start(profiler, tuttiProfileP2p, parent,
               &(tuttiProfilerEvent){
                   .p2p = {name, buffer, type, call->count, call->root, (uint8_t)call->channels, profiler->group}});
}

void profiler_announce(struct profiler *profiler, const struct profiler_call *call, struct profiler_handles *out) {
  if (!profiler->is_in_group) begin_group(profiler);
  *out = (struct profiler_handles){.wants_channels = profiler->mask & tuttiProfileKernelCh};
  out->call = collective_is_p2p(call->collective) ? start_transfer(profiler, call) : start_collective(profiler, call);
  stop(profiler, out->call);
}

void profiler_start_channel(const struct profiler *profiler, struct profiler_handles *handles, int channel,
                            int64_t now_ns) {
  if (!handles->wants_channels) return;
  handles->channels[channel] = start(profiler, tuttiProfileKernelCh, handles->call,
                                     &(tuttiProfilerEvent){.kernelCh = {(uint8_t)channel, (uint64_t)now_ns}});
}

void profiler_stop_channel(const struct profiler *profiler, struct profiler_handles *handles, int channel,
                           int64_t finished_ns) {
  void *handle = handles->channels[channel];
  handles->channels[channel] = NULL;
  if (finished_ns != 0)
    record(profiler, handle, tuttiProfilerKernelChStop, &(tuttiProfilerStateArgs){(uint64_t)finished_ns});
  stop(profiler, handle);
}
