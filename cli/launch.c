#include "cli/launch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/interface.h"
#include "cli/command.h"

// After a failure, the others get time to report what they saw, then a request to stop, then no choice.
#define REPORT_NS SECOND_NS
#define STOP_NS (5 * SECOND_NS)
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

static const int passed_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

struct supervisor {
  const struct local_job *job;
  pid_t *pids;  // 0 once a rank has ended
  int running, status;
  int64_t deadline_ns;
  int next_signal;
};

static void set_number(const char *name, int value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  setenv(name, text, 1);
}

static void add_to_list(const char *name, const char *first, const char *last) {
  const char *old = getenv(name);
  char *joined;
  if (old == NULL) old = "";
  if (asprintf(&joined, "%s%s%s%s", first, *old != '\0' && *first != '\0' ? ":" : "", old, last) < 0) return;
  setenv(name, joined + (joined[0] == ':'), 1);
  free(joined);
}

static bool use_drop_in(void) {
  char folder[PATH_MAX], library[PATH_MAX + 16];
  snprintf(folder, sizeof folder, "%s/tutti", library_folder());
  snprintf(library, sizeof library, "%s/libnccl.so.2", folder);
  if (access(library, R_OK) != 0) {
    complain("cannot find the drop-in library %s: %s", library, strerror(errno));
    return false;
  }
  add_to_list("LD_LIBRARY_PATH", folder, "");
  // Preloading beats a program's RPATH, but cannot take a path with spaces.
  add_to_list("LD_PRELOAD", "", ":");
  char *preload;
  if (asprintf(&preload, "%s%s", getenv("LD_PRELOAD"), strchr(library, ' ') != NULL ? "libnccl.so.2" : library) < 0)
    return false;
  setenv("LD_PRELOAD", preload, 1);
  free(preload);
  add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", "");
  return true;
}

// Returns a socket that keeps the root's port from other programs, though not from rank 0, or -1.
static int describe_job(int ranks) {
  union address root = interface_loopback();
  socklen_t bytes = address_bytes(&root);
  struct secret secret;
  int fd = socket(root.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0 || bind(fd, &root.any, bytes) != 0 || getsockname(fd, &root.any, &bytes) != 0 ||
      setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
      random_fill(&secret, sizeof secret) != STATUS_OK) {
    complain("cannot reserve a port on loopback: %s", strerror(errno));
    return -1;
  }
  char text[40];
  snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, secret.words[0], secret.words[1]);
  setenv("TUTTI_SECRET", text, 1);
  setenv("NCCL_COMM_ID", address_format(&root).text, 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  set_number("WORLD_SIZE", ranks);
  set_number("LOCAL_WORLD_SIZE", ranks);
  return fd;
}

static void bind_to_share(int rank, int ranks) {
  cpu_set_t allowed, share;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  int count = CPU_COUNT(&allowed), each = max_int(count / ranks, 1);
  CPU_ZERO(&share);
  for (size_t cpu = 0, index = 0; cpu < CPU_SETSIZE; cpu++) {
    if (CPU_ISSET(cpu, &allowed) && (int)index++ / each == rank % count) CPU_SET(cpu, &share);
  }
  sched_setaffinity(0, sizeof share, &share);
}

