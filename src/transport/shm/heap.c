#include "transport/shm/heap.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/descriptor.h"
#include "base/lock.h"

enum { PAGE_BYTES = 65536, HUGE_PAGE_BYTES = 2 << 20 };  // the first is the largest in use

// All of this is under LOCK_MEMORY.

struct heap_block {
  struct heap *heap;
  size_t offset, bytes;
  bool is_shared;
  struct heap_block *previous, *next;
};

struct heap {
  struct zcopy_source source;
  unsigned forks;  // as of its making; a descriptor from before one is closed already
  char *mapping, *start;
  size_t bytes;
  struct heap_block ends;         // of the circular list of blocks, which ascends. It is an empty block at offset 0
  struct heap_block *before_gap;  // that was last freed
};

static struct heap *current, *just_frozen;
static _Atomic uint32_t current_serial;  // 0 if there is no current heap. It needs no lock
static unsigned forks;                   // in this process's line of descent

static void set_current(struct heap *heap) {
  current = heap;
  atomic_store_explicit(&current_serial, heap != NULL ? heap->source.serial : 0, memory_order_seq_cst);
}

// An exchange, so that it is not read before the writes that it vouches for.
bool heap_is_current(const struct zcopy_source *source) {
  return source->serial != 0 && source->serial == atomic_fetch_add_explicit(&current_serial, 0, memory_order_seq_cst);
}

static bool map_shared(const struct heap_block *block) {
  const struct heap *heap = block->heap;
  return mmap(heap->start + block->offset, block->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
              heap->source.fd, (off_t)block->offset) != MAP_FAILED;
}

// The bytes stay as they are, so other threads may go on using them. ThreadSanitizer would take libc's mmap for a
// write.
static bool make_private(const struct heap_block *block) {
  const struct heap *heap = block->heap;
  return syscall(SYS_mmap, heap->start + block->offset, block->bytes, (long)(PROT_READ | PROT_WRITE),
                 (long)(MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED), (long)heap->source.fd, block->offset) != -1;
}

static void freeze(void) {
  struct heap *heap = just_frozen = current;
  if (heap == NULL) return;
  set_current(NULL);
  for (struct heap_block *block = heap->ends.next; block != &heap->ends; block = block->next)
    block->is_shared = !make_private(block);
}

// A child's writes must never reach its parent.
static void protect_in_child(void) {
  forks++;
  if (just_frozen == NULL) return;
  for (struct heap_block *block = just_frozen->ends.next; block != &just_frozen->ends; block = block->next) {
    if (block->is_shared) mprotect(just_frozen->start + block->offset, block->bytes, PROT_NONE);
  }
}

static void close_heap(struct heap *heap) {
  if (heap == current) set_current(NULL);
  if (heap->mapping != MAP_FAILED) munmap(heap->mapping, heap->bytes + HUGE_PAGE_BYTES);
  if (heap->forks == forks) descriptor_close(&heap->source.fd);
  free(heap);
}

// A limit on addresses is better spent on what the program really uses, and one on files would raise SIGXFSZ.
static bool is_unlimited(unsigned resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

static bool open_heap(void) {
  static uint32_t heaps_made;
  struct heap *heap = is_unlimited(RLIMIT_AS) && is_unlimited(RLIMIT_FSIZE) ? malloc(sizeof *heap) : NULL;
  if (heap == NULL) return false;
  lock_before_fork(LOCK_MEMORY, freeze);
  lock_on_fork(LOCK_MEMORY, protect_in_child);
  size_t bytes = round_up((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE), HUGE_PAGE_BYTES);
  char *mapping = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  int fd = DESCRIPTOR_OPEN(memfd_create("tutti-buffers", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  *heap = (struct heap){{.serial = ++heaps_made, .fd = fd},
                        forks,
                        mapping,
                        .bytes = bytes,
                        .ends = {.previous = &heap->ends, .next = &heap->ends},
                        .before_gap = &heap->ends};
  struct stat file;
  if (mapping == MAP_FAILED || fd < 0 || ftruncate(fd, (off_t)bytes) != 0 ||
      fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 || fstat(fd, &file) != 0) {
    close_heap(heap);
    return false;
  }
  heap->source.inode = file.st_ino;
  heap->start = mapping + -(uintptr_t)mapping % HUGE_PAGE_BYTES;
  set_current(heap);
  return true;
}

// Sets the block's offset, and tells whether it fits there.
static bool fits_after(const struct heap_block *before, struct heap_block *block) {
  block->offset =
      round_up(before->offset + before->bytes, block->bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : PAGE_BYTES);
  return block->offset + block->bytes <= (before->next != &current->ends ? before->next->offset : current->bytes);
}

// In the latest gap, else at the end, and only when the addresses there are used up, in the first gap that is large
// enough.
static bool place(struct heap_block *block) {
  struct heap_block *before = fits_after(current->before_gap, block) ? current->before_gap : current->ends.previous;
  while (!fits_after(before, block)) {
    before = before->next;
    if (before == current->ends.previous) return false;
  }
  block->heap = current;
  if (!map_shared(block)) return false;
  block->previous = before;
  block->next = before->next;
  block->next->previous = before->next = current->before_gap = block;
  return true;
}

struct heap_block *heap_allocate(size_t bytes, void **start) {
  struct heap_block *block = calloc(1, sizeof *block);
  if (block == NULL) return NULL;
  block->bytes = round_up(bytes, PAGE_BYTES);
  lock_take(LOCK_MEMORY);
  *start = (current != NULL || open_heap()) && place(block) ? current->start + block->offset : NULL;
  if (current != NULL && current->ends.next == &current->ends) close_heap(current);
  lock_drop(LOCK_MEMORY);
  if (*start != NULL && bytes >= HUGE_PAGE_BYTES) madvise(*start, block->bytes, MADV_HUGEPAGE);
  if (*start != NULL) return block;
  free(block);
  return NULL;
}

void heap_free(struct heap_block *block) {
  struct heap *heap = block->heap;
  lock_take(LOCK_MEMORY);
  block->next->previous = heap->before_gap = block->previous;
  block->previous->next = block->next;
  // The pages go even if other ranks have mapped them. Those of a frozen heap stay while any process maps its file.
  if (heap == current)
    fallocate(heap->source.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)block->offset, (off_t)block->bytes);
  (void)mmap(heap->start + block->offset, block->bytes, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  if (heap->ends.next == &heap->ends) close_heap(heap);
  lock_drop(LOCK_MEMORY);
  free(block);
}

struct zcopy_source heap_locate(const void *start) {
  struct zcopy_source source = {0};
  if (atomic_load_explicit(&current_serial, memory_order_relaxed) == 0) return source;
  lock_take(LOCK_MEMORY);
  uint64_t offset = current != NULL ? (uintptr_t)start - (uintptr_t)current->start : 0;
  if (current != NULL && offset < current->bytes) {
    source = current->source;
    source.offset = offset;
  }
  lock_drop(LOCK_MEMORY);
  return source;
}
