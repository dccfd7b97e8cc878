#include "transport/shm/heap.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/descriptor.h"
#include "base/lock.h"

enum { PAGE_BYTES = 65536, HUGE_PAGE_BYTES = 2 << 20 };  // the first is the largest in use

struct block {
  char *start;
  size_t bytes;
  struct block *next;
};

// Under LOCK_MEMORY.
static struct {
  int fd;
  uint64_t inode;
  char *mapping, *start;
  size_t bytes;
  struct block *blocks;     // ascending
  struct block *inherited;  // private copies of a parent process's
} heap = {.fd = -1};
static atomic_bool is_open;  // spares programs without a heap the lock

// A child's writes must not reach its parent.
static void privatise_after_fork(void) {
  for (struct block *block; (block = heap.blocks) != NULL; heap.inherited = block) {
    void *copy = mmap(block->start, block->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                      heap.fd, block->start - heap.start);
    if (copy == MAP_FAILED) mprotect(block->start, block->bytes, PROT_NONE);
    heap.blocks = block->next;
    block->next = heap.inherited;
  }
  heap.fd = -1;
  atomic_store_explicit(&is_open, false, memory_order_relaxed);
}

static void close_heap(void) {
  atomic_store_explicit(&is_open, false, memory_order_relaxed);
  if (heap.mapping != MAP_FAILED) munmap(heap.mapping, heap.bytes + HUGE_PAGE_BYTES);
  descriptor_close(&heap.fd);
}

// A limit on addresses is better spent on what the program really uses, and one on files would raise SIGXFSZ.
static bool is_unlimited(unsigned resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

static bool open_heap(void) {
  if (!is_unlimited(RLIMIT_AS) || !is_unlimited(RLIMIT_FSIZE)) return false;
  lock_on_fork(LOCK_MEMORY, privatise_after_fork);
  heap.bytes = round_up((size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE), HUGE_PAGE_BYTES);
  heap.mapping =
      mmap(NULL, heap.bytes + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  heap.fd = DESCRIPTOR_OPEN(memfd_create("tutti-buffers", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  struct stat file;
  if (heap.mapping == MAP_FAILED || heap.fd < 0 || ftruncate(heap.fd, (off_t)heap.bytes) != 0 ||
      fcntl(heap.fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 || fstat(heap.fd, &file) != 0) {
    close_heap();
    return false;
  }
  heap.inode = file.st_ino;
  heap.start = heap.mapping + -(uintptr_t)heap.mapping % HUGE_PAGE_BYTES;
  atomic_store_explicit(&is_open, true, memory_order_relaxed);
  return true;
}

// First fit.
static bool place(struct block *block) {
  size_t alignment = block->bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : PAGE_BYTES, offset = 0;
  struct block **at = &heap.blocks;
  for (; *at != NULL && offset + block->bytes > (size_t)((*at)->start - heap.start); at = &(*at)->next)
    offset = round_up((size_t)((*at)->start - heap.start) + (*at)->bytes, alignment);
  if (offset + block->bytes > heap.bytes) return false;
  block->start =
      mmap(heap.start + offset, block->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, heap.fd, (off_t)offset);
  if (block->start == MAP_FAILED) return false;
  block->next = *at;
  *at = block;
  return true;
}

void *heap_allocate(size_t bytes) {
  struct block *block = malloc(sizeof *block);
  if (block == NULL) return NULL;
  block->bytes = round_up(bytes, PAGE_BYTES);
  lock_take(LOCK_MEMORY);
  char *start = (heap.fd >= 0 || open_heap()) && place(block) ? block->start : NULL;
  if (start == NULL) free(block);
  if (heap.blocks == NULL && heap.fd >= 0) close_heap();
  lock_drop(LOCK_MEMORY);
  if (start != NULL && bytes >= HUGE_PAGE_BYTES) madvise(start, round_up(bytes, PAGE_BYTES), MADV_HUGEPAGE);
  return start;
}

static struct block *take_out(struct block **at, const void *start) {
  while (*at != NULL && (*at)->start != start) at = &(*at)->next;
  struct block *block = *at;
  if (block != NULL) *at = block->next;
  return block;
}

bool heap_free(void *start) {
  lock_take(LOCK_MEMORY);
  struct block *block = take_out(&heap.blocks, start);
  if (block != NULL) {
    // The pages go even if other ranks have mapped them.
    fallocate(heap.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, block->start - heap.start, (off_t)block->bytes);
    mprotect(block->start, block->bytes, PROT_NONE);
    if (heap.blocks == NULL) close_heap();
  } else if ((block = take_out(&heap.inherited, start)) != NULL) {
    munmap(block->start, block->bytes);
  }
  lock_drop(LOCK_MEMORY);
  bool was_allocated = block != NULL;
  free(block);
  return was_allocated;
}

struct zcopy_source heap_locate(const void *start) {
  struct zcopy_source zcopy_source = {0};
  if (!atomic_load_explicit(&is_open, memory_order_relaxed)) return zcopy_source;
  lock_take(LOCK_MEMORY);
  uint64_t offset = (uintptr_t)start - (uintptr_t)heap.start;
  if (heap.fd >= 0 && offset < heap.bytes) zcopy_source = (struct zcopy_source){heap.inode, offset, heap.fd};
  lock_drop(LOCK_MEMORY);
  return zcopy_source;
}
