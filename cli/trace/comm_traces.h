// These types group the traces of one communicator's ranks, and their records of one collective. They borrow the files
// from `struct trace_inputs`.
#pragma once
#include "cli/trace/diagnosis.h"
#include "cli/trace/rank_file.h"

struct comm_traces {
  struct rank_file *files;  // by rank; some may be missing
  size_t count;
  int ranks;  // or 0
  char title[TITLE_BYTES];
  bool shares_clock;
};

// The ranks' records of one collective: the files whose current call has the same number.
struct matched_calls {
  struct rank_file **files;  // by rank
  size_t count;
};

static inline int64_t rank_file_now_ns(const struct rank_file *file) { return file->call.start_ns + file->offset_ns; }

// Only shared memory has a choice of protocols, and a rank may not have used it.
static inline bool call_names_protocol(const struct traced_call *call) {
  return call->protocol[0] == 'L' || call->protocol[0] == 'S';
}

// The name and the channels of an untimed call may lack what the library never reported.
static inline bool calls_agree(const struct traced_call *a, const struct traced_call *b) {
  if (a->is_untimed || b->is_untimed)
    return a->collective == b->collective && a->bytes == b->bytes && a->root == b->root;
  return a->name == b->name && a->bytes == b->bytes && a->root == b->root && a->channels == b->channels &&
         (a->protocol == b->protocol || !call_names_protocol(a) || !call_names_protocol(b));
}

static inline bool matched_calls_agree(const struct matched_calls *matched) {
  const struct traced_call *first = &matched->files[0]->call;
  for (size_t i = 1; i < matched->count; i++) {
    if (!calls_agree(first, &matched->files[i]->call)) return false;
    if (!call_names_protocol(first)) first = &matched->files[i]->call;
  }
  return true;
}
