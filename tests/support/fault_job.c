#include "support/fault_job.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { RANK_LIMIT_SECONDS = 200, CLEAN_UP_MS = 30000 };

const char *const host_layouts[3] = {"aaaa", "abcd", "abab"};
struct shared_state *job_shared;
int job_variant;

// Defined by support/heap.h, in the tests that include it.
__attribute__((weak)) long heap_blocks(void);

void sleep_us(int microseconds) {
  nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000L}, NULL);
}

void job_barrier(int counter, int count) {
  job_shared->counters[counter]++;
  AWAIT(job_shared->counters[counter] >= count);
}

void job_kill_self(int rank) {
  job_shared->is_killed[rank] = true;
  for (kill(getpid(), SIGKILL);;) pause();
}

bool job_has_printed(const char *text) {
  char printed[1 << 16];
  ssize_t bytes = pread(STDERR_FILENO, printed, sizeof printed, 0);
  return bytes > 0 && memmem(printed, (size_t)bytes, text, strlen(text)) != NULL;
}

ncclResult_t await_result(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress) {
    ncclResult_t refusal = ncclCommGetAsyncError(comm, &result);
    if (refusal != ncclSuccess) return refusal;
    if (result == ncclInProgress) sleep_us(100);
  }
  return result;
}

ncclResult_t await_error(ncclComm_t comm) {
  ncclResult_t result;
  AWAIT((result = await_result(comm, ncclInProgress)) != ncclSuccess);
  return result;
}

ncclResult_t init_without_blocking(struct rank *self) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return ncclCommInitRankConfig(&self->comm, self->ranks, self->id, self->rank, &config);
}

ncclResult_t sum_ranks(ncclComm_t comm, size_t count) {
  int rank, ranks;
  ncclResult_t result = ncclCommUserRank(comm, &rank);
  if (result == ncclSuccess) result = ncclCommCount(comm, &ranks);
  if (result != ncclSuccess) return result;
  int *values = malloc((count + 1) * sizeof *values);
  for (size_t i = 0; i < count; i++) values[i] = (rank + 1) * (int)(i % 1000 + 1);
  result = await_result(comm, ncclAllReduce(values, values, count, ncclInt32, ncclSum, comm, NULL));
  for (size_t i = 0; result == ncclSuccess && i < count; i++)
    CHECK(values[i] == ranks * (ranks + 1) / 2 * (int)(i % 1000 + 1));
  free(values);
  return result;
}

const char *rank_text(int rank, const char *rest) {
  static _Thread_local char text[512];
  char host[64] = "";
  gethostname(host, sizeof host - 1);
  AWAIT(job_shared->pids[rank] != 0);  // the rank may not have started yet
  snprintf(text, sizeof text, "rank %d (host %.*s, pid %d)%s", rank, (int)strcspn(host, "."), host,
           job_shared->pids[rank], rest);
  return text;
}

static int count_lines_with(const char *path, const char *part) {
  FILE *file = fopen(path, "r");
  if (file == NULL) return 0;  // a thread that has just ended
  int count = 0;
  for (char line[512]; fgets(line, sizeof line, file) != NULL;) count += strstr(line, part) != NULL;
  fclose(file);
  return count;
}

// With a `name`, counts the threads that have it in theirs.
static int count_entries(const char *folder, const char *name) {
  DIR *entries = opendir(folder);
  CHECK(entries != NULL);
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(entries)) != NULL;) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s/comm", folder, entry->d_name);
    if (entry->d_name[0] != '.') count += name != NULL ? count_lines_with(path, name) : 1;
  }
  closedir(entries);
  return count;
}

int count_descriptors(void) { return count_entries("/proc/self/fd", NULL); }

int count_library_threads(void) { return count_entries("/proc/self/task", "tutti-"); }

