#include "link/view.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/arithmetic.h"
#include "base/descriptor.h"

enum { LEAST_VIEW_BYTES = 64 << 20 };

struct path {
  char text[48];
};

static struct path path_of(int pid, int fd) {
  struct path path;
  snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", pid, fd);
  return path;
}

bool view_is_possible(int pid, int their_fd, int own_fd) {
  struct stat theirs, own;
  return stat(path_of(pid, their_fd).text, &theirs) == 0 && fstat(own_fd, &own) == 0 && theirs.st_ino == own.st_ino &&
         theirs.st_dev == own.st_dev;
}

static bool map(struct view *view, int fd, const struct loan *loan, size_t bytes) {
  struct stat file;
  if (fstat(fd, &file) != 0) return false;
  // A lender that has given its call up may have reused the descriptor.
  errno = ESTALE;
  if (file.st_ino != loan->inode || loan->offset > (size_t)file.st_size || bytes > (size_t)file.st_size - loan->offset)
    return false;
  size_t wanted = min_size(max_size(2 * (loan->offset + bytes), LEAST_VIEW_BYTES), (size_t)file.st_size);
  char *start = mmap(NULL, wanted, PROT_READ, MAP_SHARED, fd, 0);
  if (start == MAP_FAILED) return false;
  madvise(start, wanted, MADV_DONTFORK);
  madvise(start, wanted, MADV_DONTDUMP);
  *view = (struct view){loan->inode, start, wanted};
  return true;
}

enum status view_extend(struct view *view, int pid, const struct loan *loan, size_t bytes) {
  view_close(view);
  int fd = DESCRIPTOR_OPEN(open(path_of(pid, loan->fd).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  enum status status =
      fd >= 0 && map(view, fd, loan, bytes)
          ? STATUS_OK
          : FAIL_ERRNO("cannot map the buffers of process %d (TUTTI_SHARE_BUFFERS=0 copies them instead)", pid);
  descriptor_close(&fd);
  return status;
}

void view_close(struct view *view) {
  if (view->start != NULL) munmap(view->start, view->bytes);
  *view = (struct view){0};
}
