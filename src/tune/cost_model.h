// Predicts how long a schedule takes, from latencies and bandwidths. It knows only what all ranks agree on, so they all
// reach the same choice.
// Threads: any, once a model has been made.
#pragma once
#include "sched/schedule.h"
#include "transport/transport.h"
#include "tutti/tuner_abi.h"

struct topology {
  struct shape shape;
  int oversubscription;  // ranks per processor, rounded up
  int link_mbits;        // between a host and the others; 0 if only processors limit that
};

// What one tile asks of a rank, in nanoseconds, counted from its program.
struct tile_cost {
  float per_tile;
  float per_byte[PROTOCOLS];
};

struct workload {
  bool is_served;
  struct footprint footprint;
  struct tile_cost busiest, mean;
  struct critical_path path;
  float crossing[LEVELS];  // the most that enters or leaves one group, in shares of a tile
};

struct cost_model {
  struct topology topology;
  bool shares_memory;  // on any host
  float wire_ns;       // for a byte on a host's link; 0 if there is no such limit
  size_t frame_bytes[TRANSPORTS][MEDIA][PROTOCOLS];
  struct workload workloads[COLLECTIVES][SCHEDULES];
};

void cost_model_init(struct cost_model *out, const struct topology *topology);

// The block for a count of `bytes`, with which every message fits a frame. 0 if there are too many ranks for the
// protocol.
size_t cost_model_chunk_bytes(const struct cost_model *model, enum collective collective, enum schedule schedule,
                              enum protocol protocol, size_t bytes);

// In microseconds, for a count of `bytes`. Negative if the schedule cannot run.
float cost_model_estimate(const struct cost_model *model, enum collective collective, enum schedule schedule,
                          enum protocol protocol, size_t bytes);

// More than one only where that hides waiting.
int cost_model_channels(const struct cost_model *model, enum collective collective, enum schedule schedule,
                        size_t bytes);

// The model's constants in the form that tuner plugins are shown.
void cost_model_describe(tuttiTunerConstants *out);
