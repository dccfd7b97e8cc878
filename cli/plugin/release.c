#include "cli/plugin/release.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arithmetic.h"
#include "base/link_rate.h"

// RCCL's releases from 2.22 on are taken to load what the NCCL of the same number loads.
const struct release releases[RELEASES] = {
    {"NCCL 2.19", "nccl", 21900, 1, 1, 6},
    {"NCCL 2.20", "nccl", 22000, 1, 1, 6},
    {"NCCL 2.21", "nccl", 22100, 2, 2, 6},
    {"NCCL 2.22", "nccl", 22200, 2, 3, 6},
    {"NCCL 2.23", "nccl", 22300, 2, 3, 7},
    {"NCCL 2.24-2.27", "nccl", 22400, 2, 4, 7},
    {"NCCL 2.28", "nccl", 22800, 2, 5, 7},
    {"NCCL 2.29", "nccl", 22900, 2, 5, 7},
    {"NCCL 2.30", "nccl", 23000, 2, 6, 7},
    {"NCCL 2.31-2.32.3", "nccl", 23100, 2, 6, 7},
    {"NCCL 2.32.6 and later", "nccl", 23206, 2, 7, 7},
    {"RCCL 2.20 (ROCm 6.2)", "rccl", 22000, 1, 1, 6},
    {"RCCL 2.21 (ROCm 6.3)", "rccl", 22100, 2, 2, 6},
    {"RCCL 2.22 (ROCm 6.4)", "rccl", 22200, 2, 3, 6},
    {"RCCL 2.26-2.27 (ROCm 7)", "rccl", 22600, 2, 4, 7},
    {"RCCL 2.30", "rccl", 23000, 2, 6, 7},
    {"Tutti", "tutti", 0, 1, NEWEST_TUNER, TABLE_ROWS},
};
const struct release *const tutti_release = &releases[RELEASES - 1];

// Without a patch number, the last of that minor version. Returns 0 if the text is no version.
static long version_number(const char *text) {
  if (strncmp(text, "2.", 2) != 0) return 0;
  char *end;
  long minor = strtol(text + 2, &end, 10), patch = *end == '.' ? strtol(end + 1, NULL, 10) : 99;
  return minor < 0 || minor > 99 || patch < 0 || patch > 99 ? 0 : 20000 + 100 * minor + patch;
}

const struct release *release_named(const char *name) {
  if (strcasecmp(name, tutti_release->family) == 0) return tutti_release;
  const struct release *found = NULL;
  for (const struct release *release = releases; release < tutti_release; release++) {
    size_t length = strlen(release->family);
    if (strncasecmp(name, release->family, length) != 0) continue;
    const char *version = name + length + strspn(name + length, "- ");
    if (version_number(version) >= release->first || *version == '\0') found = release;
  }
  return found;
}

float release_cost_ceiling(const struct release *release) {
  if (release == tutti_release) return INFINITY;
  return release->first < 22900 ? 3.6e9F : FLT_MAX;
}

int release_most_channels(const struct release *release) {
  if (release_is_rccl(release)) return 128;
  return release == tutti_release ? MAX_CHANNELS : release->first < 22200 ? 32 : 64;
}

enum status cluster_create(const struct release *release, int ranks, int nodes, struct cluster *out) {
  *out = (struct cluster){release, ranks, nodes, .chooser = NULL};
  if (release != tutti_release) return STATUS_OK;
  out->chooser = calloc(1, sizeof *out->chooser);
  out->starts = calloc((size_t)nodes + 1, sizeof *out->starts);
  if (out->chooser == NULL || out->starts == NULL) return FAIL_NO_MEMORY("a cluster");
  for (int node = 0; node <= nodes; node++) out->starts[node] = (int)((long long)node * ranks / nodes);
  struct topology topology = {
      {ranks, nodes, .starts = out->starts}, .oversubscription = 1, .link_mbits = DEFAULT_LINK_MBITS};
  cost_model_init(&out->chooser->cost_model, &topology);
  struct tuning_config *tuning_config = &out->chooser->tuning_config;
  *tuning_config = (struct tuning_config){.fewest_channels = 1, .most_channels = MAX_CHANNELS};
  TRY(cell_filter_parse(NULL, FILTER_ALGORITHMS, &tuning_config->algorithms));
  return cell_filter_parse(NULL, FILTER_PROTOCOLS, &tuning_config->protocols);
}

