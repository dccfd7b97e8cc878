// These types describe a rank's trace and its calls, whichever tool wrote it. This module reads them from the events of
// Tutti's own traces, whose format docs/tracing.md has.
#pragma once
#include <stddef.h>

#include "cli/trace/json_records.h"
#include "trace/record.h"

// Small enough to add to each other as nanoseconds.
#define LATEST_US 4e15
#define LONGEST_US 1e15

// Strings here are interned: see names.h. Counts and the pid are 0 where they are not known.
struct trace_heading {
  uint64_t comm, clock;
  const char *comm_name, *host;
  const char *release, *variables;  // see variables.h
  int rank, ranks, nodes, pid;
  int device;       // tells apart the ranks of one process, if the tool can
  int global_rank;  // or -1
  int stride;       // between the global ranks of the communicator, which stands in for an unknown count of nodes
  bool is_plugin;
  bool is_foreign;  // another tool's, which may have recorded only a part of the run; `rank` then only sorts the traces
  int64_t opened_ns, opened_unix_ns;
};

struct traced_call {
  const char *name, *collective, *algorithm, *protocol, *transport, *chooser;
  uint64_t bytes, number;
  int root;  // or the peer; -1 if there is neither, or if it is not known
  int channels, tid;
  bool is_transfer;
  bool is_inferred;  // the protocol, from the size of the kernel's blocks
  bool is_untimed, lacks_size;
  enum trace_status status;
  int64_t start_ns, duration_ns;
};

enum { MOST_GAPS = 8 };

struct trace_ending {
  uint64_t dropped;
  bool is_closed;
  const char *gaps[MOST_GAPS];  // sentences on what the trace may lack, up to a NULL
};

enum event_kind { EVENT_OTHER, EVENT_HEADING, EVENT_CALL, EVENT_ENDING, EVENT_MERGED };
enum event_kind event_classify(const struct json_record *event);

MUST_USE enum status event_read_heading(const struct json_record *event, struct trace_heading *out);
MUST_USE enum status event_read_call(const struct json_record *event, struct traced_call *out);
MUST_USE enum status event_read_ending(const struct json_record *event, struct trace_ending *out);
