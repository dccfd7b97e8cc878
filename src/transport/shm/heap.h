// The memory behind ncclMemAlloc, which the host's other ranks can read where it lies. A heap is one sparse file
// without a name, and lasts while anything is allocated in it.
//
// Across fork it behaves as malloc's memory does. Just before one, the heap is frozen: its blocks become private
// mappings of a file that never changes again, so that parent and child each copy what they write. Later blocks get a
// new heap. Threads: any.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Says where a frame's payload lies.
struct zcopy_source {
  uint64_t inode;  // of the heap
  uint64_t offset;
  uint32_t serial;  // counts the sender's heaps from 1; 0 for memory outside the current one
  int32_t fd;       // in the sender's process
};

struct heap_block;

// Zero-filled and aligned to a page. NULL if there is no room, or the process's limits allow no heap.
struct heap_block *heap_allocate(size_t bytes, void **start);
void heap_free(struct heap_block *block);

struct zcopy_source heap_locate(const void *start);

// If so, all that this thread has written to the source is in the file.
bool heap_is_current(const struct zcopy_source *source);
