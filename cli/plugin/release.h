// This module describes the releases of NCCL, RCCL and Tutti that load tuners, and builds the cost table that each
// would show one.
#pragma once
#include <limits.h>
#include <string.h>

#include "tune/choice.h"

struct release {
  const char *name, *family;
  int first;           // as ncclGetVersion gives it
  int oldest, newest;  // the versions of the interface that it looks for
  int rows;
};

enum { RELEASES = 17 };
extern const struct release releases[RELEASES], *const tutti_release;

// From a name such as nccl-2.27.5. NULL if that release has no tuners.
const struct release *release_named(const char *name);

// Releases from before the cost table run whatever a plugin answers.
static inline bool release_checks_answers(const struct release *release) { return release->newest > 2; }

static inline bool release_is(const struct release *release, const char *family, int from, int below) {
  return strcmp(release->family, family) == 0 && release->first >= from && release->first < below;
}

static inline bool release_is_rccl(const struct release *release) { return release_is(release, "rccl", 0, INT_MAX); }

// A release overlooks cells that cost this much or more.
float release_cost_ceiling(const struct release *release);

// The most channels that one of its communicators can have.
int release_most_channels(const struct release *release);

enum feature { FEATURE_NVLS = 1, FEATURE_COLLNET = 2, FEATURE_RING_ONLY = 4 /* as under NCCL_ALGO=Ring */ };

// An imagined communicator.
struct cluster {
  const struct release *release;
  int ranks, nodes;
  struct chooser *chooser;  // owned; only for Tutti
  int *starts;              // owned
};

MUST_USE enum status cluster_create(const struct release *release, int ranks, int nodes, struct cluster *out);
void cluster_destroy(struct cluster *cluster);

struct tuner_cluster cluster_describe(const struct cluster *cluster, tuttiTunerLogger logger);

// Availability is the release's, but costs are estimates: Tutti's model with a processor for each rank, or for the
// others a latency and a bandwidth typical of GPUs. `bytes` is the size that a tuner is told.
void cluster_fill_table(const struct cluster *cluster, unsigned features, enum collective collective, size_t bytes,
                        float costs[CELLS]);

// The size of the pieces that a call would move in, before a plugin changes it.
enum { NOMINAL_CHUNK_BYTES = 128 << 10 };
