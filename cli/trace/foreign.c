#include "cli/trace/foreign.h"

#include <stdlib.h>

#include "base/hash.h"

static size_t length_of(const struct rank_file *file) { return (size_t)(file->recorded.end - file->recorded.next); }

static int64_t start_of(const struct rank_file *file, size_t call) {
  return file->recorded.next[call].start_ns + file->offset_ns;
}

static int64_t end_of(const struct rank_file *file, size_t call) {
  return start_of(file, call) + file->recorded.next[call].duration_ns;
}

static bool lacks_comm(const struct rank_file *file) { return file->heading.is_foreign && file->heading.comm == 0; }

// A few calls may miss each other: a root can finish before another rank starts.
static bool run_together(const struct rank_file *a, const struct rank_file *b) {
  size_t length = length_of(a), overlaps = 0;
  if (length_of(b) != length) return false;
  for (size_t i = 0; i < length; i++) {
    if (a->recorded.next[i].kind->kernel.collective != b->recorded.next[i].kind->kernel.collective) return false;
    overlaps += start_of(a, i) <= end_of(b, i) && start_of(b, i) <= end_of(a, i);
  }
  return overlaps * 10 >= length * 9;
}

size_t foreign_assign_comms(struct rank_file *files, size_t count) {
  const struct rank_file *first = NULL;
  bool is_shared = true;
  size_t sharing = 0, alone = 0;
  for (const struct rank_file *file = files; file < files + count; file++) {
    if (!lacks_comm(file) || stored_call_is_transfer(file->recorded.next)) continue;
    if (first == NULL) first = file;
    is_shared &= run_together(first, file);
    sharing++;
  }
  for (size_t i = 0; i < count; i++) {
    if (!lacks_comm(&files[i])) continue;
    bool shares = is_shared && sharing > 1 && !stored_call_is_transfer(files[i].recorded.next);
    files[i].heading.comm = hash_mix(shares, shares ? 0 : i);
    files[i].heading.comm_name = "the job's collectives";
    if (shares) files[i].heading.ranks = 0;
    alone += !shares;
  }
  return alone;
}

static size_t next_collective(const struct rank_file *file, size_t call) {
  while (call < length_of(file) && stored_call_is_transfer(&file->recorded.next[call])) call++;
  return call;
}

// The ranks of a call end nearly together, and hosts agree on the time of day to well within a step of a job.
void foreign_align(struct rank_file *files, size_t count) {
  int64_t latest_ns = INT64_MIN;
  bool differ = false;
  for (const struct rank_file *file = files; file < files + count; file++) {
    if (!file->heading.is_foreign || file->recorded.next->kind->is_numbered) return;
    size_t first = next_collective(file, 0);
    if (first == length_of(file)) return;
    if (end_of(file, first) > latest_ns) latest_ns = end_of(file, first);
    differ |= file->recorded.end[-1].number != files->recorded.end[-1].number;
  }
  for (const struct rank_file *file = files; differ && file < files + count; file++) {
    size_t nearest = next_collective(file, 0);
    for (size_t next; (next = next_collective(file, nearest + 1)) < length_of(file) &&
                      llabs(end_of(file, next) - latest_ns) < llabs(end_of(file, nearest) - latest_ns);)
      nearest = next;
    // The calls before it get the number 0, which matches none.
    uint64_t skipped = file->recorded.next[nearest].number - 1;
    for (struct stored_call *call = file->recorded.next; call < file->recorded.end; call++)
      call->number = call->number > skipped ? call->number - skipped : 0;
  }
}
