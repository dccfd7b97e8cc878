// This module finds the first collective on which one communicator's ranks do not agree, or which they do not all
// finish. It owns that incident until divergence_end hands it to the diagnosis.
#pragma once
#include "cli/trace/comm_traces.h"

// A more severe incident replaces an earlier one, since ranks that are killed together leave traces of different
// lengths.
enum severity { SEVERITY_NONE, SEVERITY_TRACE_ENDS, SEVERITY_UNFINISHED, SEVERITY_DISAGREEMENT };

struct divergence {
  enum severity severity;
  struct incident incident;
};

// Every file that is not among `matched` has ended or has gone on to a later collective.
void divergence_examine(struct divergence *divergence, const struct comm_traces *comm,
                        const struct matched_calls *matched);

// Keeps the most severe incident, and of those the earliest. Takes over `details`, which has a line for each side.
void divergence_note(struct divergence *divergence, enum severity severity, int64_t at_ns, char *details,
                     const char *headline, ...) PRINTF_LIKE(5);

// Hands the incident, if any, to the diagnosis.
void divergence_end(struct divergence *divergence, struct diagnosis *diagnosis);

void divergence_describe_call(FILE *stream, const struct traced_call *call);