// A root outlives a failed init until its timeout, to tell those still to come.
static void check_nothing_is_left(int rank, int descriptors_before) {
  for (int waited_ms = 0;; waited_ms++, sleep_us(1000)) {
    int descriptors = count_descriptors() - descriptors_before, threads = count_library_threads();
    int mappings = count_lines_with("/proc/self/maps", "memfd:tutti");
    long blocks = heap_blocks != NULL ? heap_blocks() : 0;
    // The table of its descriptors is the one block that the library keeps.
    if (descriptors == 0 && threads == 0 && mappings == 0 && blocks <= 1) return;
    if (waited_ms < CLEAN_UP_MS) continue;
    check_failed(__FILE__, __LINE__, "rank %d has left %d descriptors, %d threads, %d mappings and %ld heap blocks",
                 rank, descriptors, threads, mappings, blocks);
  }
}

struct seat {
  const struct fault_job *job;
  struct rank self;
};

static void *play(void *argument) {
  const struct fault_job *job = ((struct seat *)argument)->job;
  struct rank *self = &((struct seat *)argument)->self;
  if (job->prepare != NULL) job->prepare(self->rank);
  if (self->rank == 0) {
    CHECK_OK(ncclGetUniqueId(&job_shared->id));
    job_shared->has_id = true;
  }
  AWAIT(job_shared->has_id);
  self->id = job_shared->id;
  if (!job->joins_itself && self->rank < self->ranks) {
    ncclResult_t started = job->is_non_blocking ? init_without_blocking(self)
                                                : ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank);
    CHECK_OK(await_result(self->comm, started));
    job_barrier(COUNTERS - 1, self->ranks);  // so that no fault reaches a rank that is still in init
  }
  job->body(self);
  CHECK_OK(ncclCommDestroy(self->comm));
  return NULL;
}

// The body has a thread of its own, since the library keeps memory for a thread's groups until the thread ends.
static _Noreturn void be_rank(const struct fault_job *job, int rank) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(RANK_LIMIT_SECONDS);
  setenv("NCCL_HOSTID", (char[]){job->hosts[rank], '\0'}, 1);
  job_shared->pids[rank] = getpid();
  int descriptors = count_descriptors();
  struct seat seat = {job, {rank, (int)strlen(job->hosts) - job->spare_ranks, .context = job->context}};
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, play, &seat) == 0);
  pthread_join(thread, NULL);
  check_nothing_is_left(rank, descriptors);
  exit(0);
}

// Adopts the ranks' own children too, and so returns only when no process is left.
static void oversee(struct rank *overseer) {
  const struct fault_job *job = overseer->context;
  int ranks = (int)strlen(job->hosts);
  job_shared = mmap(NULL, sizeof *job_shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(job_shared != MAP_FAILED && ranks <= JOB_MOST_RANKS && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  job_variant = job->variant;
  for (int rank = 0; rank < ranks; rank++) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) be_rank(job, rank);
  }
  int how;
  for (pid_t pid; (pid = waitpid(-1, &how, WUNTRACED)) > 0;) {
    int rank = 0;
    while (rank < ranks && job_shared->pids[rank] != pid) rank++;
    if (rank < ranks && WIFSTOPPED(how)) {
      job_shared->has_stopped[rank] = true;
      sleep_us(job->pause_ms * 1000);
      if (job->pause_ms > 0) kill(pid, SIGCONT);
    } else if (how != 0 &&
               !(rank < ranks && job_shared->is_killed[rank] && WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL)) {
      check_failed(__FILE__, __LINE__, "rank %d of %s, variant %d, %s (wait status %#x)", rank, job->hosts,
                   job->variant, WIFSIGNALED(how) && WTERMSIG(how) == SIGALRM ? "hung" : "failed", how);
    } else if (rank < ranks) {
      job_shared->has_ended[rank] = true;
    }
  }
  CHECK(errno == ECHILD);
}

const char *run_fault_job(const struct fault_job *job) {
  return run_job(&(struct job){1, oversee, job, .joins_itself = true, .settings = job->settings});
}
