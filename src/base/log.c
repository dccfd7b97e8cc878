#include "base/log.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/conf_file.h"
#include "base/descriptor.h"
#include "base/hash.h"
#include "base/lock.h"
#include "base/settings.h"
#include "base/thread.h"
#include "base/types.h"

enum { REMEMBERED_NOTICES = 256 };

static struct {
  atomic_bool configured;  // released by configure, acquired by log_wants
  atomic_int level;
  atomic_ulong subsystems;
  // Under LOCK_LOG:
  FILE *file;  // NULL for standard output
  char last_warning[MESSAGE_BYTES];
  uint64_t notices[REMEMBERED_NOTICES];
  size_t notice_count;
} state;

static _Thread_local struct {
  bool is_own;
  char text[MESSAGE_BYTES];
} thread_warning;

void host_name(char out[HOST_NAME_BYTES]) {
  char name[256] = "unknown";
  gethostname(name, sizeof name - 1);
  snprintf(out, HOST_NAME_BYTES, "%.*s", (int)min_size(strcspn(name, "."), HOST_NAME_BYTES - 1), name);
}

static void print_line(FILE *stream, enum log_level level, struct site site, const char *text) {
  char host[HOST_NAME_BYTES], origin[HOST_NAME_BYTES + 40];
  host_name(host);
  snprintf(origin, sizeof origin, "%s:%d:%ld [0]", host, getpid(), syscall(SYS_gettid));
  const char *slash = strrchr(site.file, '/');
  const char *file = slash != NULL ? slash + 1 : site.file;
  struct pipe_guard guard = pipe_guard_begin();
  if (level == LOG_VERSION) {
    fprintf(stream, "%s\n", text);
  } else if (level == LOG_WARN) {
    char date[32];
    struct tm parts;
    strftime(date, sizeof date, "%F %T", localtime_r(&(time_t){time(NULL)}, &parts));
    fprintf(stream, "\n[%s] %s %s:%d NCCL WARN %s\n", date, origin, file, site.line, text);
  } else {
    fprintf(stream, "%s NCCL %s %s\n", origin, level == LOG_TRACE ? "TRACE" : "INFO", text);
  }
  fflush(stream);
  pipe_guard_end(&guard);
}

// For faults in the log's own settings, found while LOCK_LOG is held.
static void warn_of_setting(enum setting setting, const char *cause) {
  char text[MESSAGE_BYTES];
  snprintf(text, sizeof text, "%s: %s", setting_quote(setting_traits[setting].name).text, cause);
  print_line(stderr, LOG_WARN, HERE, text);
}

static enum log_level read_level(void) {
  static const char *const names[] = {"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"};
  const char *text = setting_text(SETTING_NCCL_DEBUG);
  if (text == NULL) return LOG_NONE;
  for (size_t level = 0; level < COUNT_OF(names); level++) {
    if (name_matches(text, strlen(text), names[level])) return (enum log_level)level;
  }
  if (name_matches(text, strlen(text), "ATTN")) return LOG_WARN;
  warn_of_setting(SETTING_NCCL_DEBUG, "not one of VERSION, WARN, INFO, ABORT and TRACE; the log stays off");
  return LOG_NONE;
}

static unsigned long subsystem_named(const char *word, size_t length) {
  static const char *const by_bit[] = {"INIT",      "COLL", "P2P",     "SHM",  "NET",     "GRAPH",
                                       "TUNING",    "ENV",  "ALLOC",   "CALL", "PROXY",   "NVLS",
                                       "BOOTSTRAP", "REG",  "PROFILE", "RAS",  "DESTROY", "ALLOC_HOST"};
  for (size_t bit = 0; bit < COUNT_OF(by_bit); bit++) {
    if (name_matches(word, length, by_bit[bit])) return 1UL << bit;
  }
  if (name_matches(word, length, "TUNE")) return LOG_TUNING;  // RCCL's README spells it so
  return name_matches(word, length, "ALL") ? ~0UL : 0;
}

static unsigned long read_subsystems(void) {
  const char *text = setting_text(SETTING_NCCL_DEBUG_SUBSYS);
  if (text == NULL) return LOG_INIT | LOG_BOOTSTRAP | LOG_ENV;
  bool inverted = text[0] == '^';
  unsigned long named = 0;
  for (const char *word = text + inverted; *(word += strspn(word, ", ")) != '\0'; word += strcspn(word, ", ")) {
    unsigned long bits = subsystem_named(word, strcspn(word, ", "));
    if (bits == 0) warn_of_setting(SETTING_NCCL_DEBUG_SUBSYS, "one of these is no subsystem, and is ignored");
    named |= bits;
  }
  return inverted ? ~named : named;
}

