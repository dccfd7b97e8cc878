#include "transport/shm/arena.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/lock.h"

enum { BUCKETS = 256, SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

struct region {
  size_t offset, bytes;
  char *base;
  struct region *next;
};

struct arena {
  int fd;
  int users;
  uint64_t identity;
  struct arena *next;
  struct region *regions[BUCKETS];
};

static struct arena *arenas;  // under LOCK_ARENAS, as are their fields

// A forked child gets neither the descriptors nor the mappings.
static void forget_arenas(void) { arenas = NULL; }

enum status arena_adopt(int fd, size_t bytes, struct arena **out) {
  struct stat file;
  uint64_t identity = 0;
  if (fstat(fd, &file) != 0 || (size_t)file.st_size != bytes || (fcntl(fd, F_GET_SEALS) & SEALS) != SEALS ||
      pread(fd, &identity, sizeof identity, (off_t)(bytes - sizeof identity)) != sizeof identity) {
    descriptor_close(&fd);
    return FAIL(STATUS_INTERNAL, "the shared memory that was handed over has the wrong size or seals");
  }
  lock_take(LOCK_ARENAS);
  lock_on_fork(LOCK_ARENAS, forget_arenas);
  struct arena *arena = arenas;
  while (arena != NULL && arena->identity != identity) arena = arena->next;
  if (arena == NULL && (arena = calloc(1, sizeof *arena)) != NULL) {
    *arena = (struct arena){.fd = fd, .identity = identity, .next = arenas};
    arenas = arena;
    fd = -1;
  }
  if (arena != NULL) arena->users++;
  lock_drop(LOCK_ARENAS);
  descriptor_close(&fd);
  *out = arena;
  return arena != NULL ? STATUS_OK : FAIL_NO_MEMORY("a record of shared memory");
}

enum status arena_create(size_t bytes, struct arena **out) {
  // Going over this limit would raise SIGXFSZ.
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    return FAIL(STATUS_SYSTEM, "shared memory needs a sparse file of %zu bytes; raise the file size limit (ulimit -f)",
                bytes);
  }
  // Inode numbers can repeat, so the last word names the arena.
  uint64_t identity;
  TRY(random_fill(&identity, sizeof identity));
  int fd = DESCRIPTOR_OPEN(memfd_create("tutti", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (fd < 0 || pwrite(fd, &identity, sizeof identity, (off_t)(bytes - sizeof identity)) != sizeof identity ||
      fcntl(fd, F_ADD_SEALS, SEALS) != 0) {
    enum status status = FAIL_ERRNO("cannot create shared memory");
    descriptor_close(&fd);
    return status;
  }
  return arena_adopt(fd, bytes, out);
}

int arena_descriptor(const struct arena *arena) { return arena->fd; }

static enum status map_region(struct arena *arena, size_t offset, size_t bytes, char **out) {
  struct region **bucket = &arena->regions[hash_mix(0, offset) % BUCKETS];
  for (const struct region *region = *bucket; region != NULL; region = region->next) {
    if (region->offset != offset) continue;
    *out = region->base;
    return STATUS_OK;
  }
  char *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, arena->fd, (off_t)offset);
  if (base == MAP_FAILED) return FAIL_ERRNO("cannot map %zu bytes of shared memory", bytes);
  madvise(base, bytes, MADV_DONTFORK);
  madvise(base, bytes, MADV_DONTDUMP);
  struct region *region = malloc(sizeof *region);
  if (region == NULL) {
    munmap(base, bytes);
    return FAIL_NO_MEMORY("a record of shared memory");
  }
  *region = (struct region){offset, bytes, base, *bucket};
  *bucket = region;
  *out = base;
  return STATUS_OK;
}

enum status arena_map(struct arena *arena, size_t offset, size_t bytes, char **out) {
  lock_take(LOCK_ARENAS);
  enum status status = map_region(arena, offset, bytes, out);
  lock_drop(LOCK_ARENAS);
  return status;
}

void arena_release(struct arena *arena) {
  if (arena == NULL) return;
  lock_take(LOCK_ARENAS);
  bool is_last = --arena->users == 0;
  for (struct arena **at = &arenas; is_last && *at != NULL; at = &(*at)->next) {
    if (*at != arena) continue;
    *at = arena->next;
    break;
  }
  lock_drop(LOCK_ARENAS);
  if (!is_last) return;
  for (int bucket = 0; bucket < BUCKETS; bucket++) {
    for (struct region *region = arena->regions[bucket], *next; region != NULL; region = next) {
      next = region->next;
      munmap(region->base, region->bytes);
      free(region);
    }
  }
  descriptor_close(&arena->fd);
  free(arena);
}
