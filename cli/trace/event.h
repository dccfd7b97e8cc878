// This module reads one event of a trace from its JSON, with Jansson. docs/tracing.md has the format.
#pragma once
#include <stddef.h>

#include "base/status.h"
#include "trace/record.h"

// Strings here are interned: see names.h.
struct trace_heading {
  uint64_t comm, clock;
  const char *comm_name, *host;
  int rank, ranks;
  bool is_plugin;
  int64_t opened_ns, opened_unix_ns;
};

struct traced_call {
  const char *name, *collective, *algorithm, *protocol, *transport, *chooser;
  uint64_t bytes, number;
  int root;  // or the peer; -1 if there is neither
  int channels, tid;
  bool is_transfer;
  enum trace_status status;
  int64_t start_ns, duration_ns;
};

struct trace_ending {
  uint64_t dropped;
  bool is_closed;
};

struct trace_event {
  enum { EVENT_OTHER, EVENT_HEADING, EVENT_CALL, EVENT_ENDING, EVENT_MERGED } kind;
  size_t bytes;  // of its text
  union {
    struct trace_heading heading;
    struct traced_call call;
    struct trace_ending ending;
  };
};

// Reads the object at the start of `text`, which has a NUL after its `bytes`. STATUS_IN_PROGRESS means that the text
// ends too soon.
MUST_USE enum status trace_event_read(const char *text, size_t bytes, struct trace_event *out);
