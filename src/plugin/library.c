#include "plugin/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"

enum { PLUGIN_LOG_ATTENTION = 6 };

struct search {
  void *library;
  char tried[MESSAGE_BYTES / 2];
  char error[MESSAGE_BYTES / 2];  // of the first file that exists but does not load
};

static bool try_file(struct search *search, const char *file, bool is_listed) {
  search->library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (search->library != NULL) return true;
  const char *error = dlerror();
  size_t length = strlen(file), used = strlen(search->tried);
  bool is_absent = strncmp(error, file, length) == 0 && strstr(error + length, "cannot open shared object") != NULL;
  if (!is_absent && search->error[0] == '\0') snprintf(search->error, sizeof search->error, "%s", error);
  if (is_listed) snprintf(search->tried + used, sizeof search->tried - used, "%s%s", used > 0 ? " or " : "", file);
  return false;
}

// Tutti's plugins lie beside libtutti.so, which is a folder up from the drop-in and in ../lib from the command.
static bool try_name(struct search *search, const char *file) {
  static const char *const folders[] = {"", "../", "../lib/"};
  if (try_file(search, file, true)) return true;
  Dl_info self;
  if (strchr(file, '/') != NULL || dladdr(folders, &self) == 0) return false;
  const char *slash = strrchr(self.dli_fname, '/');
  for (size_t i = 0; slash != NULL && i < sizeof folders / sizeof *folders; i++) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%.*s/%s%s", (int)(slash - self.dli_fname), self.dli_fname, folders[i], file);
    if (try_file(search, path, false)) return true;
  }
  return false;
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
