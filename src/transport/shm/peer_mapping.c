#include "transport/shm/peer_mapping.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/arithmetic.h"
#include "base/descriptor.h"

enum { LEAST_PEER_MAPPING_BYTES = 64 << 20 };

struct path {
  char text[48];
};

static struct path path_of(int pid, int fd) {
  struct path path;
  snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", pid, fd);
  return path;
}

bool peer_mapping_is_possible(int pid, int their_fd, int own_fd) {
  struct stat theirs, own;
  return stat(path_of(pid, their_fd).text, &theirs) == 0 && fstat(own_fd, &own) == 0 && theirs.st_ino == own.st_ino &&
         theirs.st_dev == own.st_dev;
}

static bool map(struct peer_mapping *peer_mapping, int fd, const struct zcopy_source *zcopy_source, size_t bytes) {
  struct stat file;
  if (fstat(fd, &file) != 0) return false;
  // A sender that has given its call up may have reused the descriptor.
  errno = ESTALE;
  if (file.st_ino != zcopy_source->inode || zcopy_source->offset > (size_t)file.st_size ||
      bytes > (size_t)file.st_size - zcopy_source->offset)
    return false;
  size_t wanted =
      min_size(max_size(2 * (zcopy_source->offset + bytes), LEAST_PEER_MAPPING_BYTES), (size_t)file.st_size);
  char *start = mmap(NULL, wanted, PROT_READ, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) return false;
  madvise(start, wanted, MADV_DONTFORK);
  madvise(start, wanted, MADV_DONTDUMP);
  *peer_mapping = (struct peer_mapping){zcopy_source->inode, start, wanted};
  return true;
}

enum status peer_mapping_extend(struct peer_mapping *peer_mapping, int pid, const struct zcopy_source *zcopy_source,
                                size_t bytes) {
  peer_mapping_close(peer_mapping);
  int fd = DESCRIPTOR_OPEN(open(path_of(pid, zcopy_source->fd).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  enum status status =
      fd >= 0 && map(peer_mapping, fd, zcopy_source, bytes)
          ? STATUS_OK
          : FAIL_ERRNO("cannot map the buffers of process %d (TUTTI_SHARE_BUFFERS=0 copies them instead)", pid);
  descriptor_close(&fd);
  return status;
}

void peer_mapping_close(struct peer_mapping *peer_mapping) {
  if (peer_mapping->start != NULL) munmap(peer_mapping->start, peer_mapping->bytes);
  *peer_mapping = (struct peer_mapping){0};
}
