#include "transport/shm/peer_mapping.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/descriptor.h"

enum { MAPPING_UNIT_BYTES = 64 << 20 };

// In another PID namespace the number is some other process's, whose files must not even be opened. All memfds lie in
// one file system, so a name and an inode identify one.
static int open_heap_of(int pid, const struct zcopy_source *source, struct stat *file) {
  static const char name[] = "/memfd:tutti-buffers";
  char path[48], target[sizeof name - 1];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, source->fd);
  if (readlink(path, target, sizeof target) != sizeof target || memcmp(target, name, sizeof target) != 0) return -1;
  int fd = DESCRIPTOR_OPEN(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (fd >= 0 && (fstat(fd, file) != 0 || file->st_ino != source->inode)) descriptor_close(&fd);
  return fd;
}

void peer_mapping_extend(struct peer_mapping *mapping, int pid, const struct zcopy_source *source, size_t bytes) {
  if (source->serial == mapping->refused_serial || peer_mapping_find(mapping, source, bytes) != NULL) return;
  struct stat file;
  int fd = open_heap_of(pid, source, &file);
  size_t wanted =
      fd >= 0 ? min_size(round_up(2 * (source->offset + bytes), MAPPING_UNIT_BYTES), (size_t)file.st_size) : 0;
  char *start = fd >= 0 ? mmap(NULL, wanted, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
  descriptor_close(&fd);
  if (start == MAP_FAILED) {
    mapping->refused_serial = source->serial;
    return;
  }
  madvise(start, wanted, MADV_DONTFORK);
  madvise(start, wanted, MADV_DONTDUMP);
  peer_mapping_close(mapping);
  *mapping = (struct peer_mapping){source->serial, .start = start, .bytes = wanted};
}

void peer_mapping_close(struct peer_mapping *mapping) {
  if (mapping->start != NULL) munmap(mapping->start, mapping->bytes);
  *mapping = (struct peer_mapping){0};
}
