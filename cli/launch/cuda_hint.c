#include "cli/launch/cuda_hint.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "cuda/driver_api.h"

enum { LONGEST_SCRIPT_BYTES = 16 << 10 };

// In the order of what they tell.
enum runtime_use { NO_RUNTIME, SHARED_RUNTIME, STATIC_RUNTIME };

static enum runtime_use most_telling(enum runtime_use a, enum runtime_use b) { return a > b ? a : b; }

// A file by that path, or else a program by that name. Returns -1 if there is neither.
static int open_word(const char *word) {
  struct stat file;
  if (stat(word, &file) == 0) return S_ISREG(file.st_mode) ? open(word, O_RDONLY | O_CLOEXEC) : -1;
  for (const char *folder = getenv("PATH"); folder != NULL && *folder != '\0' && strchr(word, '/') == NULL;) {
    char path[PATH_MAX];
    size_t length = strcspn(folder, ":");
    snprintf(path, sizeof path, "%.*s/%s", (int)length, folder, word);
    if (stat(path, &file) == 0 && S_ISREG(file.st_mode)) return open(path, O_RDONLY | O_CLOEXEC);
    folder += length + (folder[length] == ':');
  }
  return -1;
}

static bool contains(const void *contents, size_t bytes, const char *text) {
  return memmem(contents, bytes, text, strlen(text)) != NULL;
}

// Only a copy of the runtime has the names of its errors. The command itself has these texts, and also its own hint.
static enum runtime_use search_program(int fd) {
  size_t bytes = (size_t)lseek(fd, 0, SEEK_END);
  void *contents = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fd, 0);
  if (contents == MAP_FAILED) return NO_RUNTIME;
  enum runtime_use use = contains(contents, bytes, "add --fake-gpus N")          ? NO_RUNTIME
                         : contains(contents, bytes, "libcudart.so.")            ? SHARED_RUNTIME
                         : contains(contents, bytes, "cudaErrorCudartUnloading") ? STATIC_RUNTIME
                                                                                 : NO_RUNTIME;
  munmap(contents, bytes);
  return use;
}

// Fills `text` with the start of a file that is no program.
static enum runtime_use search_file(const char *word, char *text, size_t bytes) {
  int fd = open_word(word);
  ssize_t length = fd >= 0 ? read(fd, text, bytes - 1) : 0;
  text[length > 0 ? length : 0] = '\0';
  bool is_program = length >= SELFMAG && memcmp(text, ELFMAG, SELFMAG) == 0;
  enum runtime_use use = is_program ? search_program(fd) : NO_RUNTIME;
  if (is_program) text[0] = '\0';
  if (fd >= 0) close(fd);
  return use;
}

// The word is a program, a script that names one, or such a script's text, as after `sh -c`.
static enum runtime_use search_word(const char *word) {
  char text[LONGEST_SCRIPT_BYTES], start[SELFMAG + 1];
  enum runtime_use use = search_file(word, text, sizeof text);
  if (text[0] == '\0' && strchr(word, ' ') != NULL) snprintf(text, sizeof text, "%s", word);
  for (char *rest = text, *inner; use == NO_RUNTIME && (inner = strsep(&rest, " \t\r\n\"'();&|=")) != NULL;) {
    if (*inner != '\0') use = search_file(inner, start, sizeof start);
  }
  return use;
}

static bool has_driver(void) {
  void *library = dlopen(CUDA_LIBRARY, RTLD_NOW);
  struct cuda_functions driver = {0};
  int version = 0;
  if (library != NULL) cuda_bind(library, &driver);
  return driver.cuDriverGetVersion != NULL && driver.cuDriverGetVersion(&version) == CUDA_SUCCESS && version > 0;
}

void cuda_hint(char *const *command, bool has_loaded_runtime) {
  enum runtime_use use = has_loaded_runtime ? SHARED_RUNTIME : NO_RUNTIME;
  for (; *command != NULL; command++) use = most_telling(use, search_word(*command));
  if (use == NO_RUNTIME || has_driver()) return;
  command_warn("the program uses the CUDA runtime, and this machine has no CUDA driver. To run it without a GPU, %s"
               "add --fake-gpus N",
               use == STATIC_RUNTIME ? "relink it with -cudart shared, and " : "");
}
