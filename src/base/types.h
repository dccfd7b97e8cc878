// This module lists the collectives, data types, operators, algorithms and protocols, with the names that they have in
// logs, files and options. Where NCCL numbers them, the numbers are NCCL's. Its tables are constant.
// Threads: any.
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum collective {
  COLLECTIVE_BROADCAST,
  COLLECTIVE_REDUCE,
  COLLECTIVE_ALL_GATHER,
  COLLECTIVE_REDUCE_SCATTER,
  COLLECTIVE_ALL_REDUCE,
  TUNED_COLLECTIVES,  // the five above have a choice of algorithm
  COLLECTIVE_SEND = 6,
  COLLECTIVE_RECV,
  COLLECTIVE_ALL_TO_ALL,
  COLLECTIVE_SCATTER,
  COLLECTIVE_GATHER,
  COLLECTIVES,
};

// Which ranks use a buffer, and how many times the call's count it holds.
enum extent { EXTENT_NONE, EXTENT_ONE, EXTENT_ONE_AT_ROOT, EXTENT_ALL, EXTENT_ALL_AT_ROOT };

struct collective_traits {
  const char *name;
  enum extent input, output;
  bool reduces, rooted;
};
extern const struct collective_traits collective_traits[COLLECTIVES];

static inline bool collective_is_p2p(enum collective collective) {
  return collective == COLLECTIVE_SEND || collective == COLLECTIVE_RECV;
}
static inline bool extent_is_all(enum extent extent) { return extent >= EXTENT_ALL; }
static inline bool extent_is_used(enum extent extent, bool is_root) {
  return extent == EXTENT_ONE || extent == EXTENT_ALL || (is_root && extent != EXTENT_NONE);
}

// True if a buffer of the collective has a part for each rank.
static inline bool collective_has_parts(enum collective collective) {
  return extent_is_all(collective_traits[collective].input) || extent_is_all(collective_traits[collective].output);
}

enum datatype {
  TYPE_I8,
  TYPE_U8,
  TYPE_I32,
  TYPE_U32,
  TYPE_I64,
  TYPE_U64,
  TYPE_F16,
  TYPE_F32,
  TYPE_F64,
  TYPE_BF16,
  TYPE_E4M3,
  TYPE_E5M2,
  DATATYPES,
};

struct datatype_traits {
  const char *name;
  size_t bytes;
  const char *nccl_name;  // as in profiler events
};
extern const struct datatype_traits datatype_traits[DATATYPES];

static inline bool datatype_is_float(enum datatype type) { return type >= TYPE_F16; }

enum redop { REDOP_SUM, REDOP_PROD, REDOP_MAX, REDOP_MIN, REDOP_AVG, REDOP_PRE_MUL_SUM, REDOPS };
extern const char *const redop_names[REDOPS];

// The rows of NCCL's cost table, then the names of work that involves no choice.
enum algorithm {
  ALGORITHM_TREE,
  ALGORITHM_RING,
  ALGORITHM_COLLNET_DIRECT,
  ALGORITHM_COLLNET_CHAIN,
  ALGORITHM_DIRECT,
  ALGORITHM_HIER,
  ALGORITHM_HALVING,
  TABLE_ROWS,
  ALGORITHM_P2P = TABLE_ROWS,
  ALGORITHM_COPY,
  ALGORITHMS,
};
extern const char *const algorithm_names[ALGORITHMS];
extern const char *const row_names[TABLE_ROWS];

enum protocol { PROTOCOL_LL, PROTOCOL_LL128, PROTOCOL_SIMPLE, PROTOCOLS };
extern const char *const protocol_names[PROTOCOLS];

// How frames travel: between two ranks, or from one rank to all on its host.
enum medium { MEDIUM_PAIR, MEDIUM_BCAST, MEDIA };

enum {
  MAX_RANKS = 1 << 20,
  MAX_CHANNELS = 4,
  LANES_PER_CHANNEL = 2,  // a lane is a set of links of its own
  P2P_LANE = MAX_CHANNELS * LANES_PER_CHANNEL,
  LANES,
};

// Compares names as people write them: any case, with or without underscores and hyphens. `name` ends at a space.
bool name_matches(const char *text, size_t length, const char *name);
