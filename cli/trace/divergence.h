// Finds the first collective on which one communicator's ranks do not agree, or which they do not all finish.
#pragma once
#include "cli/trace/meeting.h"

// A graver incident replaces an earlier one, since ranks that are killed together leave traces of different lengths.
enum gravity { GRAVITY_NONE, GRAVITY_TRACE_ENDS, GRAVITY_UNFINISHED, GRAVITY_DISAGREEMENT };

struct divergence {
  enum gravity gravity;
  struct incident incident;
};

// Every file that is not in the meeting has ended or has gone on to a later collective.
void divergence_examine(struct divergence *divergence, const struct roster *roster, const struct meeting *meeting);

// Keeps the gravest incident, and of those the earliest. Takes over `details`, which has a line for each side.
void divergence_note(struct divergence *divergence, enum gravity gravity, int64_t at_ns, char *details,
                     const char *headline, ...) PRINTF_LIKE(5);

// Hands the incident, if any, to the findings.
void divergence_end(struct divergence *divergence, struct findings *findings);

void divergence_describe_call(FILE *stream, const struct traced_call *call);
