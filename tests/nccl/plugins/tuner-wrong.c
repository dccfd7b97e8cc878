// A tuner that is wrong on purpose, which the tests in NCCL must not pass. It is the csv tuner with LL and Simple
// swapped in whatever that one chooses.
#include <dlfcn.h>

#include "tutti/plugin.h"

static const tuttiTunerV1 *csv_v1;
static const tuttiTunerV2 *csv_v2;

static bool load(void) {
  void *library = dlopen("libnccl-tuner-csv.so", RTLD_NOW);
  return library != NULL && (csv_v1 = dlsym(library, "ncclTunerPlugin_v1")) != NULL &&
         (csv_v2 = dlsym(library, "ncclTunerPlugin_v2")) != NULL;
}

static int swap(int result, int *protocol) {
  if (*protocol >= 0) *protocol = TUTTI_PROTO_SIMPLE - *protocol;
  return result;
}

static int init_v1(size_t ranks, size_t nodes, tuttiTunerLogger logger) {
  return load() ? csv_v1->init(ranks, nodes, logger) : 1;
}

static int init_v2(size_t ranks, size_t nodes, tuttiTunerLogger logger, void **context) {
  return load() ? csv_v2->init(ranks, nodes, logger, context) : 1;
}

static int ask_v1(int collective, size_t bytes, int collnet, int nvls, int pipe_ops, int *algorithm, int *protocol,
                  int *channels) {
  return swap(csv_v1->getCollInfo(collective, bytes, collnet, nvls, pipe_ops, algorithm, protocol, channels), protocol);
}

static int ask_v2(void *context, int collective, size_t bytes, int collnet, int nvls, int pipe_ops, int *algorithm,
                  int *protocol, int *channels) {
  return swap(csv_v2->getCollInfo(context, collective, bytes, collnet, nvls, pipe_ops, algorithm, protocol, channels),
              protocol);
}

static int end_v1(void) { return csv_v1->destroy(); }
static int end_v2(void *context) { return csv_v2->destroy(context); }

const tuttiTunerV1 ncclTunerPlugin_v1 = {"wrong", init_v1, ask_v1, end_v1};
const tuttiTunerV2 ncclTunerPlugin_v2 = {"wrong", init_v2, ask_v2, end_v2};
