#include "cli/plugin/child.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/command.h"
#include "plugin/library.h"

struct notebook *notebook;
static bool is_verbose;

void *child_share(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) return memory;
  complain("cannot map %zu bytes: %s", bytes, strerror(errno));
  exit(EXIT_FAILURE);
}

void child_note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(notebook->doing, sizeof notebook->doing - 1, format, arguments);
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
    if (is_verbose && !notebook->is_deciding) fprintf(stderr, "%s\n", text);
    return;
  }
  for (int i = 0; i < notebook->warnings; i++) {
    if (strcmp(notebook->warned[i], text) == 0) return;
  }
  if (notebook->warnings < NOTED_WARNINGS) memcpy(notebook->warned[notebook->warnings++], text, strlen(text));
}

int child_start_tuner(struct tuner *tuner, const struct release *release, int ranks, int nodes, struct cluster *out) {
  if (cluster_create(release, ranks, nodes, out) != STATUS_OK) {
    snprintf(notebook->ending, sizeof notebook->ending, "cannot be tried for lack of memory");
    _exit(EXIT_FAILURE);
  }
  struct tuner_cluster described = cluster_describe(out, child_log);
  child_note("init for %d ranks on %d nodes", ranks, nodes);
  return tuner_start(tuner, &described);
}

static void pose_as_rank(int rank) {
  static const char *const variables[] = {
      "RANK",      "LOCAL_RANK",   "OMPI_COMM_WORLD_RANK", "PMI_RANK",
      "PMIX_RANK", "SLURM_PROCID", "SLURM_LOCALID",        "OMPI_COMM_WORLD_LOCAL_RANK"};
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  char number[16];
  snprintf(number, sizeof number, "%d", rank);
  for (size_t i = 0; i < COUNT_OF(variables); i++) setenv(variables[i], number, 1);
  for (size_t i = 0; i < COUNT_OF(crashes); i++) signal(crashes[i], SIG_DFL);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!is_verbose) dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

static bool load(const char *name, const struct release *release, struct tuner *tuner) {
  void *library;
  child_note("the library's constructors");
  notebook->is_opened = plugin_open("tuner", name, &library) == STATUS_OK;
  if (!notebook->is_opened || tuner_find(library, release->oldest, release->newest, tuner) != STATUS_OK) {
    snprintf(notebook->refusal, sizeof notebook->refusal, "%s", status_message());
    return false;
  }
  notebook->version = tuner->version;
  child_note("reading its name");
  snprintf(notebook->name, sizeof notebook->name - 1, "%s", tuner->name);
  return true;
}

static void await(pid_t pid, int seconds) {
  int how = 0;
  int64_t deadline_ns = clock_now_ns() + seconds * SECOND_NS;
  while (waitpid(pid, &how, WNOHANG) == 0) {
    if (clock_now_ns() > deadline_ns) {
      kill(pid, SIGKILL);
      waitpid(pid, &how, 0);
      snprintf(notebook->ending, sizeof notebook->ending, "hangs (stopped after %d s)", seconds);
      return;
    }
    clock_sleep(MILLISECOND_NS);
  }
  if (notebook->is_finished || notebook->ending[0] != '\0') return;
  if (WIFSIGNALED(how)) {
    snprintf(notebook->ending, sizeof notebook->ending, "crashes (%s)", strsignal(WTERMSIG(how)));
  } else {
    snprintf(notebook->ending, sizeof notebook->ending, "ends the process (status %d)", WEXITSTATUS(how));
  }
}

bool child_run(const struct plugin_options *options, const struct release *release, int rank,
               void (*body)(struct tuner *tuner, void *context), void *context) {
  if (notebook == NULL) notebook = child_share(sizeof *notebook);
  notebook->version = 0;
  notebook->is_opened = notebook->is_deciding = notebook->is_finished = false;
  notebook->ending[0] = notebook->refusal[0] = '\0';
  is_verbose = options->is_verbose;
  signal(SIGCHLD, SIG_DFL);  // if inherited as ignored, the status would be lost
  fflush(NULL);
  pid_t pid = fork();
  if (pid < 0) {
    complain("cannot start a process: %s", strerror(errno));
    exit(EXIT_FAILURE);
  }
  if (pid == 0) {
    struct tuner tuner;
    pose_as_rank(rank);
    if (load(options->library, release, &tuner)) body(&tuner, context);
    fflush(NULL);
    notebook->is_finished = true;
    _exit(EXIT_SUCCESS);
  }
  await(pid, options->seconds);
  return notebook->is_finished && notebook->version != 0;
}
