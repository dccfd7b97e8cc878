#include "cli/whole_file.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"

struct destination {
  char path[PATH_MAX];  // beyond any symbolic link, which is kept
  bool is_replaced;
  mode_t mode;
};

static bool find_destination(const char *path, struct destination *out) {
  struct stat old;
  mode_t mask = umask(0);
  umask(mask);
  bool exists = stat(path, &old) == 0;
  out->is_replaced = !exists || S_ISREG(old.st_mode);
  out->mode = exists ? old.st_mode & 0777 : 0666 & ~mask;
  if (!out->is_replaced || realpath(path, out->path) == NULL) snprintf(out->path, sizeof out->path, "%s", path);
  if (*path == '\0' || (exists && S_ISDIR(old.st_mode))) {
    errno = exists ? EISDIR : ENOENT;
    return false;
  }
  return !exists || access(path, W_OK) == 0;
}

// With no file, only tries whether the draft can be made.
static bool replace(const struct destination *destination, const struct whole_file *file) {
  char draft[PATH_MAX + 16];
  snprintf(draft, sizeof draft, "%s.XXXXXX", destination->path);
  int fd = mkstemp(draft);
  if (fd < 0) return false;
  bool is_done = fchmod(fd, destination->mode) == 0 || errno == EPERM;  // some file systems have no modes
  for (size_t at = 0; file != NULL && is_done && at < file->bytes;) {
    ssize_t written = write(fd, file->text + at, file->bytes - at);
    is_done = written > 0;
    at += (size_t)written;
  }
  is_done = is_done && (file == NULL || (fsync(fd) == 0 && rename(draft, destination->path) == 0));
  int error = errno;
  close(fd);
  if (!is_done || file == NULL) unlink(draft);
  errno = error;
  return is_done;
}

static bool write_directly(const char *path, const struct whole_file *file) {
  FILE *stream = fopen(path, "we");
  if (stream == NULL) return false;
  bool is_written = fwrite(file->text, 1, file->bytes, stream) == file->bytes;
  return fclose(stream) == 0 && is_written;
}

static bool deliver(const char *path, const struct whole_file *file) {
  struct destination destination;
  if (strcmp(path, "-") == 0) return file == NULL || fwrite(file->text, 1, file->bytes, stdout) == file->bytes;
  if (find_destination(path, &destination) &&
      (destination.is_replaced ? replace(&destination, file) : file == NULL || write_directly(path, file)))
    return true;
  complain("cannot write %s: %s", path, strerror(errno));
  return false;
}

bool whole_file_can_write(const char *path) { return deliver(path, NULL); }

bool whole_file_open(const char *path, struct whole_file *out) {
  *out = (struct whole_file){.path = path};
  out->stream = open_memstream(&out->text, &out->bytes);
  if (out->stream == NULL) complain("cannot write %s: %s", path, strerror(errno));
  return out->stream != NULL;
}

bool whole_file_close(struct whole_file *file) {
  bool is_whole = !ferror(file->stream);
  is_whole &= fclose(file->stream) == 0;
  if (!is_whole) complain("cannot write %s: out of memory", file->path);
  is_whole = is_whole && deliver(file->path, file);
  free(file->text);
  return is_whole;
}
