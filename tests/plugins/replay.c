// Plays NCCL's part for a profiler plugin: calls are announced and stopped at once, and a proxy thread reports their
// channels later, by a clock that is not the host's. The order is that of NCCL 2.30.7.
// Usage: replay PLUGIN VERSION steady|edge_cases|flood|rccl|captured
// In the last two it passes a logger, by which the plugin finds it. Built with AS_RCCL, it has a clock of 25 MHz.
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

#include "support/job.h"
#include "tutti/profiler_abi.h"

#define GPU_EPOCH_NS UINT64_C(1700000000000000000)

enum { STEADY_CALLS = 3000, FLOOD_CALLS = 12000, PROXY_OP = 0x8, MOST_CHANNELS = 64 };

static const tuttiProfilerV5 *plugin;
static int version, mask;
static void *context;
static bool is_capturing;

static tuttiProfilerLogger logger;

static void log_nothing(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
  (void)level, (void)subsystems, (void)file, (void)line, (void)format;
}

#ifdef AS_RCCL
int hipGetDevice(int *device) {
  *device = 3;
  return 0;
}

int hipDeviceGetAttribute(int *value, int attribute, int device) {
  *value = 25000;
  return attribute != 10017 || device != 3;
}
#endif

static void open_communicator(uint64_t id, const char *name) {
  const tuttiProfilerV4 *old = (const void *)plugin;
  CHECK((version == 4 ? old->init(&context, &mask, name, id, 2, 16, 3, logger)
                      : plugin->init(&context, id, &mask, name, 2, 16, 3, logger)) == 0);
  CHECK(mask == (tuttiProfileColl | tuttiProfileP2p | tuttiProfileKernelCh));
}

static void *start(uint64_t type, void *parent, tuttiProfilerEvent event) {
  if (version == 4 && type > UINT8_MAX) return NULL;
  event.type = version == 4 ? type | UINT64_C(0xdeadbeef00) : type;
  event.parentObj = parent;
  void *handle = NULL;
  plugin->startEvent(context, &handle, &event);
  return handle;
}

static void stop(void *handle) {
  if (handle != NULL) plugin->stopEvent(handle);
}

static void *launch(uint64_t type, tuttiProfilerEvent event) {
  void *group_api = start(tuttiProfileGroupApi, NULL, (tuttiProfilerEvent){0});
  void *api = start(type == tuttiProfileColl ? tuttiProfileCollApi : tuttiProfileP2pApi, group_api,
                    (tuttiProfilerEvent){.collApi.graphCaptured = is_capturing});
  stop(api);
  void *group = start(tuttiProfileGroup, NULL, (tuttiProfilerEvent){0});
  CHECK(group != NULL);  // or NCCL 2.27 would report nothing
  void *call = start(type, version == 4 ? group : api, event);
  stop(call);
  stop(group);
  stop(group_api);
  return call;
}

// The names are gone before the plugin can have written them.
static void *collective(const char *function, size_t count, const char *type, int channels, const char *algorithm,
                        const char *protocol) {
  char *names[] = {strdup(function), strdup(algorithm), strdup(protocol)};
  tuttiProfilerColl event = {0,
                             names[0],
                             .count = count,
                             .root = 5,
                             .datatype = type,
                             .nChannels = (uint8_t)channels,
                             .algo = names[1],
                             .proto = names[2]};
  void *call = launch(tuttiProfileColl, (tuttiProfilerEvent){.coll = event});
  for (int i = 0; i < 3; i++) free(memset(names[i], 'x', strlen(names[i])));
  return call;
}

static void *transfer(const char *function, int peer, int channels) {
  return launch(tuttiProfileP2p,
                (tuttiProfilerEvent){.p2p = {function, NULL, "ncclBfloat16", 100, peer, (uint8_t)channels, NULL}});
}

