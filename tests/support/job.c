#include "support/job.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support/rank.h"
#include "support/testing.h"

// A rank's limit is the shorter, so that the supervisor can name one that hangs.
enum { RANK_LIMIT_SECONDS = 230, JOB_LIMIT_SECONDS = 240 };

const char *const host_layouts[3] = {"aaaa", "abcd", "abab"};
struct shared_state *job_shared;
int job_variant;

// All of the shared memory, including the part that only the runner uses.
static struct {
  struct shared_state for_bodies;
  sem_t has_id;  // posted once for each rank
  atomic_bool is_killed[JOB_MOST_RANKS];
} * shared;

void check_failed(const char *file, int line, const char *format, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fflush(stdout);
  fprintf(stderr, "%s:%d: check failed: %s\n", file, line, text);
  _exit(1);
}

void check_result(const char *file, int line, const char *call, ncclResult_t got, ncclResult_t wanted,
                  const char *text) {
  if (got == wanted && (text == NULL || strstr(ncclGetLastError(NULL), text) != NULL)) return;
  check_failed(file, line, "%s gave %d, \"%s\"; wanted %d, \"%s\"", call, got, ncclGetLastError(NULL), wanted,
               text != NULL ? text : "");
}

const char *network_name(void) {
  const char *setting = getenv("TUTTI_NET");
  return setting != NULL && strcmp(setting, "ofi") == 0 ? "OFI" : "TCP";
}

// TUTTI_TEST_FILTER picks a program's tests by name, with * and ? as wildcards.
__attribute__((constructor)) static void filter_tests(void) { cmocka_set_test_filter(getenv("TUTTI_TEST_FILTER")); }

int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)) != NULL; text++) count++;
  return count;
}

void sleep_us(int microseconds) {
  nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000L}, NULL);
}

void job_barrier(int counter, int count) {
  job_shared->counters[counter]++;
  AWAIT(job_shared->counters[counter] >= count);
}

void job_kill_self(int rank) {
  shared->is_killed[rank] = true;
  for (kill(getpid(), SIGKILL);;) pause();
}

bool job_has_printed(const char *text) {
  char printed[1 << 16];
  ssize_t bytes = pread(STDERR_FILENO, printed, sizeof printed, 0);
  return bytes > 0 && memmem(printed, (size_t)bytes, text, strlen(text)) != NULL;
}

// Including the spare ones.
static int count_ranks(const struct job *job) { return job->ranks > 0 ? job->ranks : (int)strlen(job->hosts); }

static void publish_id(const struct job *job) {
  CHECK_OK(ncclGetUniqueId(&job_shared->id));
  for (int rank = 0; rank < count_ranks(job); rank++) CHECK(sem_post(&shared->has_id) == 0);
}

struct rank_arguments {
  const struct job *job;
  int rank;
};

static void *run_rank(void *argument) {
  const struct rank_arguments *arguments = argument;
  const struct job *job = arguments->job;
  struct rank self = {arguments->rank, count_ranks(job) - job->spare_ranks, .context = job->context};
  job_shared->pids[self.rank] = getpid();
  if (job->prepare != NULL) job->prepare(self.rank);
  if (job->rank_0_makes_id && self.rank == 0) publish_id(job);
  while (sem_wait(&shared->has_id) != 0) CHECK(errno == EINTR);
  self.id = job_shared->id;
  if (!job->joins_itself && self.rank < self.ranks) {
    ncclResult_t started = job->is_non_blocking ? init_without_blocking(&self)
                                                : ncclCommInitRank(&self.comm, self.ranks, self.id, self.rank);
    CHECK_OK(job->is_non_blocking ? await_result(self.comm, started) : started);
    if (job->waits_after_init) job_barrier(JOB_COUNTERS - 1, self.ranks);
  }
  job->body(&self);
  CHECK_OK(ncclCommDestroy(self.comm));
  return NULL;
}

