// How profiler events spell data types.
#pragma once
#include "base/types.h"

static const char *const profiler_type_names[DATATYPES] = {
    "ncclInt8",    "ncclUint8",   "ncclInt32",   "ncclUint32",   "ncclInt64",      "ncclUint64",
    "ncclFloat16", "ncclFloat32", "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};

// Their Coll events count bytes, whatever the caller's type was.
static inline bool profiler_counts_bytes(enum collective collective) {
  return collective == COLLECTIVE_ALL_GATHER || collective == COLLECTIVE_BROADCAST;
}
