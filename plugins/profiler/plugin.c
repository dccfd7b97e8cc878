// libnccl-profiler-tutti.so: Tutti's trace, for any library that hosts NCCL's profilers.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/status.h"
#include "plugins/profiler/calls.h"

#define DEFAULT_FOLDER "tutti-traces"

enum { SLOTS = 1 << 12, CHANNELS = UINT8_MAX + 1, LOG_LEVEL_INFO = 3, LOG_SUBSYSTEM_INIT = 0x1 };

// A slot holds one communicator's calls. Events come from its caller and from the host's proxy thread, even after it
// has gone, so a slot is never freed, its serial numbers go on from one communicator to the next, and handles hold no
// pointer.
static struct slot {
  pthread_mutex_t lock;
  bool is_taken;        // under `slots_lock` instead
  struct calls *calls;  // owned; or NULL
  uint64_t serial;
} slots[SLOTS];
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;

enum handle_kind { HANDLE_GROUP, HANDLE_API_CALL, HANDLE_CALL, HANDLE_CHANNEL, HANDLE_KINDS };

struct handle {
  enum handle_kind kind;
  struct slot *slot;
  uint64_t serial;  // a channel has its call's
  uint8_t channel;
};

static void *pack(struct handle handle) {
  if (handle.serial == 0) return NULL;
  uintptr_t bits = handle.serial * SLOTS + (uint64_t)(handle.slot - slots);
  bits = (bits * CHANNELS + handle.channel) * HANDLE_KINDS + handle.kind;
  return (void *)bits;  // NOLINT(performance-no-int-to-ptr)
}

static struct handle unpack(const void *packed) {
  uintptr_t bits = (uintptr_t)packed / HANDLE_KINDS;
  return (struct handle){(enum handle_kind)((uintptr_t)packed % HANDLE_KINDS), &slots[bits / CHANNELS % SLOTS],
                         bits / CHANNELS / SLOTS, (uint8_t)(bits % CHANNELS)};
}

// NCCL's log is silent by default, and a missing trace should not be.
static void warn(const char *message) { fprintf(stderr, "libnccl-profiler-tutti: %s\n", message); }

static struct slot *take_slot(void) {
  pthread_mutex_lock(&slots_lock);
  struct slot *slot = slots;
  while (slot < slots + SLOTS && slot->is_taken) slot++;
  if (slot < slots + SLOTS) slot->is_taken = true;
  pthread_mutex_unlock(&slots_lock);
  return slot < slots + SLOTS ? slot : NULL;
}

static int finalize(void *context) {
  struct slot *slot = context;
  if (slot == NULL) return STATUS_OK;
  pthread_mutex_lock(&slot->lock);
  if (slot->calls != NULL) slot->serial = calls_close(slot->calls);
  slot->calls = NULL;
  pthread_mutex_unlock(&slot->lock);
  pthread_mutex_lock(&slots_lock);
  slot->is_taken = false;
  pthread_mutex_unlock(&slots_lock);
  return STATUS_OK;
}

// Many programs exit without destroying their communicators. In a forked child, a lock may be held for ever.
__attribute__((destructor)) static void flush_all(void) {
  for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
    if (pthread_mutex_trylock(&slot->lock) != 0) continue;
    if (slot->calls != NULL) calls_flush(slot->calls);
    pthread_mutex_unlock(&slot->lock);
  }
}

static int init(int version, void **context, uint64_t comm, int *mask, const char *name, int nodes, int ranks, int rank,
                tuttiProfilerLogger logger) {
  const char *folder = getenv("TUTTI_TRACE");
  if (folder == NULL || *folder == '\0') folder = DEFAULT_FOLDER;
  struct slot *slot = *context = take_slot();
  if (slot == NULL) {
    warn("a communicator runs without a trace, since this process has too many");
    return STATUS_SYSTEM;
  }
  struct host_library library = host_library_identify(logger, version);
  struct trace_owner owner = {folder, comm, name, rank, ranks, nodes, .is_plugin = true, .warn = warn};
  owner.library = library.name[0] != '\0' ? library.name : NULL;
  pthread_mutex_lock(&slot->lock);
  bool is_open = (slot->calls = calls_open(&owner, &library, slot->serial)) != NULL;
  pthread_mutex_unlock(&slot->lock);
  if (!is_open) {
    finalize(slot);
    *context = NULL;
    return STATUS_SYSTEM;
  }
  __atomic_fetch_or(mask, tuttiProfileColl | tuttiProfileP2p | tuttiProfileKernelCh, __ATOMIC_RELAXED);
  if (logger != NULL)
    logger(LOG_LEVEL_INFO, LOG_SUBSYSTEM_INIT, __FILE__, __LINE__, "PROFILER/tutti: tracing to %s", folder);
  return STATUS_OK;
}

static int init_v4(void **context, int *mask, const char *name, uint64_t comm, int nodes, int ranks, int rank,
                   tuttiProfilerLogger logger) {
  return init(4, context, comm, mask, name, nodes, ranks, rank, logger);
}

static int init_v5(void **context, uint64_t comm, int *mask, const char *name, int nodes, int ranks, int rank,
                   tuttiProfilerLogger logger) {
  return init(5, context, comm, mask, name, nodes, ranks, rank, logger);
}