// Replaces %h, %p and %%.
static void expand_path(const char *pattern, char *path, size_t size) {
  char host[HOST_NAME_BYTES];
  host_name(host);
  path[0] = '\0';
  for (size_t used = 0; *pattern != '\0' && used + 1 < size; used = strlen(path)) {
    bool is_escape = pattern[0] == '%' && pattern[1] != '\0' && strchr("hp%", pattern[1]) != NULL;
    pattern += is_escape;
    if (is_escape && *pattern == 'h') {
      snprintf(path + used, size - used, "%s", host);
    } else if (is_escape && *pattern == 'p') {
      snprintf(path + used, size - used, "%d", getpid());
    } else {
      snprintf(path + used, size - used, "%c", *pattern);
    }
    pattern++;
  }
}

static FILE *open_file(void) {
  const char *pattern = setting_text(SETTING_NCCL_DEBUG_FILE);
  if (pattern == NULL) return NULL;
  char path[PATH_MAX];
  expand_path(pattern, path, sizeof path);
  // Appending keeps lines whole when several ranks name the same file.
  int fd = descriptor_avoid_standard(open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  // Each writer holds a shared lock, so only one that is alone discards what an earlier job has left.
  if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0) (void)!ftruncate(fd, 0);
  if (fd >= 0) flock(fd, LOCK_SH | LOCK_NB);
  FILE *file = fd >= 0 ? fdopen(fd, "a") : NULL;
  if (file == NULL) {
    char buffer[128];
    warn_of_setting(SETTING_NCCL_DEBUG_FILE, strerror_r(errno, buffer, sizeof buffer));
    if (fd >= 0) close(fd);
  }
  return file;
}

static bool is_new_notice(const char *text) {
  uint64_t hash = hash_text(0, text);
  for (size_t i = 0; i < min_size(state.notice_count, REMEMBERED_NOTICES); i++) {
    if (state.notices[i] == hash) return false;
  }
  state.notices[state.notice_count++ % REMEMBERED_NOTICES] = hash;
  return true;
}

// A forked child needs a file of its own only if the name depends on the process.
static void reopen_after_fork(void) {
  const char *pattern = setting_text(SETTING_NCCL_DEBUG_FILE);
  if (state.file == NULL || (pattern != NULL && strstr(pattern, "%p") != NULL)) log_reset();
}

static void configure(void) {
  lock_take(LOCK_LOG);
  lock_on_fork(LOCK_LOG, reopen_after_fork);
  if (!atomic_load_explicit(&state.configured, memory_order_relaxed)) {
    enum log_level level = read_level();
    atomic_store_explicit(&state.level, (int)level, memory_order_relaxed);
    atomic_store_explicit(&state.subsystems, level >= LOG_INFO ? read_subsystems() : 0, memory_order_relaxed);
    if (state.file != NULL) fclose(state.file);
    state.file = level >= LOG_WARN ? open_file() : NULL;
    if (conf_warnings()[0] != '\0' && is_new_notice(conf_warnings()))
      print_line(stderr, LOG_WARN, HERE, conf_warnings());
    atomic_store_explicit(&state.configured, true, memory_order_release);
  }
  lock_drop(LOCK_LOG);
}

void log_reset(void) { atomic_store_explicit(&state.configured, false, memory_order_relaxed); }

bool log_wants(enum log_level level, unsigned long subsystems) {
  if (!atomic_load_explicit(&state.configured, memory_order_acquire)) configure();
  if (atomic_load_explicit(&state.level, memory_order_relaxed) < (int)level) return false;
  return level < LOG_INFO || (atomic_load_explicit(&state.subsystems, memory_order_relaxed) & subsystems) != 0;
}

void log_remember(const char *text) {
  snprintf(thread_warning.text, MESSAGE_BYTES, "%s", text);
  thread_warning.is_own = true;
  lock_take(LOCK_LOG);
  memcpy(state.last_warning, thread_warning.text, MESSAGE_BYTES);
  lock_drop(LOCK_LOG);
}

static void emit(enum log_level level, bool is_notice, struct site site, const char *format, va_list arguments) {
  char text[MESSAGE_BYTES];
  vsnprintf(text, sizeof text, format, arguments);
  bool wanted = log_wants(level, ~0UL);
  if (level == LOG_WARN) log_remember(text);
  lock_take(LOCK_LOG);
  if (is_notice ? is_new_notice(text) : wanted) {
    print_line(!wanted ? stderr : state.file != NULL ? state.file : stdout, level, site, text);
  }
  lock_drop(LOCK_LOG);
}

void log_write(enum log_level level, struct site site, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  emit(level, false, site, format, arguments);
  va_end(arguments);
}

void log_notice(struct site site, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  emit(LOG_WARN, true, site, format, arguments);
  va_end(arguments);
}

const char *log_last_warning(void) {
  if (!thread_warning.is_own) {
    lock_take(LOCK_LOG);
    memcpy(thread_warning.text, state.last_warning, MESSAGE_BYTES);
    lock_drop(LOCK_LOG);
  }
  return thread_warning.text;
}
