// What it costs a rank to join a job and reduce in it. Runs under any launcher; rank 0 prints a row of a table.
#include <dirent.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tutti/tutti.h"

enum { LARGE_COUNT = 1 << 18 };

// Memory and descriptors are what the library has added since before init.
enum figure { START_MS, READY_MS, SMALL_MS, LARGE_MS, READY_KIB, USED_KIB, READY_FDS, USED_FDS, FIGURES };

static void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "scale: %s\n", ncclGetLastError(NULL));
  exit(EXIT_FAILURE);
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);  // which ranks on different machines have in common
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / MILLISECOND_NS;
}

// Private pages, and this process's share of those that it shares with other ranks.
static double memory_kib(void) {
  FILE *file = fopen("/proc/self/smaps_rollup", "r");
  double total = 0;
  for (char line[256]; file != NULL && fgets(line, sizeof line, file) != NULL;) {
    if (strncmp(line, "Pss_Anon:", 9) == 0 || strncmp(line, "Pss_Shmem:", 10) == 0)
      total += strtod(strchr(line, ':') + 1, NULL);
  }
  if (file != NULL) fclose(file);
  return total;
}

static double descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  int count = 0;
  while (folder != NULL && readdir(folder) != NULL) count++;
  if (folder != NULL) closedir(folder);
  return count;
}

// Returns the time that it took.
static double reduce(ncclComm_t comm, int *values, int count) {
  int rank, ranks;
  check(ncclCommUserRank(comm, &rank));
  check(ncclCommCount(comm, &ranks));
  for (int i = 0; i < count; i++) values[i] = i % 1000 + rank;
  double start = now_ms();
  check(ncclAllReduce(values, values, (size_t)count, ncclInt, ncclSum, comm, NULL));
  double elapsed = now_ms() - start;
  for (int i = 0; i < count; i++) {
    if (values[i] == i % 1000 * ranks + ranks * (ranks - 1) / 2) continue;
    fprintf(stderr, "scale: rank %d has the wrong sum in element %d\n", rank, i);
    exit(EXIT_FAILURE);
  }
  return elapsed;
}

int main(int argc, char **argv) {
  if (argc > 1) {
    bool wants_heading = strcmp(argv[1], "--heading") == 0;
    puts(wants_heading
             ? "Times are the slowest rank's. Init counts from when the last rank calls it; the AllReduces are the\n"
               "first of their size. Memory is the mean, and descriptors the most, that init and they add.\n"
               "                  time in ms               KiB a rank        descriptors\n"
               "links ranks      init     4 B   1 MiB     init  reduced     init  reduced"
             : "Usage: tutti run -n N -- scale, or scale --heading");
    return wants_heading ? EXIT_SUCCESS : 2;
  }
  static int values[LARGE_COUNT];
  memset(values, 1, sizeof values);
  double own[FIGURES], most[FIGURES], sum[FIGURES], base_kib = memory_kib(), base_fds = descriptors();
  ncclComm_t comm;
  own[START_MS] = now_ms();
  check(tuttiCommInitFromEnv(&comm));
  own[READY_MS] = now_ms();
  own[READY_KIB] = memory_kib() - base_kib;
  own[READY_FDS] = descriptors() - base_fds;
  own[SMALL_MS] = reduce(comm, values, 1);
  own[LARGE_MS] = reduce(comm, values, LARGE_COUNT);
  tuttiCallInfo_t call = TUTTI_CALL_INFO_INITIALIZER;
  check(tuttiCommGetLastCall(comm, &call));
  reduce(comm, values, 1);  // so that every rank has touched its share before anyone counts
  own[USED_KIB] = memory_kib() - base_kib;
  own[USED_FDS] = descriptors() - base_fds;

  int rank, ranks;
  check(ncclCommUserRank(comm, &rank));
  check(ncclCommCount(comm, &ranks));
  check(ncclAllReduce(own, most, FIGURES, ncclDouble, ncclMax, comm, NULL));
  check(ncclAllReduce(own, sum, FIGURES, ncclDouble, ncclSum, comm, NULL));
  if (rank == 0) {
    printf("%-5s %5d  %8.1f%8.1f%8.1f %8.0f %8.0f %8.0f %8.0f\n", call.transport, ranks,
           most[READY_MS] - most[START_MS], most[SMALL_MS], most[LARGE_MS], sum[READY_KIB] / ranks,
           sum[USED_KIB] / ranks, most[READY_FDS], most[USED_FDS]);
  }
  check(ncclCommDestroy(comm));
  return EXIT_SUCCESS;
}
