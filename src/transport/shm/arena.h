// Memory shared by the ranks of one host. It has no name in any file system, so the kernel reclaims it when the last
// rank exits, however that happens. It is sparse: a region costs nothing until it is mapped and touched.
// Threads: safe from any. Ranks in one process share one object and its mappings.
#pragma once
#include <stddef.h>

#include "base/status.h"

struct arena;

MUST_USE enum status arena_create(size_t bytes, struct arena **out);

// Takes over `fd`, which a peer got from arena_descriptor, even on failure.
MUST_USE enum status arena_adopt(int fd, size_t bytes, struct arena **out);

int arena_descriptor(const struct arena *arena);

// Zero-filled at first, and valid until the arena is released. `offset` is a multiple of ARENA_PAGE_BYTES.
enum { ARENA_PAGE_BYTES = 65536 };  // the largest page size in use
MUST_USE enum status arena_map(struct arena *arena, size_t offset, size_t bytes, char **out);

// Accepts NULL.
void arena_release(struct arena *arena);
