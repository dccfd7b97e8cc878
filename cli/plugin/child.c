#include "cli/plugin/child.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/process.h"
#include "plugin/library.h"

struct child_state *child;
static bool is_verbose;

void *child_share(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) return memory;
  command_warn("cannot map %zu bytes: %s", bytes, strerror(errno));
  exit(EXIT_FAILURE);
}

void child_note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(child->doing, sizeof child->doing - 1, format, arguments);
  va_end(arguments);
}

void child_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
  (void)subsystems, (void)file, (void)line;
  // Formatted even when unwanted, since a bad format is a crash under NCCL_DEBUG=INFO.
  char text[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (level != LOG_WARN) {
    if (is_verbose && !child->is_deciding) fprintf(stderr, "%s\n", text);
    return;
  }
  for (int i = 0; i < child->warnings; i++) {
    if (strcmp(child->warned[i], text) == 0) return;
  }
  if (child->warnings < NOTED_WARNINGS) memcpy(child->warned[child->warnings++], text, strlen(text));
}

int child_start_tuner(struct tuner *tuner, const struct release *release, int ranks, int nodes, struct cluster *out) {
  if (cluster_create(release, ranks, nodes, out) != STATUS_OK) {
    snprintf(child->ending, sizeof child->ending, "cannot be tried for lack of memory");
    _exit(EXIT_FAILURE);
  }
  struct tuner_cluster described = cluster_describe(out, child_log);
  child_note("init for %d ranks on %d nodes", ranks, nodes);
  return tuner_start(tuner, &described);
}

static void isolate(void) {
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  for (size_t i = 0; i < COUNT_OF(crashes); i++) signal(crashes[i], SIG_DFL);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  if (!is_verbose) dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

static bool load(const char *name, const struct release *release, struct tuner *tuner) {
  void *library;
  child_note("the library's constructors");
  child->is_opened = plugin_open("tuner", name, &library) == STATUS_OK;
  if (!child->is_opened || tuner_find(library, release->oldest, release->newest, tuner) != STATUS_OK) {
    snprintf(child->load_error, sizeof child->load_error, "%s", status_message());
    return false;
  }
  child->version = tuner->version;
  child_note("reading its name");
  snprintf(child->name, sizeof child->name - 1, "%s", tuner->name);
  return true;
}

static bool pause_briefly(const void *unused) {
  (void)unused;
  clock_sleep(MILLISECOND_NS);
  return true;
}

static void await(pid_t pid, int seconds) {
  bool has_ended = process_await(pid, seconds * SECOND_NS, pause_briefly, NULL);
  int how = process_finish(pid, false);
  if (!has_ended) snprintf(child->ending, sizeof child->ending, "hangs (stopped after %d s)", seconds);
  if (child->is_finished || child->ending[0] != '\0') return;
  if (WIFSIGNALED(how)) {
    snprintf(child->ending, sizeof child->ending, "crashes (%s)", strsignal(WTERMSIG(how)));
  } else {
    snprintf(child->ending, sizeof child->ending, "ends the process (status %d)", WEXITSTATUS(how));
  }
}

bool child_run(const struct plugin_options *options, const struct release *release, struct pose pose,
               void (*body)(struct tuner *tuner, void *context), void *context) {
  if (child == NULL) child = child_share(sizeof *child);
  child->version = 0;
  child->is_opened = child->is_deciding = child->is_finished = false;
  child->ending[0] = child->load_error[0] = '\0';
  child->reads = (struct pose_reads){0};
  is_verbose = options->is_verbose;
  pose_prepare();
  pid_t pid = process_fork(SIGKILL);
  if (pid < 0) {
    command_warn("cannot start a process: %s", strerror(errno));
    exit(EXIT_FAILURE);
  }
  if (pid == 0) {
    struct tuner tuner;
    isolate();
    pose_take(pose, &child->is_deciding, &child->reads);
    if (load(options->library, release, &tuner)) body(&tuner, context);
    fflush(NULL);
    child->is_finished = true;
    _exit(EXIT_SUCCESS);
  }
  await(pid, options->seconds);
  return child->is_finished && child->version != 0;
}
