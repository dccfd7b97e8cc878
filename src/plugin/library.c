#include "plugin/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

enum { PLUGIN_LOG_ATTENTION = 6 };

struct search {
  void *library;
  char tried[MESSAGE_BYTES / 2];
  char error[MESSAGE_BYTES / 2];  // of the first file that exists but does not load
};

// The loader's reasons are text in the user's language, so a file that it has refused is looked for again.
static bool exists(const char *file) {
  if (strchr(file, '/') != NULL) return access(file, F_OK) == 0;
  if (dlopen(file, RTLD_NOW | RTLD_NOLOAD) == NULL && dlerror() == NULL) return true;
  // That finds any shared object, and this a file that is none.
  void *program = dlopen(NULL, RTLD_NOW);
  Dl_serinfo sizes, *folders = dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) == 0 ? malloc(sizes.dls_size) : NULL;
  if (folders == NULL) return false;
  *folders = sizes;
  bool is_found = false, is_listed = dlinfo(program, RTLD_DI_SERINFO, folders) == 0;
  for (const Dl_serpath *folder = folders->dls_serpath; is_listed && folder < folders->dls_serpath + sizes.dls_cnt;
       folder++) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder->dls_name, file);
    is_found |= access(path, F_OK) == 0;
  }
  free(folders);
  return is_found;
}

static bool try_file(struct search *search, const char *file) {
  search->library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (search->library != NULL) return true;
  char error[sizeof search->error];
  snprintf(error, sizeof error, "%s", dlerror());
  if (search->error[0] == '\0' && exists(file)) memcpy(search->error, error, sizeof error);
  return false;
}

// Others may be able to write to the library's folder, as to /tmp, so a file there counts only if its owner could have
// changed the program anyway.
static bool is_trusted(const char *folder, const char *file, const struct stat *library, char path[2 * PATH_MAX]) {
  struct stat found;
  snprintf(path, (size_t)2 * PATH_MAX, "%s/%s", folder, file);
  return lstat(path, &found) == 0 &&
         (found.st_uid == 0 || found.st_uid == geteuid() || found.st_uid == library->st_uid);
}

// Tutti's plugins lie beside libtutti.so. The drop-in is installed in a folder "tutti" that does too.
static bool try_beside_library(struct search *search, const char *file) {
  char folder[PATH_MAX], path[2 * PATH_MAX];
  Dl_info self;
  struct stat library;
  if (dladdr(dlsym(RTLD_DEFAULT, "tuttiGetVersion"), &self) == 0 || realpath(self.dli_fname, folder) == NULL ||
      stat(folder, &library) != 0)
    return false;
  *strrchr(folder, '/') = '\0';
  if (is_trusted(folder, file, &library, path) && try_file(search, path)) return true;
  char *last = strrchr(folder, '/');
  if (last == NULL || strcmp(last, "/tutti") != 0) return false;
  *last = '\0';
  return is_trusted(folder, "libtutti.so.0", &library, path) && is_trusted(folder, file, &library, path) &&
         try_file(search, path);
}

static bool try_name(struct search *search, const char *file) {
  size_t used = strlen(search->tried);
  snprintf(search->tried + used, sizeof search->tried - used, "%s%s", used > 0 ? " or " : "", file);
  return try_file(search, file) || (strchr(file, '/') == NULL && try_beside_library(search, file));
}

static bool is_file_name(const char *name) {
  size_t length = strlen(name);
  return strchr(name, '/') != NULL ||
         (strncmp(name, "lib", 3) == 0 && length > 6 && strcmp(name + length - 3, ".so") == 0);
}

enum status plugin_open(const char *kind, const char *name, void **out) {
  struct search search = {0};
  char file[PATH_MAX];
  if (name == NULL) {
    snprintf(file, sizeof file, "libnccl-%s.so", kind);
    try_name(&search, file);
  } else if (strcasecmp(name, "STATIC_PLUGIN") == 0) {
    search.library = dlopen(NULL, RTLD_NOW);
  } else if (!try_name(&search, name) && !is_file_name(name)) {
    snprintf(file, sizeof file, "libnccl-%s-%s.so", kind, name);
    try_name(&search, file);
  }
  *out = search.library;
  if (*out != NULL) return STATUS_OK;
  if (search.error[0] != '\0') return FAIL(STATUS_SYSTEM, "it cannot be loaded: %s", search.error);
  return FAIL(STATUS_ARGUMENT, "there is no %s%s", search.tried,
              name != NULL && strchr(name, '/') != NULL ? "" : " on the library path");
}

static _Thread_local bool warns_aloud;

void plugin_log_aloud(bool is_aloud) { warns_aloud = is_aloud; }

void plugin_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
  bool is_warning = level == LOG_WARN || level == PLUGIN_LOG_ATTENTION;
  if (format == NULL ||
      (!is_warning && (level <= LOG_NONE || level > LOG_TRACE || !log_wants((enum log_level)level, subsystems))))
    return;
  char text[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  struct site site = {file != NULL ? file : "plugin", line};
  if (is_warning && warns_aloud) {
    log_notice(site, "%s", text);
  } else {
    log_write(is_warning ? LOG_WARN : (enum log_level)level, site, "%s", text);
  }
}
