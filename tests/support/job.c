#include "support/job.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/testing.h"

enum { MOST_RANKS = 256, TIME_LIMIT_SECONDS = 240 };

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

int count_of(const char *text, const char *part) {
  int count = 0;
  for (; (text = strstr(text, part)) != NULL; text++) count++;
  return count;
}

struct seat {
  const struct job *job;
  struct rank self;
};

static void *play(void *argument) {
  struct seat *seat = argument;
  struct rank *self = &seat->self;
  if (!seat->job->joins_itself) CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
  seat->job->body(self);
  CHECK_OK(ncclCommDestroy(self->comm));
  return NULL;
}

static void run_threads(const struct job *job) {
  static struct seat seats[MOST_RANKS];
  pthread_t threads[MOST_RANKS];
  ncclUniqueId id;
  CHECK_OK(ncclGetUniqueId(&id));
  for (int rank = 0; rank < job->ranks; rank++) {
    seats[rank] = (struct seat){job, {rank, job->ranks, id, .context = job->context}};
    CHECK(pthread_create(&threads[rank], NULL, play, &seats[rank]) == 0);
  }
  for (int rank = 0; rank < job->ranks; rank++) pthread_join(threads[rank], NULL);
}

// The ranks are forked before the id starts a thread, which ThreadSanitizer insists on.
static void run_processes(const struct job *job) {
  int ids[2];
  CHECK(pipe(ids) == 0);
  for (int rank = 0; rank < job->ranks; rank++) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (job->hosts != NULL) setenv("NCCL_HOSTID", (char[]){job->hosts[rank], '\0'}, 1);
    struct seat seat = {job, {rank, job->ranks, .context = job->context}};
    CHECK(read(ids[0], &seat.self.id, sizeof seat.self.id) == sizeof seat.self.id);
    play(&seat);
    exit(0);
  }
  ncclUniqueId id;
  CHECK_OK(ncclGetUniqueId(&id));
  for (int rank = 0; rank < job->ranks; rank++) CHECK(write(ids[1], &id, sizeof id) == sizeof id);
  for (int how; wait(&how) > 0;) {
    if (how != 0) check_failed(__FILE__, __LINE__, "a rank ended with wait status %#x", how);
  }
}

static _Noreturn void supervise(const struct job *job, int output) {
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
  for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++) signal(crashes[i], SIG_DFL);  // cmocka catches them
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(TIME_LIMIT_SECONDS);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  for (const char *const *setting = job->settings; setting != NULL && *setting != NULL; setting++)
    putenv((char *)*setting);
  (job->as_threads ? run_threads : run_processes)(job);
  exit(0);
}

const char *run_job(const struct job *job) {
  static char printed[1 << 20];
  int output = memfd_create("output", 0), how;
  assert_true(output >= 0 && job->ranks <= MOST_RANKS && fcntl(output, F_SETFL, O_APPEND) == 0);
  fflush(NULL);
  pid_t pid = fork();
  if (pid == 0) supervise(job, output);
  assert_int_equal(waitpid(pid, &how, 0), pid);
  ssize_t bytes = pread(output, printed, sizeof printed - 1, 0);
  close(output);
  printed[bytes > 0 ? bytes : 0] = '\0';
  if (how != 0) {
    fputs(printed, stderr);
    fail_msg("the job of %d ranks %s", job->ranks, WIFSIGNALED(how) && WTERMSIG(how) == SIGALRM ? "hung" : "failed");
  }
  return printed;
}