static void run_threads(const struct job *job) {
  struct rank_arguments arguments[JOB_MOST_RANKS];
  pthread_t threads[JOB_MOST_RANKS];
  int ranks = count_ranks(job);
  if (!job->rank_0_makes_id) publish_id(job);
  for (int rank = 0; rank < ranks; rank++) {
    arguments[rank] = (struct rank_arguments){job, rank};
    CHECK(pthread_create(&threads[rank], NULL, run_rank, &arguments[rank]) == 0);
  }
  for (int rank = 0; rank < ranks; rank++) pthread_join(threads[rank], NULL);
}

static _Noreturn void run_process(const struct job *job, int rank) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(RANK_LIMIT_SECONDS);
  if (job->hosts != NULL) setenv("NCCL_HOSTID", (char[]){job->hosts[rank], '\0'}, 1);
  struct rank_arguments arguments = {job, rank};
  if (job->checks_cleanup) {
    // The body has a thread of its own, since the library keeps memory for a thread's groups until the thread ends.
    int descriptors = count_descriptors();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run_rank, &arguments) == 0);
    pthread_join(thread, NULL);
    check_nothing_is_left(rank, descriptors);
  } else {
    run_rank(&arguments);
  }
  exit(0);
}

// Takes note of a wait status. The process is a rank, or a rank's orphan, which counts as rank -1.
static void handle_child(const struct job *job, pid_t pid, int how) {
  int rank = count_ranks(job) - 1;
  while (rank >= 0 && job_shared->pids[rank] != pid) rank--;
  bool is_killed = rank >= 0 && shared->is_killed[rank] && WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL;
  if (rank >= 0 && WIFSTOPPED(how)) {
    job_shared->has_stopped[rank] = true;
    sleep_us(job->pause_ms * 1000);
    if (job->pause_ms > 0) kill(pid, SIGCONT);
  } else if (how != 0 && !is_killed) {
    check_failed(__FILE__, __LINE__, "rank %d on hosts \"%s\", variant %d, %s (wait status %#x)", rank,
                 job->hosts != NULL ? job->hosts : "", job->variant,
                 WIFSIGNALED(how) && WTERMSIG(how) == SIGALRM ? "hung" : "failed", how);
  } else if (rank >= 0) {
    job_shared->has_ended[rank] = true;
  }
}

// The ranks are forked before the id starts a thread, which ThreadSanitizer insists on.
static void run_processes(const struct job *job) {
  // This adopts the ranks' own children, so that the job ends only when no process is left. qemu-user cannot do it.
  if (job->checks_cleanup) CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  for (int rank = 0; rank < count_ranks(job); rank++) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) run_process(job, rank);
  }
  if (!job->rank_0_makes_id) publish_id(job);
  int how;
  for (pid_t pid; (pid = waitpid(-1, &how, WUNTRACED)) > 0;) handle_child(job, pid, how);
  CHECK(errno == ECHILD);
}

static _Noreturn void supervise(const struct job *job, int output) {
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
  for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++) signal(crashes[i], SIG_DFL);  // cmocka catches them
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(JOB_LIMIT_SECONDS);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  for (const char *const *setting = job->settings; setting != NULL && *setting != NULL; setting++)
    putenv((char *)*setting);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(shared != MAP_FAILED && sem_init(&shared->has_id, true, 0) == 0);
  job_shared = &shared->for_bodies;
  job_variant = job->variant;
  (job->as_threads ? run_threads : run_processes)(job);
  exit(0);
}

const char *run_job(const struct job *job) {
  static char printed[1 << 20];
  int output = memfd_create("output", 0), how;
  assert_true(output >= 0 && count_ranks(job) <= JOB_MOST_RANKS && fcntl(output, F_SETFL, O_APPEND) == 0);
  assert_false(job->as_threads && (job->hosts != NULL || job->pause_ms > 0 || job->checks_cleanup));
  fflush(NULL);
  pid_t pid = fork();
  if (pid == 0) supervise(job, output);
  assert_int_equal(waitpid(pid, &how, 0), pid);
  ssize_t bytes = pread(output, printed, sizeof printed - 1, 0);
  close(output);
  printed[bytes > 0 ? bytes : 0] = '\0';
  if (how != 0) {
    fputs(printed, stderr);
    fail_msg("the job of %d ranks %s", count_ranks(job),
             WIFSIGNALED(how) && WTERMSIG(how) == SIGALRM ? "hung" : "failed");
  }
  return printed;
}
