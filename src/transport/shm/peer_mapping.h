// A read-only mapping of another rank's heap. Nothing that a receiver does can write to a sender's buffers.
// Threads: whoever uses the link that has it.
#pragma once
#include "transport/shm/heap.h"

// Zeroed maps nothing.
struct peer_mapping {
  uint32_t serial, refused_serial;
  char *start;
  size_t bytes;
};

// Tries to make the mapping reach that far into the heap of the process, which invalidates earlier pointers into it. A
// heap that cannot be reached is tried once, and the mapping then stays as it is.
void peer_mapping_extend(struct peer_mapping *mapping, int pid, const struct zcopy_source *source, size_t bytes);

// NULL unless the mapping reaches that far.
static inline const char *peer_mapping_find(const struct peer_mapping *mapping, const struct zcopy_source *source,
                                            size_t bytes) {
  bool is_within =
      source->serial == mapping->serial && source->offset <= mapping->bytes && bytes <= mapping->bytes - source->offset;
  return is_within ? mapping->start + source->offset : NULL;
}

void peer_mapping_close(struct peer_mapping *mapping);
