// libnccl-profiler-tutti.so: Tutti's trace, for any library that hosts NCCL's profilers.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/status.h"
#include "plugins/profiler/calls.h"

#define DEFAULT_FOLDER "tutti-traces"

enum { SLOTS = 1 << 12, LOG_LEVEL_INFO = 3, LOG_SUBSYSTEM_INIT = 0x1 };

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

struct handle {
  struct slot *slot;
  uint64_t serial;
  bool is_channel;
};

static void *pack(struct handle handle) {
  if (handle.serial == 0) return NULL;
  uintptr_t bits = (handle.serial * SLOTS + (uint64_t)(handle.slot - slots)) * 2 + handle.is_channel;
  return (void *)bits;  // NOLINT(performance-no-int-to-ptr)
}

static struct handle unpack(const void *packed) {
  uintptr_t bits = (uintptr_t)packed;
  return (struct handle){&slots[bits / 2 % SLOTS], bits / 2 / SLOTS, bits % 2};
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

static int init(void **context, uint64_t comm, int *mask, const char *name, int nodes, int ranks, int rank,
                tuttiProfilerLogger logger) {
  const char *folder = getenv("TUTTI_TRACE");
  if (folder == NULL || *folder == '\0') folder = DEFAULT_FOLDER;
  struct slot *slot = *context = take_slot();
  if (slot == NULL) {
    warn("a communicator runs without a trace, since this process has too many");
    return STATUS_SYSTEM;
  }
  pthread_mutex_lock(&slot->lock);
  struct trace_owner owner = {folder, comm, name, rank, ranks, nodes, .is_plugin = true, .warn = warn};
  bool is_open = (slot->calls = calls_open(&owner, slot->serial)) != NULL;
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
  return init(context, comm, mask, name, nodes, ranks, rank, logger);
}

static int start(struct slot *slot, void **out, uint64_t type, const tuttiProfilerEvent *event) {
  struct handle handle = {.slot = slot};
  if (type == tuttiProfileKernelCh) handle = unpack(event->parentObj);
  *out = NULL;
  if (slot == NULL || (type & (tuttiProfileColl | tuttiProfileP2p | tuttiProfileKernelCh)) == 0) return STATUS_OK;
  pthread_mutex_lock(&handle.slot->lock);
  struct calls *calls = handle.slot->calls;
  if (calls != NULL && type == tuttiProfileColl) handle.serial = calls_add_collective(calls, &event->coll);
  if (calls != NULL && type == tuttiProfileP2p) handle.serial = calls_add_transfer(calls, &event->p2p);
  if (calls != NULL && type == tuttiProfileKernelCh) calls_start_channel(calls, handle.serial, event->kernelCh.pTimer);
  pthread_mutex_unlock(&handle.slot->lock);
  handle.is_channel = type == tuttiProfileKernelCh;
  *out = pack(handle);
  return STATUS_OK;
}

static int start_v4(void *context, void **out, tuttiProfilerEvent *event) {
  return start(context, out, event->typeV4, event);
}

static int start_v5(void *context, void **out, tuttiProfilerEvent *event) {
  return start(context, out, event->type, event);
}

static int record(void *packed, int state, tuttiProfilerStateArgs *args) {
  struct handle handle = unpack(packed);
  if (!handle.is_channel || state != tuttiProfilerKernelChStop || args == NULL) return STATUS_OK;
  pthread_mutex_lock(&handle.slot->lock);
  if (handle.slot->calls != NULL) calls_time_channel(handle.slot->calls, handle.serial, args->pTimer);
  pthread_mutex_unlock(&handle.slot->lock);
  return STATUS_OK;
}

// A call's own stop says only that it has been queued.
static int stop(void *packed) {
  struct handle handle = unpack(packed);
  if (!handle.is_channel) return STATUS_OK;
  pthread_mutex_lock(&handle.slot->lock);
  if (handle.slot->calls != NULL) calls_stop_channel(handle.slot->calls, handle.serial);
  pthread_mutex_unlock(&handle.slot->lock);
  return STATUS_OK;
}

#pragma GCC visibility push(default)
const tuttiProfilerV4 ncclProfiler_v4 = {"tutti", init_v4, start_v4, stop, record, finalize};
const tuttiProfilerV5 ncclProfiler_v5 = {"tutti", init, start_v5, stop, record, finalize};
const tuttiProfilerV6 ncclProfiler_v6 = {"tutti", init, start_v5, stop, record, finalize};
#pragma GCC visibility pop
