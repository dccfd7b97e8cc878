#include "cli/launch/launch.h"

#include <fcntl.h>
#include <sched.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "cli/command.h"
#include "cli/launch/broker.h"
#include "cli/launch/cuda_hint.h"
#include "cli/launch/environment.h"
#include "cli/process.h"

// After a failure, the others get time to report what they saw, then a request to stop, then no choice.
#define REPORT_NS SECOND_NS
#define STOP_NS (5 * SECOND_NS)

static const int passed_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

struct supervisor {
  const struct local_job *job;
  pid_t launcher;
  pid_t *pids;  // 0 once a rank has ended
  int running, status;
  bool has_children;       // ranks, or programs that they have left behind
  bool was_asked_to_stop;  // by a signal
  int64_t deadline_ns;
  bool has_sent_term;
  void *terminated;  // a search tree of the pids of orphans that have had it
};

static int process_count(const struct local_job *job) { return max_int(job->ranks, 1); }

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
static _Noreturn void become_rank(const struct local_job *job, int rank, const sigset_t *mask, int report) {
  if (job->ranks > 0) {
    environment_set_number("RANK", rank);
    environment_set_number("LOCAL_RANK", rank);
  }
  if (job->binds) bind_to_share(rank, process_count(job));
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

static void signal_ranks(const struct supervisor *supervisor, int signal) {
  for (int rank = 0; rank < process_count(supervisor->job); rank++) {
    if (supervisor->pids[rank] > 0) kill(supervisor->pids[rank], signal);
  }
}

// -1 if the process is no running rank.
static int rank_of(const struct supervisor *supervisor, pid_t pid) {
  int rank = process_count(supervisor->job) - 1;
  while (rank >= 0 && supervisor->pids[rank] != pid) rank--;
  return pid > 0 ? rank : -1;
}

static int compare_pids(const void *a, const void *b) { return (int)((intptr_t)a - (intptr_t)b); }

// Each process gets TERM once, when it has no parent but the supervisor. So a wrapper that handles the signal stops its
// programs in its own way, and those of one that does not are next.
static void terminate_orphans(struct supervisor *supervisor) {
  struct process *processes;
  size_t count = processes_list(&processes);
  for (const struct process *process = processes; count > 0; process++, count--) {
    const void *key = (void *)(intptr_t)process->pid;  // NOLINT(performance-no-int-to-ptr)
    if (process->parent != getpid() || rank_of(supervisor, process->pid) >= 0 ||
        tfind(key, &supervisor->terminated, compare_pids) != NULL)
      continue;
    tsearch(key, &supervisor->terminated, compare_pids);
    kill(process->pid, SIGTERM);
  }
  free(processes);
}

static void note_failure(struct supervisor *supervisor, int status, int64_t grace_ns) {
  if (supervisor->status != 0) return;
  supervisor->status = status;
  if (grace_ns != NEVER_NS) supervisor->deadline_ns = clock_now_ns() + grace_ns;
}

static void start_ranks(struct supervisor *supervisor, const sigset_t *mask) {
  const struct local_job *job = supervisor->job;
  int report[2], error = pipe2(report, O_CLOEXEC) == 0 ? 0 : errno;
  bool has_pipe = error == 0;
  for (int rank = 0; rank < process_count(job) && error == 0; rank++) {
    pid_t pid = process_fork(SIGKILL);
    if (pid == 0) become_rank(job, rank, mask, report[1]);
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
  command_warn("cannot run %s: %s", job->command != NULL ? job->command[0] : "the ranks", strerror(error));
  note_failure(supervisor, error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, 0);
}

static void note_end(struct supervisor *supervisor, pid_t pid, int how) {
  int rank = rank_of(supervisor, pid);
  if (rank < 0) return;
  supervisor->pids[rank] = 0;
  supervisor->running--;
  if (process_exit_status(how) == 0) return;
  if (supervisor->status == 0 || supervisor->job->keeps_going) {
    char name[32] = "the program";
    if (supervisor->job->ranks > 0) snprintf(name, sizeof name, "rank %d", rank);
    command_warn("%s (pid %d) %s", name, pid, process_describe_ending(how).text);
  }
  note_failure(supervisor, process_exit_status(how), supervisor->job->keeps_going ? NEVER_NS : REPORT_NS);
}

// `first` has ended before any others that have.
static void reap(struct supervisor *supervisor, pid_t first) {
  int how;
  pid_t pid;
  if (first > 0 && waitpid(first, &how, WNOHANG) == first) note_end(supervisor, first, how);
  while ((pid = waitpid(-1, &how, WNOHANG)) > 0) note_end(supervisor, pid, how);
  supervisor->has_children = pid == 0;
}

// The terminal's keys reach the ranks by themselves.
static bool is_for_passing(const siginfo_t *info) { return info->si_code != SI_KERNEL || info->si_signo == SIGHUP; }

// A signal to the process group reaches the launcher too, which passes it here, so only that copy counts. A shell
// ignores the terminal's signals until its program ends, so these go to every process, as they do from the keys.
static void pass_on(struct supervisor *supervisor, const siginfo_t *info) {
  int signal = info->si_signo;
  struct sigaction inherited;
  sigaction(signal, NULL, &inherited);
  supervisor->was_asked_to_stop |= signal != SIGUSR1 && signal != SIGUSR2 && inherited.sa_handler != SIG_IGN;
  if (info->si_code == SI_KERNEL || (info->si_pid != supervisor->launcher && rank_of(supervisor, info->si_pid) < 0))
    return;
  if (signal == SIGINT || signal == SIGQUIT) {
    if (processes_signal(signal) == 0) signal_ranks(supervisor, signal);
  } else {
    signal_ranks(supervisor, signal);
  }
}

// What the ranks leave behind runs on after a job that has ended well and by itself, as it would without a launcher.
static bool is_over(const struct supervisor *supervisor) {
  bool is_cut_short = supervisor->status != 0 || supervisor->was_asked_to_stop;
  return supervisor->running == 0 && !(is_cut_short && supervisor->has_children);
}

static void await_ranks(struct supervisor *supervisor, const sigset_t *watched) {
  while (!is_over(supervisor)) {
    if (supervisor->running == 0 && supervisor->deadline_ns == NEVER_NS) supervisor->deadline_ns = clock_now_ns();
    int64_t left_ns = supervisor->deadline_ns - clock_now_ns();
    if (getppid() != supervisor->launcher || (left_ns <= 0 && supervisor->has_sent_term)) {
      signal_ranks(supervisor, SIGKILL);
      processes_kill();
      reap(supervisor, 0);
      return;
    }
    if (left_ns <= 0) {
      signal_ranks(supervisor, SIGTERM);
      supervisor->has_sent_term = true;
      supervisor->deadline_ns = clock_now_ns() + STOP_NS;
      continue;
    }
    if (supervisor->has_sent_term) terminate_orphans(supervisor);
    siginfo_t info;
    struct timespec timeout = clock_timespec(left_ns);
    int signal = sigtimedwait(watched, &info, &timeout);
    if (signal == SIGCHLD) {
      reap(supervisor, info.si_pid);
    } else if (signal > 0) {
      pass_on(supervisor, &info);
    }
  }
}

// Runs in a child of the launcher, so that somebody is left to end the job when the launcher is killed.
static _Noreturn void supervise(const struct local_job *job, pid_t launcher, const sigset_t *watched,
                                const sigset_t *original) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  struct supervisor supervisor = {job, launcher, calloc((size_t)process_count(job), sizeof(pid_t)),
                                  .deadline_ns = NEVER_NS};
  int listener = job->ranks > 0 ? broker_listen() : -1;
  if (supervisor.pids == NULL || (job->ranks > 0 && listener < 0)) _exit(EXIT_FAILURE);
  start_ranks(&supervisor, original);
  if (listener >= 0 && !broker_start(listener)) note_failure(&supervisor, EXIT_FAILURE, 0);
  await_ranks(&supervisor, watched);
  if (supervisor.status != 0 && !supervisor.was_asked_to_stop && job->command != NULL && job->fake_gpus == 0)
    cuda_hint(job->command, listener >= 0 && broker_has_seen_cuda_runtime());
  _exit(supervisor.status);
}

static int await_supervisor(pid_t supervisor, const sigset_t *watched) {
  int how = 0;
  while (waitpid(supervisor, &how, WNOHANG) == 0) {
    siginfo_t info;
    if (sigwaitinfo(watched, &info) > 0 && info.si_signo != SIGCHLD && is_for_passing(&info))
      kill(supervisor, info.si_signo);
  }
  if (WIFSIGNALED(how)) processes_kill();
  return process_exit_status(how);
}

int launch_local_job(const struct local_job *job) {
  int port_holder = job->ranks > 0 ? environment_describe_job(job->ranks) : -1;
  if ((job->ranks > 0 && port_holder < 0) || (job->uses_drop_in && !environment_use_drop_in()) ||
      (job->fake_gpus > 0 && !environment_use_fake_gpus(job->fake_gpus))) {
    return EXIT_FAILURE;
  }
  sigset_t watched, original;
  sigemptyset(&watched);
  sigaddset(&watched, SIGCHLD);
  for (size_t i = 0; i < COUNT_OF(passed_signals); i++) sigaddset(&watched, passed_signals[i]);
  sigprocmask(SIG_BLOCK, &watched, &original);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  pid_t launcher = getpid(), supervisor = process_fork(SIGCHLD);
  if (supervisor == 0) supervise(job, launcher, &watched, &original);
  if (supervisor < 0) command_warn("cannot run %s: %s", "the ranks", strerror(errno));
  int status = supervisor > 0 ? await_supervisor(supervisor, &watched) : EXIT_CANNOT_RUN;
  if (port_holder >= 0) close(port_holder);
  return status;
}
