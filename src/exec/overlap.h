// Buffers that overlap between the calls of one group. Calls of one queue run in order, and any number may read one
// buffer. Other calls run side by side, so NCCL leaves the result undefined if one writes what another uses.
//
// Some such cases have an evident meaning, that of making the calls in turn, and get it with a warning:
//   - A send, then a receive into its buffer. The send reads a snapshot.
//   - A receive, then a send of more than that buffer, or of a buffer that was sent before the receive too. The send,
//     and its communicator's later calls, wait for the receive.
// The rest are refused. A receive and then a send of one buffer may be meant to swap data, or to pass it on.
// Threads: whoever drives the communicators.
#pragma once
#include "exec/group_call.h"

// Memory that one call reads or writes.
struct access {
  uintptr_t start, end;
  struct group_call *group_call;
  int queue;
  bool is_write;
  size_t next_write, next_queue;  // in sorted order, the first later one that writes, or is of another queue
};
enum { ACCESSES_PER_CALL = 3 };

// Sets each item's `overlap`, unless *has_any comes out false. `scratch` has room for ACCESSES_PER_CALL for each item.
// The ops must be prepared.
MUST_USE enum status overlaps_resolve(struct group_call *group_calls, size_t count, struct access *scratch,
                                      bool *has_any);
