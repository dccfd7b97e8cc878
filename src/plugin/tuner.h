// This module puts one interface over the seven versions of NCCL's tuner plugins. The caller owns a `struct tuner`, and
// the plugin owns its name and context.
// Threads: one at a time for each tuner. Version 1 has no context, so all its tuners share the plugin's state.
#pragma once
#include <stdint.h>

#include "base/status.h"
#include "base/types.h"
#include "tutti/tuner_abi.h"

enum { NEWEST_TUNER = 7, NO_ANSWER = -1 };

struct tuner {
  int version;  // 0 if there is none
  const char *name;
  union {
    const void *any;
    const tuttiTunerV1 *v1;
    const tuttiTunerV2 *v2;
    const tuttiTunerV3 *v3;
    const tuttiTunerV4 *v4;
    const tuttiTunerV5 *v5;
    const tuttiTunerV6 *v6;
    const tuttiTunerV7 *v7;  // as version 6, but for init
  };
  void *context;
};

struct tuner_cluster {
  uint64_t id;
  int ranks, nodes, fewest_per_node, most_per_node;
  tuttiTunerLogger logger;
  tuttiTunerConstants constants;
};

struct tuner_call {
  enum collective collective;
  size_t bytes;
  int grouped, is_registered;
  float *costs;  // rows by PROTOCOLS; from v3 the plugin edits it
  int rows;
  int algorithm, protocol;  // the answer of v1 and v2, or NO_ANSWER
  int channels;             // the answer, or 0
};

// Takes the newest of the versions from `oldest` to `newest` that the library exports.
MUST_USE enum status tuner_find(void *library, int oldest, int newest, struct tuner *out);

// These return the plugin's own result code. Only a tuner that has started is stopped.
int tuner_start(struct tuner *tuner, const struct tuner_cluster *cluster);
int tuner_ask(const struct tuner *tuner, struct tuner_call *call);
int tuner_ask_chunk(const struct tuner *tuner, const struct tuner_call *decided, size_t *chunk_bytes);
int tuner_stop(const struct tuner *tuner);
