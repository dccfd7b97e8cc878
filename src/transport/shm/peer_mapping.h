// A read-only mapping of another rank's heap. Nothing that a receiver does can write to a sender's buffers.
#pragma once
#include "base/status.h"
#include "transport/shm/heap.h"

// Zeroed maps nothing.
struct peer_mapping {
  uint64_t inode;
  char *start;
  size_t bytes;
};

// Whether this process may open the descriptors of the other, judged by one that both have for the same file.
bool peer_mapping_is_possible(int pid, int their_fd, int own_fd);

// Makes the view reach the zero-copy send, which invalidates earlier pointers into it.
MUST_USE enum status peer_mapping_extend(struct peer_mapping *peer_mapping, int pid,
                                         const struct zcopy_source *zcopy_source, size_t bytes);

// NULL unless the view reaches it.
static inline const char *peer_mapping_find(const struct peer_mapping *peer_mapping,
                                            const struct zcopy_source *zcopy_source, size_t bytes) {
  bool is_within = zcopy_source->inode == peer_mapping->inode && zcopy_source->offset <= peer_mapping->bytes &&
                   bytes <= peer_mapping->bytes - zcopy_source->offset;
  return is_within ? peer_mapping->start + zcopy_source->offset : NULL;
}

void peer_mapping_close(struct peer_mapping *peer_mapping);
