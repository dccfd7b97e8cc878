// The memory behind ncclMemAlloc, which the host's other ranks can read where it lies. It is one sparse file without a
// name, and lasts while anything is allocated in it.
// Threads: any.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Says where a frame's payload lies, in place of the payload.
struct zcopy_source {
  uint64_t inode;  // of the heap; 0 for memory outside it
  uint64_t offset;
  int32_t fd;  // in the sender's process
};

// Zero-filled and aligned to a page. NULL if there is no room, or the process's limits allow no heap.
void *heap_allocate(size_t bytes);

// False unless heap_allocate returned it.
bool heap_free(void *start);

struct zcopy_source heap_locate(const void *start);
