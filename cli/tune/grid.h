// This module arranges the measurements of one collective on one cluster as a grid: each setting's gain over the
// default at each size. The caller owns the grids.
#pragma once
#include "cli/tune/noise.h"

enum { MAX_GRID_SIZES = 1024, MAX_GRID_SETTINGS = 1024 };

// Below this, time does not depend on size, so what holds for the smallest size measured holds down to 0.
enum { LATENCY_BOUND_BYTES = 256 };

// Only like is compared with like: the same context, type, operator and placement. Of several types, the worst counts.
struct grid {
  int collective, ranks, nodes, pipe_ops, reg_buff;  // the last two may be UNKNOWN
  size_t size_count, setting_count;
  size_t *sizes;                   // owned; ascending
  double *default_us;              // owned; for each size
  struct setting *settings;        // owned; without the default
  struct comparison *comparisons;  // owned; setting by setting
  double correlation;              // of the noise at two sizes of one run
  bool has_repeats, has_several_types;
};

struct grids {
  struct grid *items;  // owned
  size_t count;
};

// Says on standard error what it cannot use, and why. Gives no grid without a default and a setting to compare.
struct grids grids_create(const struct measurements *measurements);
void grids_destroy(struct grids *grids);

static inline struct comparison *grid_comparison(const struct grid *grid, size_t setting, size_t size) {
  return &grid->comparisons[setting * grid->size_count + size];
}

struct grid_title {
  char text[128];
};

// "allreduce, 16 ranks on 2 nodes"
struct grid_title grid_title(const struct grid *grid);
