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

// Closes the stream.
static bool pour(FILE *stream, whole_file_fill_fn *fill, void *context, bool syncs) {
  bool is_done = fill(stream, context) && fflush(stream) == 0 && !ferror(stream);
  is_done = is_done && (!syncs || fsync(fileno(stream)) == 0);
  int error = errno;
  if (fclose(stream) != 0 && is_done) return false;
  errno = error;
  return is_done;
}

// With nothing to fill it, only tries whether the draft can be made.
static bool replace(const struct destination *destination, whole_file_fill_fn *fill, void *context) {
  char draft[PATH_MAX + 16];
  snprintf(draft, sizeof draft, "%s.XXXXXX", destination->path);
  int fd = mkstemp(draft);
  if (fd < 0) return false;
  bool is_done = fchmod(fd, destination->mode) == 0 || errno == EPERM;  // some file systems have no modes
  FILE *stream = is_done && fill != NULL ? fdopen(fd, "w") : NULL;
  if (fill != NULL) is_done = stream != NULL && pour(stream, fill, context, true) && !rename(draft, destination->path);
  int error = errno;
  if (stream == NULL) close(fd);
  if (!is_done || fill == NULL) unlink(draft);
  errno = error;
  return is_done;
}

static bool write_directly(const char *path, whole_file_fill_fn *fill, void *context) {
  FILE *stream = fopen(path, "we");
  return stream != NULL && pour(stream, fill, context, false);
}

bool whole_file_write(const char *path, whole_file_fill_fn *fill, void *context) {
  struct destination destination;
  if (strcmp(path, "-") == 0) return fill == NULL || fill(stdout, context);
  if (find_destination(path, &destination) &&
      (destination.is_replaced ? replace(&destination, fill, context)
                               : fill == NULL || write_directly(path, fill, context)))
    return true;
  command_warn("cannot write %s: %s", path, strerror(errno));
  return false;
}

bool whole_file_can_write(const char *path) { return whole_file_write(path, NULL, NULL); }

static bool copy_text(FILE *stream, void *context) {
  const struct whole_file *file = context;
  return fwrite(file->text, 1, file->bytes, stream) == file->bytes;
}

bool whole_file_open(const char *path, struct whole_file *out) {
  *out = (struct whole_file){.path = path};
  out->stream = open_memstream(&out->text, &out->bytes);
  if (out->stream == NULL) command_warn("cannot write %s: %s", path, strerror(errno));
  return out->stream != NULL;
}

bool whole_file_close(struct whole_file *file) {
  bool is_whole = !ferror(file->stream);
  is_whole &= fclose(file->stream) == 0;
  if (!is_whole) command_warn("cannot write %s: out of memory", file->path);
  is_whole = is_whole && whole_file_write(file->path, copy_text, file);
  free(file->text);
  return is_whole;
}
