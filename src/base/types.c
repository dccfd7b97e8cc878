#include "base/types.h"

const struct collective_traits collective_traits[COLLECTIVES] = {
    [COLLECTIVE_BROADCAST] = {"Broadcast", EXTENT_ONE_AT_ROOT, EXTENT_ONE, .rooted = true},
    [COLLECTIVE_REDUCE] = {"Reduce", EXTENT_ONE, EXTENT_ONE_AT_ROOT, .reduces = true, .rooted = true},
    [COLLECTIVE_ALL_GATHER] = {"AllGather", EXTENT_ONE, EXTENT_ALL, .reduces = false},
    [COLLECTIVE_REDUCE_SCATTER] = {"ReduceScatter", EXTENT_ALL, EXTENT_ONE, .reduces = true},
    [COLLECTIVE_ALL_REDUCE] = {"AllReduce", EXTENT_ONE, EXTENT_ONE, .reduces = true},
    [COLLECTIVE_SEND] = {"Send", EXTENT_ONE, EXTENT_NONE, .reduces = false},
    [COLLECTIVE_RECV] = {"Recv", EXTENT_NONE, EXTENT_ONE, .reduces = false},
    [COLLECTIVE_ALL_TO_ALL] = {"AlltoAll", EXTENT_ALL, EXTENT_ALL, .reduces = false},
    [COLLECTIVE_SCATTER] = {"Scatter", EXTENT_ALL_AT_ROOT, EXTENT_ONE, .rooted = true},
    [COLLECTIVE_GATHER] = {"Gather", EXTENT_ONE, EXTENT_ALL_AT_ROOT, .rooted = true},
};

const struct datatype_traits datatype_traits[DATATYPES] = {
    {"i8", 1, "ncclInt8"},       {"u8", 1, "ncclUint8"},          {"i32", 4, "ncclInt32"},
    {"u32", 4, "ncclUint32"},    {"i64", 8, "ncclInt64"},         {"u64", 8, "ncclUint64"},
    {"f16", 2, "ncclFloat16"},   {"f32", 4, "ncclFloat32"},       {"f64", 8, "ncclFloat64"},
    {"bf16", 2, "ncclBfloat16"}, {"f8e4m3", 1, "ncclFloat8e4m3"}, {"f8e5m2", 1, "ncclFloat8e5m2"},
};

const char *const redop_names[REDOPS] = {"Sum", "Prod", "Max", "Min", "Avg", "PreMulSum"};

const char *const algorithm_names[ALGORITHMS] = {
    "TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "DIRECT", "HIER", "HALVING", "P2P", "COPY"};

const char *const row_names[TABLE_ROWS] = {"TREE",      "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS",
                                           "NVLS_TREE", "PAT"};

const char *const protocol_names[PROTOCOLS] = {"LL", "LL128", "SIMPLE"};

static bool is_separator(char c) { return c == '_' || c == '-'; }

// Not tolower: the program's locale must not change what a name means.
static int lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

bool name_matches(const char *text, size_t length, const char *name) {
  const char *end = text + length;
  for (;; text++, name++) {
    while (text < end && is_separator(*text)) text++;
    while (is_separator(*name)) name++;
    if (*name == '\0' || *name == ' ') return text == end;
    if (text == end || lower(*text) != lower(*name)) return false;
  }
}
