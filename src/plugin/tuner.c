#include "plugin/tuner.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum status tuner_find(void *library, int oldest, int newest, struct tuner *out) {
  for (int version = newest; version >= oldest; version--) {
    char symbol[32];
    snprintf(symbol, sizeof symbol, "ncclTunerPlugin_v%d", version);
    *out = (struct tuner){.version = version, .any = dlsym(library, symbol)};
    if (out->any == NULL) continue;
    // Every version starts with a name and three functions.
    out->name = out->v1->name != NULL ? out->v1->name : "unnamed";
    if (out->v1->init != NULL && out->v1->getCollInfo != NULL) return STATUS_OK;
    *out = (struct tuner){0};
    return FAIL(STATUS_USAGE, "its %s lacks init or getCollInfo", symbol);
  }
  *out = (struct tuner){0};
  if (oldest == newest) return FAIL(STATUS_ARGUMENT, "it does not export ncclTunerPlugin_v%d", oldest);
  return FAIL(STATUS_ARGUMENT, "it exports none of ncclTunerPlugin_v%d to ncclTunerPlugin_v%d", oldest, newest);
}

// The newest GPU generation repeats the one before it.
static void widen_bandwidths(double to[5][3], const double from[4][3]) {
  memcpy(to, from, 4 * sizeof *from);
  memcpy(to[4], from[3], sizeof *from);
}

static void widen_constants(tuttiTunerConstantsV7 *to, const tuttiTunerConstants *from) {
  memcpy(to->baseLatencies, from->baseLatencies, sizeof to->baseLatencies);
  memcpy(to->hwLatencies, from->hwLatencies, sizeof to->hwLatencies);
  widen_bandwidths(to->llMaxBws, from->llMaxBws);
  widen_bandwidths(to->perChMaxRingLL128Bws, from->perChMaxRingLL128Bws);
  widen_bandwidths(to->perChMaxTreeLL128Bws, from->perChMaxTreeLL128Bws);
  widen_bandwidths(to->perChMaxTreeBws, from->perChMaxTreeBws);
  widen_bandwidths(to->perChMaxNVLSTreeBws, from->perChMaxNVLSTreeBws);
}

int tuner_start(struct tuner *tuner, const struct tuner_cluster *cluster) {
  size_t ranks = (size_t)cluster->ranks, nodes = (size_t)cluster->nodes;
  if (tuner->version == 1) return tuner->v1->init(ranks, nodes, cluster->logger);
  if (tuner->version < 5) return tuner->v2->init(ranks, nodes, cluster->logger, &tuner->context);
  // RCCL's plugins expect a longer struct under the same name.
  struct {
    union {
      tuttiTunerConstants v5;
      tuttiTunerConstantsV7 v7;
    };
    double bandwidth_ratios[2][TABLE_ROWS][PROTOCOLS];
  } constants = {.v7 = {.llMaxBws = {{0}}}};
  tuttiTunerDomains domains = {cluster->nodes, cluster->fewest_per_node, cluster->most_per_node};
  if (tuner->version < 7) {
    constants.v5 = cluster->constants;
    return tuner->v5->init(&tuner->context, cluster->id, ranks, nodes, cluster->logger, &domains, &constants.v5);
  }
  widen_constants(&constants.v7, &cluster->constants);
  return tuner->v7->init(&tuner->context, cluster->id, ranks, nodes, cluster->logger, &domains, &constants.v7);
}

static int offers(const struct tuner_call *call, enum algorithm row) {
  return call->costs[row * PROTOCOLS + PROTOCOL_SIMPLE] >= 0;
}

int tuner_ask(const struct tuner *tuner, struct tuner_call *call) {
  int collective = (int)call->collective;
  float **table = (float **)(void *)call->costs;
  call->algorithm = call->protocol = NO_ANSWER;
  call->channels = 0;
  if (tuner->version >= 4) {
    tuttiTunerAskV4 *ask = tuner->version == 4 ? tuner->v4->getCollInfo : tuner->v5->getCollInfo;
    return ask(tuner->context, collective, call->bytes, call->grouped, table, call->rows, PROTOCOLS,
               call->is_registered, &call->channels);
  }
  if (tuner->version == 3) {
    return tuner->v3->getCollInfo(tuner->context, collective, call->bytes, call->grouped, table, call->rows, PROTOCOLS,
                                  &call->channels);
  }
  int collnet = offers(call, ALGORITHM_COLLNET_CHAIN),
      nvls = offers(call, ALGORITHM_DIRECT) || offers(call, ALGORITHM_HIER);
  if (tuner->version == 2) {
    return tuner->v2->getCollInfo(tuner->context, collective, call->bytes, collnet, nvls, call->grouped,
                                  &call->algorithm, &call->protocol, &call->channels);
  }
  return tuner->v1->getCollInfo(collective, call->bytes, collnet, nvls, call->grouped, &call->algorithm,
                                &call->protocol, &call->channels);
}

int tuner_ask_chunk(const struct tuner *tuner, const struct tuner_call *decided, size_t *chunk_bytes) {
  if (tuner->version < 6 || tuner->v6->getChunkSize == NULL) return 0;
  return tuner->v6->getChunkSize(tuner->context, (int)decided->collective, decided->bytes, decided->algorithm,
                                 decided->protocol, decided->channels, chunk_bytes);
}

int tuner_stop(const struct tuner *tuner) {
  if (tuner->version == 0) return 0;
  if (tuner->version == 1) return tuner->v1->destroy != NULL ? tuner->v1->destroy() : 0;
  int (*stop)(void *) = tuner->version < 5 ? tuner->v2->destroy : tuner->v5->finalize;
  return stop != NULL ? stop(tuner->context) : 0;
}
