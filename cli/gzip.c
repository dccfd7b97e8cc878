#include "cli/gzip.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "cli/libraries.h"
#include "cli/memory.h"

#if HAVE_ZLIB
#include <zlib.h>

// zlib passes a file that is not gzipped through as it is.
static ssize_t read_unpacked(void *file, char *out, size_t room) {
  int bytes = gzread(file, out, (unsigned)min_size(room, INT_MAX)), code;
  if (bytes > 0) return bytes;
  gzerror(file, &code);
  if (code != Z_OK && code != Z_ERRNO) errno = code == Z_BUF_ERROR ? GZIP_CUT_OFF : GZIP_DAMAGED;
  return code == Z_OK ? 0 : -1;
}

static int close_unpacked(void *file) { return gzclose(file) == Z_OK ? 0 : EOF; }

static FILE *open_stream(int fd) {
  cookie_io_functions_t functions = {.read = read_unpacked, .close = close_unpacked};
  return or_exit(fopencookie(or_exit(gzdopen(fd, "r")), "r", functions));
}
#else
static FILE *open_stream(int fd) {
  const int first_byte_of_gzip = 0x1f;
  FILE *stream = or_exit(fdopen(fd, "r"));
  if (ungetc(getc(stream), stream) != first_byte_of_gzip) return stream;
  fclose(stream);
  errno = GZIP_UNSUPPORTED;
  return NULL;
}
#endif

FILE *gzip_open(const char *path) {
  int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
  return fd >= 0 ? open_stream(fd) : NULL;
}

const char *gzip_describe_error(int error) {
  switch (error) {
    case GZIP_CUT_OFF: return "it is compressed, and cut off";
    case GZIP_DAMAGED: return "it is compressed, and damaged";
    case GZIP_UNSUPPORTED: return "it is compressed, and " LACKS_ZLIB;
    default: return strerror(error);
  }
}
