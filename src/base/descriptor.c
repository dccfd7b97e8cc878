#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/lock.h"

static bool *owned;  // by descriptor
static size_t capacity;

static void close_all(void) {
  for (size_t fd = 0; fd < capacity; fd++) {
    if (owned[fd]) close((int)fd);
    owned[fd] = false;
  }
}

static bool remember(size_t fd) {
  if (fd >= capacity) {
    size_t larger = 2 * fd + 256;
    bool *grown = realloc(owned, larger);
    if (grown == NULL) return false;
    memset(grown + capacity, 0, larger - capacity);
    owned = grown;
    capacity = larger;
  }
  owned[fd] = true;
  return true;
}

void descriptor_begin(void) {
  lock_take(LOCK_DESCRIPTORS);
  lock_on_fork(LOCK_DESCRIPTORS, close_all);
}

int descriptor_avoid_standard(int fd) {
  if (fd < 0 || fd > STDERR_FILENO) return fd;
  int higher = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), error = errno;
  close(fd);
  errno = error;
  return higher;
}

int descriptor_end(int fd) {
  fd = descriptor_avoid_standard(fd);
  int error = errno;
  if (fd >= 0 && !remember((size_t)fd)) {
    close(fd);
    fd = -1;
    error = ENOMEM;
  }
  lock_drop(LOCK_DESCRIPTORS);
  errno = error;
  return fd;
}

void descriptor_close(int *fd) {
  if (*fd < 0) return;
  lock_take(LOCK_DESCRIPTORS);
  owned[*fd] = false;
  close(*fd);
  lock_drop(LOCK_DESCRIPTORS);
  *fd = -1;
}

size_t descriptor_limit(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? (size_t)limit.rlim_cur : SIZE_MAX;
}

void descriptor_raise_limit(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}