void cluster_destroy(struct cluster *cluster) {
  free(cluster->chooser);
  free(cluster->starts);
}

struct tuner_cluster cluster_describe(const struct cluster *cluster, tuttiTunerLogger logger) {
  int ranks = cluster->ranks, nodes = cluster->nodes;
  struct tuner_cluster described = {(uint64_t)ranks << 32 | (uint64_t)nodes,
                                    ranks,
                                    nodes,
                                    ranks / nodes,
                                    (ranks + nodes - 1) / nodes,
                                    .logger = logger};
  cost_model_describe(&described.constants);
  return described;
}

static bool gpus_offer(const struct cluster *cluster, unsigned features, enum collective collective, int cell) {
  bool is_all_reduce = collective == COLLECTIVE_ALL_REDUCE, is_simple = cell % PROTOCOLS == PROTOCOL_SIMPLE;
  bool has_nvls = is_simple && (features & FEATURE_NVLS) && !collective_traits[collective].rooted;
  // These ask whether NVLS can reduce the call's type, which for AllGather is always bytes.
  if (has_nvls && collective == COLLECTIVE_ALL_GATHER) has_nvls = !release_is(cluster->release, "nccl", 0, 22200);
  bool has_collnet = is_simple && (features & FEATURE_COLLNET) && is_all_reduce && cluster->nodes > 1;
  switch (cell / PROTOCOLS) {
    case ALGORITHM_TREE: return is_all_reduce;
    case ALGORITHM_RING: return true;
    case ALGORITHM_DIRECT: return has_nvls && (cluster->nodes == 1 || has_collnet);
    case ALGORITHM_HIER: return has_nvls && is_all_reduce && cluster->nodes > 1;
    case ALGORITHM_HALVING:
      return is_simple && collective_has_parts(collective) && cluster->release->rows > ALGORITHM_HALVING &&
             (cluster->ranks == cluster->nodes ||
              (has_nvls && cluster->nodes > 1 && release_is(cluster->release, "nccl", 23100, INT_MAX)));
    default: return has_collnet;
  }
}

// The shape of NCCL's model: a base latency, a latency per hop, and a share of the bus.
static float gpu_cost(const struct cluster *cluster, enum collective collective, int cell, size_t bytes) {
  static const float base_us[] = {6.6F, 14, 8.4F}, local_us[] = {0.6F, 1.9F, 3.4F}, network_us[] = {2.7F, 4, 14},
                     efficiency[] = {0.5F, 0.92F, 1};
  int protocol = cell % PROTOCOLS, ranks = cluster->ranks, nodes = cluster->nodes;
  bool is_ring = cell / PROTOCOLS == ALGORITHM_RING;
  float passes = collective == COLLECTIVE_ALL_REDUCE ? 2 : 1, bus_bytes_per_us = nodes > 1 ? 100e3F : 300e3F;
  int local_hops = is_ring ? ranks - nodes : ranks / nodes - 1, network_hops = is_ring ? nodes - 1 : floor_log2(nodes);
  float share = is_ring ? (float)ranks / (float)(ranks - 1) : 0.9F;
  return base_us[protocol] +
         passes * ((float)local_hops * local_us[protocol] + (float)network_hops * network_us[protocol] +
                   (float)bytes / (bus_bytes_per_us * efficiency[protocol] * share));
}

void cluster_fill_table(const struct cluster *cluster, unsigned features, enum collective collective, size_t bytes,
                        float costs[CELLS]) {
  struct options options;
  size_t parts = collective_has_parts(collective) ? (size_t)cluster->ranks : 1;
  struct tuner_query query = {collective, .bytes = divide_up(bytes, parts)};
  bool is_modelled = cluster->chooser != NULL && chooser_list_options(cluster->chooser, &query, &options) == STATUS_OK;
  for (int cell = 0; cell < CELLS; cell++) {
    costs[cell] = is_modelled                                       ? options.costs[cell]
                  : gpus_offer(cluster, features, collective, cell) ? gpu_cost(cluster, collective, cell, bytes)
                                                                    : -1;
    if ((features & FEATURE_RING_ONLY) && cell / PROTOCOLS != ALGORITHM_RING) costs[cell] = -1;
  }
}
