#include "support/rank.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

enum { CLEAN_UP_MS = 30000 };

// Defined by support/heap.h, in the tests that include it.
__attribute__((weak)) long heap_blocks(void);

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

// libfabric's TCP providers leak a socket that they have accepted if the endpoint closes before its peer has spoken.
// Unlike the library's own, those stay open across exec.
static int count_accepted_by_provider(void) {
  int count = 0;
  for (int fd = 0; fd < 1024 && strcmp(network_name(), "OFI") == 0; fd++) {
    int protocol = 0, listens = 1;
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    count += protocol == IPPROTO_TCP && !listens && fcntl(fd, F_GETFD) == 0;
  }
  return count;
}

int count_descriptors(void) { return count_entries("/proc/self/fd", NULL) - count_accepted_by_provider(); }

int count_library_threads(void) { return count_entries("/proc/self/task", "tutti-"); }

// A root outlives a failed init until its timeout, to tell those still to come.
void check_nothing_is_left(int rank, int descriptors_before) {
  // An endpoint of this provider stays open after a failure, and over verbs so does each device.
  const char *provider = getenv("FI_PROVIDER");
  bool may_keep_descriptors =
      strcmp(network_name(), "OFI") == 0 && provider != NULL && strstr(provider, "ofi_rxm") != NULL;
  for (int waited_ms = 0;; waited_ms++, sleep_us(1000)) {
    int descriptors = count_descriptors() - descriptors_before, threads = count_library_threads();
    int mappings = count_lines_with("/proc/self/maps", "memfd:tutti");
    long blocks = heap_blocks != NULL ? heap_blocks() : 0;
    // The table of its descriptors is the one block that the library keeps.
    if ((descriptors == 0 || may_keep_descriptors) && threads == 0 && mappings == 0 && blocks <= 1) return;
    if (waited_ms < CLEAN_UP_MS) continue;
    check_failed(__FILE__, __LINE__, "rank %d has left %d descriptors, %d threads, %d mappings and %ld heap blocks",
                 rank, descriptors, threads, mappings, blocks);
  }
}
