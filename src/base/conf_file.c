#include "base/conf_file.h"

#include <limits.h>
#include <pthread.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/status.h"
#include "base/text.h"

#define BLANKS " \t"
enum { MAX_FILE_BYTES = 1 << 20 };

// Kept for the life of the process.
struct definition {
  struct definition *next;
  char *name, *value, *source;
};

static struct definition *definitions;
static char warnings[MESSAGE_BYTES];
static const char *paths[3];

static void add_warning(const char *where, const char *cause) {
  size_t used = strlen(warnings);
  snprintf(warnings + used, sizeof warnings - used, "%s%s: %s", used > 0 ? "; " : "", where, cause);
}

static void trim_end(const char *start, char *end) {
  while (end > start && strchr(BLANKS, end[-1]) != NULL) end--;
  *end = '\0';
}

// Drops quotes and a trailing comment. NULL if a quote is left open or has text after it.
static char *bare_value(char *text) {
  char *value = text + strspn(text, BLANKS);
  if (*value == '"' || *value == '\'') {
    char *closing = strchr(value + 1, *value);
    if (closing == NULL || strchr("#", closing[1 + strspn(closing + 1, BLANKS)]) == NULL) return NULL;
    *closing = '\0';
    return value + 1;
  }
  char *end = value;
  while (*end != '\0' && !(*end == '#' && end > text && strchr(BLANKS, end[-1]) != NULL)) end++;
  trim_end(value, end);
  return value;
}

static const struct definition *find(const char *name, const char *value) {
  const struct definition *one = definitions;
  while (one != NULL && (strcmp(one->name, name) != 0 || strcmp(one->value, value) != 0)) one = one->next;
  return one;
}

static void define(const char *name, const char *value, const char *line) {
  const char *present = getenv(name);
  if (present != NULL && (strcmp(present, value) != 0 || find(name, value) != NULL)) return;
  // A parent process that read the same file has passed its values on.
  char source[PATH_MAX + 48];
  snprintf(source, sizeof source, "%s%s", line, present != NULL ? " and the environment" : "");
  size_t lengths[] = {strlen(name) + 1, strlen(value) + 1, strlen(source) + 1};
  struct definition *kept = malloc(sizeof *kept + lengths[0] + lengths[1] + lengths[2]);
  if (kept == NULL || setenv(name, value, 0) != 0) {
    free(kept);
    add_warning(source, "out of memory");
    return;
  }
  kept->name = memcpy(kept + 1, name, lengths[0]);
  kept->value = memcpy(kept->name + lengths[0], value, lengths[1]);
  kept->source = memcpy(kept->value + lengths[1], source, lengths[2]);
  kept->next = definitions;
  definitions = kept;
}

static void read_line(char *line, const char *source) {
  char *name = line + strspn(line, BLANKS);
  if (*name == '\0' || *name == '#') return;
  if (strncmp(name, "export", 6) == 0 && strspn(name + 6, BLANKS) > 0) name += 6 + strspn(name + 6, BLANKS);
  char *name_end = name + strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");
  char *equals = name_end + strspn(name_end, BLANKS);
  if (name_end == name || *equals != '=') {
    add_warning(source, "skipped, since it is not NAME=value");
    return;
  }
  const char *value = bare_value(equals + 1);
  *name_end = '\0';
  if (value != NULL) {
    define(name, value, source);
  } else {
    add_warning(source, "skipped, since its quotes do not enclose the value");
  }
}

static void read_file(const char *path, bool must_exist) {
  char buffer[128], source[PATH_MAX + 16];
  size_t bytes;
  char *text = text_load(path, MAX_FILE_BYTES, &bytes), *rest = text;
  if (text == NULL) {
    const char *cause = errno == EFBIG ? "not read, since it is over 1 MiB" : strerror_r(errno, buffer, sizeof buffer);
    if (must_exist || access(path, F_OK) == 0) add_warning(path, cause);
    return;
  }
  paths[paths[0] != NULL] = strdup(path);
  text_simplify(text, bytes);
  for (int number = 1; rest != NULL; number++) {
    snprintf(source, sizeof source, "%s:%d", path, number);
    read_line(strsep(&rest, "\n"), source);
  }
  free(text);
}

static void read_home_file(void) {
  char path[PATH_MAX], storage[4096];
  struct passwd entry, *user = NULL;
  const char *home = getenv("HOME");
  if (home == NULL && getpwuid_r(getuid(), &entry, storage, sizeof storage, &user) == 0 && user != NULL)
    home = user->pw_dir;
  if (home == NULL) return;
  snprintf(path, sizeof path, "%s/.nccl.conf", home);
  read_file(path, false);
}

static void read_all(void) {
  const char *named = getenv("NCCL_CONF_FILE");
  if (named != NULL && named[0] != '\0') {
    read_file(named, true);
  } else {
    read_home_file();
  }
  read_file("/etc/nccl.conf", false);
}

void conf_files_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_all);
}

const char *conf_source(const char *name) {
  conf_files_load();
  const char *value = getenv(name);
  const struct definition *definition = value != NULL ? find(name, value) : NULL;
  return definition != NULL ? definition->source : "the environment";
}

const char *const *conf_paths(void) {
  conf_files_load();
  return paths;
}

const char *conf_warnings(void) {
  conf_files_load();
  return warnings;
}
