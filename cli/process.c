#include "cli/process.h"

#include <ctype.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"

enum { MOST_KILL_ROUNDS = 200 };

pid_t process_fork(int orphan_signal) {
  // While SIGCHLD is ignored, a child's status is lost. Setting the default again would drop a signal that is pending.
  struct sigaction action;
  if (sigaction(SIGCHLD, NULL, &action) == 0 && action.sa_handler == SIG_IGN) signal(SIGCHLD, SIG_DFL);
  fflush(NULL);
  pid_t parent = getpid(), pid = fork();
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, orphan_signal);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  return 0;
}

static bool has_ended(pid_t pid) {
  siginfo_t info = {0};
  return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

bool process_await(pid_t pid, int64_t limit_ns, bool (*pause)(const void *context), const void *context) {
  int64_t deadline_ns = clock_now_ns() + limit_ns;
  while (!has_ended(pid)) {
    if (clock_now_ns() >= deadline_ns || !pause(context)) return has_ended(pid);
  }
  return true;
}

// The leader is reaped last, so that its id cannot pass to another process while its group is being ended.
int process_finish(pid_t pid, bool is_group) {
  int how = 0;
  kill(is_group ? -pid : pid, SIGKILL);
  waitpid(pid, &how, 0);
  return how;
}

int process_exit_status(int how) { return WIFSIGNALED(how) ? EXIT_SIGNALLED + WTERMSIG(how) : WEXITSTATUS(how); }

struct process_ending process_describe_ending(int how) {
  struct process_ending out;
  if (WIFSIGNALED(how)) {
    snprintf(out.text, sizeof out.text, "was ended by signal %d (%s)", WTERMSIG(how), strsignal(WTERMSIG(how)));
  } else {
    snprintf(out.text, sizeof out.text, "exited with status %d", WEXITSTATUS(how));
  }
  return out;
}

// The command's name, in parentheses, may hold any character. A zombie counts while it has other threads.
static bool read_process(const char *path, struct process *out) {
  char line[512], state;
  int threads;
  FILE *file = fopen(path, "re");
  if (file == NULL) return false;
  line[fread(line, 1, sizeof line - 1, file)] = '\0';
  fclose(file);
  const char *rest = strrchr(line, ')');
  *out = (struct process){.pid = atoi(line)};
  return rest != NULL &&
         sscanf(rest, ") %c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %d", &state, &out->parent,
                &threads) == 3 &&
         (state != 'Z' || threads > 1);
}

// Moves the children of `parent` among those from `found` on to that place, and returns the place after them.
static size_t gather_children(struct process *all, size_t count, size_t found, pid_t parent) {
  for (size_t i = found; i < count; i++) {
    if (all[i].parent != parent) continue;
    struct process child = all[i];
    all[i] = all[found];
    all[found++] = child;
  }
  return found;
}

size_t processes_list(struct process **out) {
  *out = NULL;
  struct process self;
  glob_t files;
  // The numbers in a /proc of another namespace would name strangers.
  if (!read_process("/proc/self/stat", &self) || self.pid != getpid() ||
      glob("/proc/[0-9]*/stat", GLOB_NOSORT, NULL, &files) != 0) {
    return 0;
  }
  struct process *all = *out = calloc(files.gl_pathc, sizeof *all);
  size_t count = 0;
  for (size_t i = 0; all != NULL && i < files.gl_pathc; i++) count += read_process(files.gl_pathv[i], &all[count]);
  globfree(&files);
  size_t found = gather_children(all, count, 0, self.pid);
  for (size_t i = 0; i < found; i++) {
    size_t before = found;
    found = gather_children(all, count, found, all[i].pid);
    all[i].has_children = found > before;
  }
  return found;
}

uint64_t process_command(pid_t pid) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
  FILE *file = fopen(path, "re");
  uint64_t hash = 0;
  for (int byte; file != NULL && (byte = getc(file)) != EOF;) {
    if (!isdigit(byte)) hash = hash_mix(hash, (uint64_t)byte);
  }
  if (file != NULL) fclose(file);
  return hash;
}

size_t processes_signal(int signal) {
  struct process *processes;
  size_t count = processes_list(&processes), signalled = 0;
  for (size_t i = 0; i < count; i++) signalled += kill(processes[i].pid, signal) == 0;
  free(processes);
  return signalled;
}

void processes_kill(void) {
  for (int round = 0; round < MOST_KILL_ROUNDS && processes_signal(SIGKILL) > 0; round++)
    clock_sleep(10 * MILLISECOND_NS);
}
