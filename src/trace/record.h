// These types hold what a trace knows of a rank and of its calls. docs/tracing.md describes the file that they become.
// A call's strings are borrowed: they must last as long as the trace, and never change. Times come from clock_now_ns.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { TRACE_FORMAT = 1, TRACE_UNSTATED = UINT8_MAX };

typedef void trace_warn_fn(const char *message);

struct trace_owner {
  const char *folder;
  uint64_t comm;
  const char *comm_name;  // or NULL
  int rank, ranks, nodes;
  bool is_plugin;  // sees the calls through NCCL's profiler interface
  uint64_t clock;  // ranks with the same one can compare their times exactly; 0 if none can
  trace_warn_fn *warn;
  const char *library;  // that hosts the plugin, with its version; or NULL
};

// What is known when a call starts.
struct trace_call {
  const char *collective, *algorithm, *chooser;
  uint64_t bytes;
  int32_t root;  // or the peer; -1 if there is neither
  uint8_t channels;
  uint8_t type, op;  // enum datatype and enum redop, or TRACE_UNSTATED
  bool is_transfer;
};

// An untimed call was made, but nothing says when it ran, or whether it ended.
enum trace_status { TRACE_UNFINISHED, TRACE_DONE, TRACE_FAILED, TRACE_UNTIMED };

// What a trace may lack, since the library that hosts the plugin does not report it. A set of gaps has a bit for each.
enum trace_gap { GAP_BROADCASTS, GAP_WINDOWS, GAP_MSCCL, GAP_UNLAUNCHED, GAP_OVERWRITTEN_TIMES, GAPS };

// What is known when it is over.
struct trace_outcome {
  const char *protocol, *transport;
  int64_t start_ns, end_ns;
  enum trace_status status;
};

struct trace_record {
  struct trace_call call;
  uint64_t number;
  struct trace_outcome outcome;
};