// Writes errno to `report` if the program cannot be run.
static _Noreturn void become_rank(const struct local_job *job, int rank, pid_t parent, const sigset_t *mask,
                                  int report) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  set_number("RANK", rank);
  set_number("LOCAL_RANK", rank);
  if (job->binds) bind_to_share(rank, job->ranks);
  int nothing = rank > 0 ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
  if (nothing >= 0) dup2(nothing, STDIN_FILENO);
  sigprocmask(SIG_SETMASK, mask, NULL);
  if (job->command == NULL) {
    close(report);
    exit(job->function(job->argument));
  }
  execvp(job->command[0], job->command);
  int error = errno;
  _exit(write(report, &error, sizeof error) >= 0 && error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static void signal_all(const struct supervisor *supervisor, int signal) {
  for (int rank = 0; rank < supervisor->job->ranks; rank++) {
    if (supervisor->pids[rank] > 0) kill(supervisor->pids[rank], signal);
  }
}

static void note_failure(struct supervisor *supervisor, int status, int64_t patience_ns) {
  if (supervisor->status != 0) return;
  supervisor->status = status;
  if (patience_ns != NEVER_NS) supervisor->deadline_ns = clock_now_ns() + patience_ns;
}

static void start_ranks(struct supervisor *supervisor, const sigset_t *mask) {
  const struct local_job *job = supervisor->job;
  pid_t parent = getpid();
  int report[2], error = pipe2(report, O_CLOEXEC) == 0 ? 0 : errno;
  bool has_pipe = error == 0;
  for (int rank = 0; rank < job->ranks && error == 0; rank++) {
    pid_t pid = fork();
    if (pid == 0) become_rank(job, rank, parent, mask, report[1]);
    if (pid < 0) error = errno;
    supervisor->pids[rank] = max_int(pid, 0);
    supervisor->running += pid > 0;
  }
  if (has_pipe) {
    close(report[1]);
    if (error == 0 && read(report[0], &error, sizeof error) != sizeof error) error = 0;
    close(report[0]);
  }
  if (error == 0) return;
  complain("cannot run %s: %s", job->command != NULL ? job->command[0] : "the ranks", strerror(error));
  note_failure(supervisor, error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, 0);
}

static void reap(struct supervisor *supervisor, pid_t pid) {
  int how, rank = 0;
  if ((pid = waitpid(pid, &how, WNOHANG)) <= 0) return;
  while (rank < supervisor->job->ranks && supervisor->pids[rank] != pid) rank++;
  if (rank == supervisor->job->ranks) return;
  supervisor->pids[rank] = 0;
  supervisor->running--;
  if (WIFEXITED(how) && WEXITSTATUS(how) == 0) return;
  if (supervisor->status == 0 || supervisor->job->keeps_going) {
    if (WIFSIGNALED(how))
      complain("rank %d (pid %d) was ended by signal %d (%s)", rank, pid, WTERMSIG(how), strsignal(WTERMSIG(how)));
    if (WIFEXITED(how)) complain("rank %d (pid %d) exited with status %d", rank, pid, WEXITSTATUS(how));
  }
  note_failure(supervisor, WIFSIGNALED(how) ? EXIT_SIGNALLED + WTERMSIG(how) : WEXITSTATUS(how),
               supervisor->job->keeps_going ? NEVER_NS : REPORT_NS);
}

static void supervise(struct supervisor *supervisor, const sigset_t *watched) {
  while (supervisor->running > 0) {
    int64_t left_ns = supervisor->deadline_ns - clock_now_ns();
    if (left_ns <= 0) {
      signal_all(supervisor, supervisor->next_signal);
      supervisor->next_signal = SIGKILL;
      supervisor->deadline_ns = clock_now_ns() + STOP_NS;
      continue;
    }
    siginfo_t info;
    struct timespec timeout = clock_timespec(left_ns);
    int signal = sigtimedwait(watched, &info, &timeout);
    if (signal == SIGCHLD) {
      reap(supervisor, info.si_pid);  // the first to end, where several have
      for (int before = -1; before != supervisor->running;) {
        before = supervisor->running;
        reap(supervisor, -1);
      }
    } else if (signal > 0 &&
               (info.si_code != SI_KERNEL || signal == SIGHUP)) {  // the terminal's keys reach the ranks too
      signal_all(supervisor, signal);
    }
  }
}

int launch_local_job(const struct local_job *job) {
  struct supervisor supervisor = {job, .deadline_ns = NEVER_NS, .next_signal = SIGTERM};
  int port_holder = describe_job(job->ranks);
  if (port_holder < 0 || (job->uses_drop_in && !use_drop_in())) return EXIT_FAILURE;
  supervisor.pids = calloc((size_t)job->ranks, sizeof(pid_t));
  if (supervisor.pids == NULL) return EXIT_FAILURE;
  sigset_t watched, original;
  sigemptyset(&watched);
  sigaddset(&watched, SIGCHLD);
  for (size_t i = 0; i < COUNT_OF(passed_signals); i++) sigaddset(&watched, passed_signals[i]);
  signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &original);
  fflush(NULL);
  start_ranks(&supervisor, &original);
  supervise(&supervisor, &watched);
  close(port_holder);
  free(supervisor.pids);
  return supervisor.status;
}