// It asks for no times on the processor's clock, since NCCL would launch kernels of its own to find them.
static int init_v8(void **context, uint64_t comm, int *mask, const char *name, int nodes, int ranks, int rank,
                   tuttiProfilerLogger logger, tuttiProfilerConfig *config) {
  (void)config;
  return init(8, context, comm, mask, name, nodes, ranks, rank, logger);
}

// NCCL 2.27 reports no call of a group that has no handle. Later releases need one to tell the groups apart.
static struct handle start_group(void) {
  static _Atomic uint64_t groups;
  return (struct handle){HANDLE_GROUP, slots,
                         .serial = atomic_fetch_add_explicit(&groups, 1, memory_order_relaxed) + 1};
}

static struct handle start_call(struct slot *slot, uint64_t type, const void *parent, const void *details) {
  struct handle handle = {type == tuttiProfileCollApi ? HANDLE_API_CALL : HANDLE_CALL, .slot = slot};
  uint64_t api_number = unpack(parent).kind == HANDLE_API_CALL ? unpack(parent).serial : 0;
  pthread_mutex_lock(&slot->lock);
  struct calls *calls = slot->calls;
  if (calls != NULL && type == tuttiProfileCollApi) handle.serial = calls_expect_collective(calls, details, parent);
  if (calls != NULL && type == tuttiProfileColl) handle.serial = calls_add_collective(calls, details, api_number);
  if (calls != NULL && type == tuttiProfileP2p) handle.serial = calls_add_transfer(calls, details);
  pthread_mutex_unlock(&slot->lock);
  return handle;
}

static struct handle start_channel(struct handle call, const tuttiProfilerKernelCh *details) {
  if (call.kind != HANDLE_CALL) return (struct handle){0};
  pthread_mutex_lock(&call.slot->lock);
  if (call.slot->calls != NULL) calls_start_channel(call.slot->calls, call.serial, details->pTimer);
  pthread_mutex_unlock(&call.slot->lock);
  return (struct handle){HANDLE_CHANNEL, call.slot, call.serial, details->channelId};
}

// `details` is the event's union, which starts alike in all versions.
static void *start(struct slot *slot, uint64_t type, const void *parent, const void *details) {
  if (type == tuttiProfileGroup || type == tuttiProfileGroupApi) return pack(start_group());
  if (slot == NULL) return NULL;
  if (type == tuttiProfileKernelCh) return pack(start_channel(unpack(parent), details));
  bool is_call = type == tuttiProfileCollApi || type == tuttiProfileColl || type == tuttiProfileP2p;
  return is_call ? pack(start_call(slot, type, parent, details)) : NULL;
}

static int start_v4(void *context, void **out, tuttiProfilerEvent *event) {
  *out = start(context, event->typeV4, event->parentObj, &event->coll);
  return STATUS_OK;
}

static int start_v5(void *context, void **out, tuttiProfilerEvent *event) {
  *out = start(context, event->type, event->parentObj, &event->coll);
  return STATUS_OK;
}

static int start_v8(void *context, void **out, tuttiProfilerEventV8 *event) {
  *out = start(context, event->type, event->parentObj, &event->coll);
  return STATUS_OK;
}

static int record(void *packed, int state, tuttiProfilerStateArgs *args) {
  struct handle handle = unpack(packed);
  if (handle.kind != HANDLE_CHANNEL || state != tuttiProfilerKernelChStop || args == NULL) return STATUS_OK;
  pthread_mutex_lock(&handle.slot->lock);
  if (handle.slot->calls != NULL) calls_time_channel(handle.slot->calls, handle.serial, handle.channel, args->pTimer);
  pthread_mutex_unlock(&handle.slot->lock);
  return STATUS_OK;
}

static int record_v8(void *packed, int state, tuttiProfilerStateArgsV8 *args) {
  return args != NULL ? record(packed, state, &(tuttiProfilerStateArgs){args->pTimer}) : STATUS_OK;
}

// A call's own stop says only that it has been queued.
static int stop(void *packed) {
  struct handle handle = unpack(packed);
  if (handle.kind != HANDLE_CHANNEL) return STATUS_OK;
  pthread_mutex_lock(&handle.slot->lock);
  if (handle.slot->calls != NULL) calls_stop_channel(handle.slot->calls, handle.serial);
  pthread_mutex_unlock(&handle.slot->lock);
  return STATUS_OK;
}

static int stop_v8(void *packed, tuttiProfilerEventV8 *event) {
  (void)event;
  return stop(packed);
}

#pragma GCC visibility push(default)
const tuttiProfilerV4 ncclProfiler_v4 = {"tutti", init_v4, start_v4, stop, record, finalize};
const tuttiProfilerV5 ncclProfiler_v5 = {"tutti", init_v5, start_v5, stop, record, finalize};
const tuttiProfilerV6 ncclProfiler_v6 = {"tutti", init_v5, start_v5, stop, record, finalize};
const tuttiProfilerV7 ncclProfiler_v7 = {"tutti", init_v5, start_v5, stop, record, finalize};
const tuttiProfilerV8 ncclProfiler_v8 = {"tutti", init_v8, start_v8, stop_v8, record_v8, finalize};
#pragma GCC visibility pop
