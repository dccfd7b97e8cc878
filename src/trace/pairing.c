#include "trace/pairing.h"

#include <stdlib.h>

enum { MOST_WAITING = 1 << 14 };

struct waiting_call {
  uint64_t ticket;
  bool is_over;
  struct trace_record record;
};

enum status pairing_create(struct pairing *out) {
  *out = (struct pairing){.calls = malloc((MOST_WAITING + STARTS_PER_SWEEP) * sizeof *out->calls)};
  return out->calls != NULL ? STATUS_OK : FAIL_NO_MEMORY("a trace");
}

void pairing_destroy(struct pairing *pairing) { free(pairing->calls); }

void pairing_start(struct pairing *pairing, uint64_t ticket, const struct trace_call *call, uint64_t number,
                   int64_t start_ns) {
  struct waiting_call *waiting = &pairing->calls[pairing->count++];
  waiting->ticket = ticket;
  waiting->is_over = false;
  waiting->record.call = *call;
  waiting->record.number = number;
  waiting->record.outcome = (struct trace_outcome){"unknown", "unknown", start_ns, start_ns, TRACE_UNFINISHED};
}

static int compare_ticket(const void *ticket, const void *call) {
  uint64_t wanted = *(const uint64_t *)ticket, found = ((const struct waiting_call *)call)->ticket;
  return (wanted > found) - (wanted < found);
}

void pairing_end(struct pairing *pairing, uint64_t ticket, const struct trace_outcome *outcome) {
  if (pairing->count == 0) return;
  struct waiting_call *call = &pairing->calls[pairing->count - 1];
  if (call->ticket != ticket) call = bsearch(&ticket, pairing->calls, pairing->count, sizeof *call, compare_ticket);
  if (call == NULL) return;
  call->is_over = true;
  call->record.outcome = *outcome;
}

static void keep_at_most(struct pairing *pairing, struct trace_file *file, size_t most) {
  size_t kept = 0;
  bool holds_collective = false;
  for (size_t i = 0; i < pairing->count; i++) {
    const struct waiting_call *call = &pairing->calls[i];
    bool is_transfer = call->record.call.is_transfer;
    if ((call->is_over && (is_transfer || !holds_collective)) || pairing->count - i > most) {
      trace_file_add(file, &call->record);
    } else {
      holds_collective |= !is_transfer;
      pairing->calls[kept++] = *call;
    }
  }
  pairing->count = kept;
}

void pairing_sweep(struct pairing *pairing, struct trace_file *file) {
  keep_at_most(pairing, file, SIZE_MAX);
  if (pairing->count > MOST_WAITING) keep_at_most(pairing, file, MOST_WAITING);
}

void pairing_save(struct pairing *pairing, struct trace_file *file, bool is_last) {
  if (is_last) keep_at_most(pairing, file, 0);
  for (size_t i = 0; i < pairing->count && trace_file_add_provisional(file, &pairing->calls[i].record);) i++;
  trace_file_save(file, is_last);
}
