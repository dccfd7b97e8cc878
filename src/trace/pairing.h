// Pairs calls' starts with their ends, and holds them until they can go into the file for good. Collectives go in the
// order of their starts, so that a reader can walk many ranks' files side by side. Transfers go once they are over.
#pragma once
#include <stddef.h>

#include "trace/file.h"

enum { STARTS_PER_SWEEP = 512 };

struct pairing {
  struct waiting_call *calls;  // owned; by ticket
  size_t count;
};

MUST_USE enum status pairing_create(struct pairing *out);
void pairing_destroy(struct pairing *pairing);

// Tickets ascend. At most STARTS_PER_SWEEP may start between sweeps.
void pairing_start(struct pairing *pairing, uint64_t ticket, const struct trace_call *call, uint64_t number,
                   int64_t start_ns);
void pairing_end(struct pairing *pairing, uint64_t ticket, const struct trace_outcome *outcome);

// Moves what is ready to the file. Beyond a limit, the oldest calls go too, as they are.
void pairing_sweep(struct pairing *pairing, struct trace_file *file);

// Brings the file up to date, with the calls that still wait at its end.
void pairing_save(struct pairing *pairing, struct trace_file *file, bool is_last);
