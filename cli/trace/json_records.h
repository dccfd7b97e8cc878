// This module reads JSON of any size as a series of records, with YAJL. A record is an object in the outermost list, an
// object in "traceEvents", or an outermost object. Of each it keeps only the fields below, so the rest of a trace costs
// no memory.
#pragma once
#include "base/status.h"
#include "cli/trace/reader.h"

enum { JSON_MOST_DEPTH = 64, JSON_MOST_TOKEN_BYTES = 8 << 20 };

// FIELD(name, path). A path passes through lists as if they were not there.
#define JSON_FIELDS(FIELD)                              \
  FIELD(NAME, "name")                                   \
  FIELD(PHASE, "ph")                                    \
  FIELD(CATEGORY, "cat")                                \
  FIELD(PID, "pid")                                     \
  FIELD(TID, "tid")                                     \
  FIELD(START, "ts")                                    \
  FIELD(DURATION, "dur")                                \
  FIELD(FORMAT, "args/format")                          \
  FIELD(SOURCE, "args/source")                          \
  FIELD(LIBRARY, "args/library")                        \
  FIELD(COMM, "args/comm")                              \
  FIELD(COMM_NAME, "args/comm_name")                    \
  FIELD(RANK, "args/rank")                              \
  FIELD(RANKS, "args/ranks")                            \
  FIELD(NODES, "args/nodes")                            \
  FIELD(HOST, "args/host")                              \
  FIELD(CLOCK, "args/clock")                            \
  FIELD(OPENED, "args/opened_ts")                       \
  FIELD(OPENED_UNIX, "args/opened_unix_us")             \
  FIELD(ALGORITHM, "args/algo")                         \
  FIELD(PROTOCOL, "args/proto")                         \
  FIELD(CHANNELS, "args/channels")                      \
  FIELD(BYTES, "args/bytes")                            \
  FIELD(ROOT, "args/root")                              \
  FIELD(PEER, "args/peer")                              \
  FIELD(TRANSPORT, "args/transport")                    \
  FIELD(CHOOSER, "args/chooser")                        \
  FIELD(NUMBER, "args/seq")                             \
  FIELD(STATUS, "args/status")                          \
  FIELD(DROPPED, "args/dropped")                        \
  FIELD(CLOSED, "args/closed")                          \
  FIELD(INCOMPLETE, "args/incomplete")                  \
  FIELD(TORCH_ID, "args/External id")                   \
  FIELD(TORCH_DEVICE, "args/device")                    \
  FIELD(TORCH_GRID, "args/grid")                        \
  FIELD(TORCH_BLOCK, "args/block")                      \
  FIELD(TORCH_COLLECTIVE, "args/Collective name")       \
  FIELD(TORCH_INPUT_COUNT, "args/In msg nelems")        \
  FIELD(TORCH_OUTPUT_COUNT, "args/Out msg nelems")      \
  FIELD(TORCH_TYPE, "args/dtype")                       \
  FIELD(TORCH_GROUP, "args/Process Group Name")         \
  FIELD(TORCH_GROUP_SIZE, "args/Group size")            \
  FIELD(TORCH_GROUP_RANKS, "args/Process Group Ranks")  \
  FIELD(TORCH_SCHEMA, "schemaVersion")                  \
  FIELD(TORCH_HOST, "host_name")                        \
  FIELD(TORCH_BASE_TIME, "baseTimeNanoseconds")         \
  FIELD(TORCH_GPU, "deviceProperties/name")             \
  FIELD(TORCH_WARP, "deviceProperties/warpSize")        \
  FIELD(TORCH_RANK, "distributedInfo/rank")             \
  FIELD(TORCH_RELEASE, "distributedInfo/nccl_version")  \
  FIELD(INSPECTOR_COMM, "header/id")                    \
  FIELD(INSPECTOR_COMM_NAME, "header/comm_name")        \
  FIELD(INSPECTOR_RANK, "header/rank")                  \
  FIELD(INSPECTOR_RANKS, "header/n_ranks")              \
  FIELD(INSPECTOR_NODES, "header/nnodes")               \
  FIELD(INSPECTOR_HOST, "metadata/hostname")            \
  FIELD(INSPECTOR_PID, "metadata/pid")                  \
  FIELD(INSPECTOR_DUMPED, "metadata/dump_timestamp_us") \
  FIELD(COLL_NAME, "coll_perf/coll")                    \
  FIELD(COLL_NUMBER, "coll_perf/coll_sn")               \
  FIELD(COLL_BYTES, "coll_perf/coll_msg_size_bytes")    \
  FIELD(COLL_DURATION, "coll_perf/coll_exec_time_us")   \
  FIELD(COLL_TIMING, "coll_perf/coll_timing_source")    \
  FIELD(P2P_NAME, "p2p_perf/p2p")                       \
  FIELD(P2P_NUMBER, "p2p_perf/p2p_sn")                  \
  FIELD(P2P_BYTES, "p2p_perf/p2p_msg_size_bytes")       \
  FIELD(P2P_DURATION, "p2p_perf/p2p_exec_time_us")      \
  FIELD(P2P_TIMING, "p2p_perf/p2p_timing_source")

#define JSON_FIELD_ID(name, path) FIELD_##name,
enum json_field { JSON_FIELDS(JSON_FIELD_ID) JSON_FIELD_COUNT };

enum { JSON_RECORD_BYTES = 6 << 10, JSON_VALUE_BYTES = 300 };

// Values are kept as text, cut to JSON_VALUE_BYTES each. Those of a list are joined by newlines.
struct json_record {
  bool is_outermost;
  uint16_t starts[JSON_FIELD_COUNT];  // in `text`; 0 for a field that is absent or null
  size_t used;
  char text[JSON_RECORD_BYTES];
};

static inline bool json_has(const struct json_record *record, enum json_field field) {
  return record->starts[field] != 0;
}

// Empty if the field is absent.
static inline const char *json_text(const struct json_record *record, enum json_field field) {
  return record->text + record->starts[field];
}

// These take a list's first value, and give -1 unless it is a number from 0 to the bound. The second converts
// microseconds to nanoseconds.
int64_t json_whole(const struct json_record *record, enum json_field field, int64_t most);
int64_t json_time_ns(const struct json_record *record, enum json_field field, double most_us);

// The last part of the field's path.
const char *json_field_name(enum json_field field);

// A failure stops the reading. The record lives only during the call.
typedef enum status json_record_fn(const struct json_record *record, void *context);

// The parser borrows the reader. Destroying accepts NULL.
struct json_parser *json_parser_create(struct reader *reader, json_record_fn *take, void *context);
void json_parser_destroy(struct json_parser *parser);

// Reads a few kilobytes more, passes on their records, and sets *is_over at the end of the text. STATUS_IN_PROGRESS
// means that the text ends too soon. After a failure the reader is at the fault, and the parser is of no more use.
MUST_USE enum status json_parser_continue(struct json_parser *parser, bool *is_over);

// Passes on the fields that were read of an outermost object that a failure has left open.
void json_parser_salvage(struct json_parser *parser);
