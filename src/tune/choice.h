// Decides how a call runs. The model fills NCCL's cost table, settings strike cells out, a tuner plugin may edit the
// rest, and the cheapest cell wins.
// Threads: one at a time for each chooser.
#pragma once
#include "plugin/tuner.h"
#include "tune/cells.h"
#include "tune/cost_model.h"

// The same on every rank.
struct tuning_config {
  struct cell_filter algorithms, protocols;
  int32_t fewest_channels, most_channels;
  int32_t is_deterministic;
};

// What one call asks for on top of that. Zeroed asks for nothing.
struct call_config {
  cell_set cells;
  uint8_t fewest_channels, most_channels;
  bool is_binding;  // fail rather than use other cells
};

struct choice {
  enum schedule schedule;
  enum protocol protocol;
  int channels;
  size_t chunk_bytes;
  float cost;
  const char *chooser;  // "model", "setting", "fallback", or the plugin's name
};

// Everything about a call that does not depend on the plugin, so that it can be kept.
struct options {
  float costs[CELLS];
  uint8_t schedules[CELLS];
  struct choice best;
};

struct chooser {
  struct cost_model cost_model;
  struct tuning_config tuning_config;
  struct tuner tuner;
  bool speaks;        // only one rank warns of what all of them see
  uint32_t reported;  // a bit for each kind of warning given
};

struct tuner_query {
  enum collective collective;
  size_t bytes;  // the call's count
  struct call_config call_config;
};

MUST_USE enum status chooser_list_options(struct chooser *chooser, const struct tuner_query *query,
                                          struct options *out);

static inline bool chooser_has_plugin_for(const struct chooser *chooser, enum collective collective) {
  return chooser->tuner.version != 0 && collective < TUNED_COLLECTIVES && chooser->cost_model.topology.shape.ranks > 1;
}

// Whatever the plugin does, the result can run.
struct choice chooser_ask_plugin(struct chooser *chooser, const struct tuner_query *query,
                                 const struct options *options, int grouped, bool is_registered);

// The lowest cost that is not negative, and the first of equals.
int cheapest_cell(const float *costs, int cells);
