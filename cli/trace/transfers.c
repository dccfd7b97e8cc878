#include "cli/trace/transfers.h"

#include <inttypes.h>
#include <search.h>

#include <stdlib.h>
#include <string.h>
#include "cli/memory.h"

enum { MOST_HALVES = 1 << 17 };

struct half {
  int sender, receiver;
  const struct rank_file *file;
  struct traced_call call;
};

static int compare_halves(const void *left, const void *right) {
  const struct half *a = left, *b = right;
  if (a->call.number != b->call.number) return a->call.number < b->call.number ? -1 : 1;
  return a->sender != b->sender ? a->sender - b->sender : a->receiver - b->receiver;
}

static int compare_rank(const void *rank, const void *file) {
  return *(const int *)rank - ((const struct rank_file *)file)->heading.rank;
}

static const struct rank_file *peer_of(const struct comm_traces *comm, const struct traced_call *call) {
  return bsearch(&call->root, comm->files, comm->count, sizeof *comm->files, compare_rank);
}

// Without another half, `absence` says why.
static void note(struct transfers *transfers, enum severity severity, const struct half *half, const struct half *other,
                 const char *absence) {
  char *details;
  size_t bytes;
  FILE *stream = or_exit(open_memstream(&details, &bytes));
  fprintf(stream, "rank %d: ", half->file->heading.rank);
  divergence_describe_call(stream, &half->call);
  fprintf(stream, "rank %d: %s", half->call.root, absence);
  if (other != NULL) divergence_describe_call(stream, &other->call);
  fclose(stream);
  divergence_note(&transfers->divergence, severity, half->call.start_ns + half->file->offset_ns, or_exit(details),
                  "In %s, %s transfer %" PRIu64 " from rank %d to rank %d", transfers->comm->title,
                  severity == SEVERITY_DISAGREEMENT ? "the ranks diverge at" : "not all ranks finish",
                  half->call.number, half->sender, half->receiver);
}

void transfers_add(struct transfers *transfers, const struct rank_file *file) {
  const struct traced_call *call = &file->call;
  int own = file->heading.rank;
  if (transfers->has_given_up || call->root == own) return;
  bool sends = strcmp(call->collective, "Send") == 0;
  struct half half = {sends ? own : call->root, sends ? call->root : own, file, *call};
  if (peer_of(transfers->comm, call) == NULL) {
    if (call->status != TRACE_DONE) note(transfers, SEVERITY_UNFINISHED, &half, NULL, "there is no trace\n");
    return;
  }
  struct half **found = tfind(&half, &transfers->halves, compare_halves);
  if (found == NULL) {
    or_exit(tsearch(copy_or_exit(&half, sizeof half), &transfers->halves, compare_halves));
    transfers->has_given_up = ++transfers->count == MOST_HALVES;
    return;
  }
  struct half *first = *found;
  // After the first part of a name come the type and the algorithm.
  bool has_names = !first->call.is_untimed && !call->is_untimed;
  if (first->call.bytes != call->bytes || (has_names && strcmp(first->call.name + strcspn(first->call.name, "_"),
                                                               call->name + strcspn(call->name, "_")) != 0)) {
    note(transfers, SEVERITY_DISAGREEMENT, first, &half, "");
  } else if (first->call.status != TRACE_DONE || call->status != TRACE_DONE) {
    note(transfers, SEVERITY_UNFINISHED, first, &half, "");
  } else {
    timing_add_halves(transfers->timing, (const struct rank_file *[]){first->file, file},
                      (const struct traced_call *[]){&first->call, call});
  }
  tdelete(&half, &transfers->halves, compare_halves);
  transfers->count--;
  free(first);
}

void transfers_end(struct transfers *transfers, struct diagnosis *diagnosis) {
  if (transfers->has_given_up) {
    warnings_add(&diagnosis->warnings, "in %s, too many transfers lack their other half to match the rest",
                 transfers->comm->title);
  }
  while (transfers->halves != NULL) {
    struct half *half = *(struct half **)transfers->halves;
    bool is_certain = !transfers->has_given_up && rank_file_is_complete(peer_of(transfers->comm, &half->call));
    if (is_certain) note(transfers, SEVERITY_DISAGREEMENT, half, NULL, "never made its half\n");
    if (!is_certain && half->call.status != TRACE_DONE)
      note(transfers, SEVERITY_UNFINISHED, half, NULL, "its half is not in its trace, which is incomplete\n");
    tdelete(half, &transfers->halves, compare_halves);
    free(half);
  }
  divergence_end(&transfers->divergence, diagnosis);
}