// The call starts in the given millisecond and takes `ns`. Neither its first nor its last channel to report is extreme.
static void run_channels(void *call, int channels, uint64_t millisecond, uint64_t ns) {
  void *handles[MOST_CHANNELS];
  uint64_t start_ns = GPU_EPOCH_NS + millisecond * 1000000;
  for (int i = 0; i < channels; i++) {
    uint64_t lag_ns = i == channels / 2 ? 0 : 100;
    handles[i] = start(tuttiProfileKernelCh, call, (tuttiProfilerEvent){.kernelCh = {(uint8_t)i, start_ns + lag_ns}});
    CHECK(handles[i] != NULL || call == NULL);
  }
  stop(start(PROXY_OP, (void *)&version, (tuttiProfilerEvent){0}));  // its parent may be another process's
  for (int i = 0; i < channels; i++) {
    if (handles[i] == NULL) continue;
    tuttiProfilerStateArgs end = {start_ns + ns - (i == channels / 3 ? 0 : 200)};
    plugin->recordEventState(handles[i], tuttiProfilerKernelChStop, &end);
    stop(handles[i]);
  }
}

static void *queued[STEADY_CALLS];
static sem_t work;

static int steady_channels(int index) { return 1 + index % MOST_CHANNELS; }

// Of each two calls, the later one reports first.
static void *proxy(void *unused) {
  for (int i = 0; i < STEADY_CALLS; i++) {
    for (int awaited = i % 2 == 0 ? 2 : 0; awaited > 0;) awaited -= sem_wait(&work) == 0;
    run_channels(queued[i ^ 1], steady_channels(i ^ 1), (uint64_t)(i ^ 1), 5000 + (uint64_t)(i ^ 1));
  }
  return unused;
}

static void steady(void) {
  static const char *const protocols[] = {"LL", "LL128", "SIMPLE"};
  pthread_t thread;
  CHECK(sem_init(&work, 0, 0) == 0 && pthread_create(&thread, NULL, proxy, NULL) == 0);
  for (int i = 0; i < STEADY_CALLS; i++) {
    queued[i] = collective("AllReduce", (size_t)i + 1, "ncclFloat32", steady_channels(i), i % 2 ? "NVLS_TREE" : "RING",
                           protocols[i % 3]);
    sem_post(&work);
  }
  pthread_join(thread, NULL);
}

static void edge_cases(void) {
  run_channels(collective("AllReduce", 8, "ncclFloat16", 0, "COLLNET_DIRECT", "SIMPLE"), 4, 0, 1000);
  run_channels(collective("Reduce", 8, "Unknown", 1, "RING", "LL"), 1, 1, 2000);
  run_channels(collective("AllGather", 32, "ncclInt8", 2, "<\"new\">\n\xff", "LL"), 2, 2, 3000);
  run_channels(transfer("Send", 4, 4), 3, 3, 4000);  // its last channel has no share
  run_channels(transfer("Recv", 3, 1), 0, 4, 0);     // from itself
  void *hung = collective("Broadcast", 8, "ncclInt8", 2, "RING", "LL");
  run_channels(hung, 1, 5, 5000);
  // What comes for a communicator that has gone must not be credited to the one that follows it.
  plugin->finalize(context);
  run_channels(hung, 1, 6, 6000);
  open_communicator(0xb, NULL);
  for (int i = 0; i < 8; i++) collective("AllReduce", 1, "ncclInt8", 1, "TREE", "LL");
  run_channels(hung, 1, 7, 7000);
}

// More calls are queued than the plugin keeps open, before any of them runs.
static void flood(void) {
  static void *calls[FLOOD_CALLS];
  for (int i = 0; i < FLOOD_CALLS; i++) calls[i] = collective("AllReduce", 1, "ncclInt8", 1, "TREE", "LL");
  for (int i = 0; i < FLOOD_CALLS; i++) run_channels(calls[i], 1, (uint64_t)i, 1000 + (uint64_t)i);
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  char symbol[32];
  version = (int)strtol(argv[2], NULL, 10);
  snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
  void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  CHECK(library != NULL && (plugin = dlsym(library, symbol)) != NULL);
  bool is_rccl = strcmp(argv[3], "rccl") == 0;
  is_capturing = strcmp(argv[3], "captured") == 0;
  if (is_rccl || is_capturing) logger = log_nothing;
  open_communicator(0xa, "</script>\"\\");
  if (strcmp(argv[3], "steady") == 0) steady();
  if (strcmp(argv[3], "flood") == 0) flood();
  if (strcmp(argv[3], "edge_cases") == 0) edge_cases();
  if (is_rccl || is_capturing) run_channels(collective("AllReduce", 8, "ncclInt8", 1, "RING", "LL"), 1, 0, 1000);
  plugin->finalize(context);
  return dlclose(library);
}
