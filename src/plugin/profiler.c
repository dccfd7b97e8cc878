#include "plugin/profiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "plugin/library.h"

enum { OLDEST_PROFILER = 4, NEWEST_PROFILER = 8 };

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

static int call_init(struct profiler *found, const struct profiler_comm *comm) {
  void **context = &found->context;
  int nodes = comm->nodes, ranks = comm->ranks, rank = comm->rank;
  if (found->version == 4)
    return found->v4->init(context, &event_mask, comm->name, comm->id, nodes, ranks, rank, plugin_log);
  if (found->version < 8)
    return found->v5->init(context, comm->id, &event_mask, comm->name, nodes, ranks, rank, plugin_log);
  return found->v8->init(context, comm->id, &event_mask, comm->name, nodes, ranks, rank, plugin_log, &found->config);
}

enum status profiler_start(void *library, const struct profiler_comm *comm, struct profiler *out) {
  struct profiler found;
  *out = (struct profiler){0};
  TRY(find(library, &found));
  found.rank = comm->rank;
  int result = call_init(&found, comm);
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

// The time that version 8 is told, on the clock that it has chosen. `channel_ns` is a channel's time, or 0 for now.
static uint64_t stamp(const struct profiler *profiler, int64_t channel_ns) {
  uint32_t clock = profiler->config.cpuClock;
  if (clock != tuttiProfilerCpuClockMonotonic && clock != tuttiProfilerCpuClockRealtime) return 0;
  if (channel_ns != 0 && !profiler->config.gpuClockSync) return 0;
  int64_t now_ns = clock_now_ns(), ns = channel_ns != 0 ? channel_ns : now_ns;
  if (clock == tuttiProfilerCpuClockMonotonic) return (uint64_t)ns;
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  return (uint64_t)(wall.tv_sec * SECOND_NS + wall.tv_nsec + ns - now_ns);
}

// Version 7 reads a tag just past each kind of event, so only `bytes` of the details are copied, and the rest is zero.
static void *start_with(const struct profiler *profiler, uint64_t type, void *parent, const void *details,
                        size_t bytes) {
  if (profiler->version == 4 && type > UINT8_MAX) return NULL;
  void *handle = NULL;
  if (profiler->version == 8) {
    int64_t channel_ns = type == tuttiProfileKernelCh ? (int64_t)((const tuttiProfilerKernelCh *)details)->pTimer : 0;
    tuttiProfilerEventV8 event = {type, parent, profiler->rank, stamp(profiler, channel_ns), .coll = {0}};
    memcpy(&event.coll, details, bytes);
    profiler->v8->startEvent(profiler->context, &handle, &event);
  } else {
    tuttiProfilerEventV7 longest = {.event = {{type}, parent, profiler->rank, .coll = {0}}};
    memcpy(&longest.event.coll, details, bytes);
    profiler->v5->startEvent(profiler->context, &handle, &longest.event);
  }
  return handle;
}

#define START(profiler, type, parent, details) start_with(profiler, type, parent, &(details), sizeof(details))

// `channel_ns` is 0 except for a channel's end.
static void record(const struct profiler *profiler, void *handle, int state, int64_t channel_ns) {
  if (handle == NULL || profiler->v5->recordEventState == NULL) return;
  if (profiler->version == 8) {
    tuttiProfilerStateArgsV8 args = {stamp(profiler, channel_ns), .pTimer = (uint64_t)channel_ns};
    profiler->v8->recordEventState(handle, state, &args);
  } else {
    tuttiProfilerStateArgs args = {(uint64_t)channel_ns};
    profiler->v5->recordEventState(handle, state, channel_ns != 0 ? &args : NULL);
  }
}

static void stop_at(const struct profiler *profiler, void *handle, int64_t channel_ns) {
  if (handle == NULL) return;
  if (profiler->version == 8) {
    profiler->v8->stopEvent(handle, &(tuttiProfilerEventV8){.tsCpu = stamp(profiler, channel_ns)});
  } else {
    profiler->v5->stopEvent(handle);
  }
}

static void stop(const struct profiler *profiler, void *handle) { stop_at(profiler, handle, 0); }

static void begin_group(struct profiler *profiler) {
  profiler->is_in_group = true;
  profiler->mask = __atomic_load_n(&event_mask, __ATOMIC_RELAXED);
  tuttiProfilerGroupApi details = {.groupDepth = 1};
  if (profiler->mask & NEEDS_GROUP_API) profiler->group_api = START(profiler, tuttiProfileGroupApi, NULL, details);
  record(profiler, profiler->group_api, tuttiProfilerGroupStartApiStop, 0);
  if (profiler->mask & NEEDS_GROUP) profiler->group = start_with(profiler, tuttiProfileGroup, NULL, "", 0);
}

void profiler_end_group(struct profiler *profiler) {
  if (!profiler->is_in_group) return;
  record(profiler, profiler->group_api, tuttiProfilerGroupEndApiStart, 0);
  stop(profiler, profiler->group);
  stop(profiler, profiler->group_api);
  profiler->group = profiler->group_api = NULL;
  profiler->is_in_group = false;
}

// Returns the parent of the call's own event.
static void *report_api_call(const struct profiler *profiler, uint64_t type, const void *details, size_t bytes) {
  if (profiler->version == 4) return profiler->group;
  void *handle = start_with(profiler, type, profiler->group_api, details, bytes);
  stop(profiler, handle);
  return handle;
}

static void *start_collective(struct profiler *profiler, const struct profiler_call *call) {
  const char *name = collective_traits[call->collective].name, *type = datatype_traits[call->type].nccl_name;
  uint64_t number = profiler->calls[call->collective]++;
  if (!(profiler->mask & NEEDS_COLL_API)) return NULL;
  tuttiProfilerCollApi api = {name, call->count, type, .root = call->root};
  void *parent = report_api_call(profiler, tuttiProfileCollApi, &api, sizeof api);
  if (!(profiler->mask & NEEDS_COLL)) return NULL;
  tuttiProfilerColl event = {number,
                             name,
                             call->input,
                             call->output,
                             call->count,
                             call->root,
                             type,
                             .nChannels = (uint8_t)call->channels,
                             .algo = call->algorithm,
                             .proto = call->protocol,
                             .parentGroup = profiler->group};
  if (profiler_counts_bytes(call->collective)) {
    event.count *= datatype_traits[call->type].bytes;
    event.datatype = datatype_traits[TYPE_I8].nccl_name;
  }
  return START(profiler, tuttiProfileColl, parent, event);
}

static void *start_transfer(const struct profiler *profiler, const struct profiler_call *call) {
  const char *name = collective_traits[call->collective].name, *type = datatype_traits[call->type].nccl_name;
  if (!(profiler->mask & NEEDS_P2P_API)) return NULL;
  tuttiProfilerP2pApi api = {name, call->count, .datatype = type};
  void *parent = report_api_call(profiler, tuttiProfileP2pApi, &api, sizeof api);
  if (!(profiler->mask & NEEDS_P2P)) return NULL;
  void *buffer = call->collective == COLLECTIVE_SEND ? (void *)call->input : call->output;
  tuttiProfilerP2p event = {name, buffer, type, call->count, call->root, (uint8_t)call->channels, profiler->group};
  return START(profiler, tuttiProfileP2p, parent, event);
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
  tuttiProfilerKernelCh event = {(uint8_t)channel, (uint64_t)now_ns};
  handles->channels[channel] = START(profiler, tuttiProfileKernelCh, handles->call, event);
}

void profiler_stop_channel(const struct profiler *profiler, struct profiler_handles *handles, int channel,
                           int64_t finished_ns) {
  void *handle = handles->channels[channel];
  handles->channels[channel] = NULL;
  if (finished_ns != 0) record(profiler, handle, tuttiProfilerKernelChStop, finished_ns);
  stop_at(profiler, handle, finished_ns);
}
