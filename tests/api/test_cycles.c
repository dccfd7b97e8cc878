// Making, using and ending communicators over and over leaves the process as it was. Usage: test_cycles [CYCLES]
#include <malloc.h>
#include <unistd.h>

#include "support/heap.h"
#include "support/rank.h"
#include "support/testing.h"

enum { WARM_UP = 50, SLACK_KIB = 1024 };
static int cycles = 300;

struct footprint {
  long descriptors, blocks, resident_kib;
};

static struct footprint measure(void) {
  char text[128] = "";
  malloc_trim(0);
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file != NULL && fgets(text, sizeof text, file) != NULL);
  fclose(file);
  return (struct footprint){count_descriptors(), heap_blocks(),
                            strtol(strchr(text, ' '), NULL, 10) * getpagesize() / 1024};
}

static void live_once(struct rank *self, int cycle) {
  if (self->rank == 0 && cycle > 1) CHECK_OK(ncclGetUniqueId(&job_shared->id));
  job_barrier(0, cycle * self->ranks);
  ncclComm_t comm, child = NULL;
  CHECK_OK(ncclCommInitRank(&comm, self->ranks, job_shared->id, self->rank));
  if (cycle % 10 == 0) CHECK_OK(ncclCommSplit(comm, 0, 0, &child, NULL));
  CHECK_OK(sum_ranks(child != NULL ? child : comm, cycle % 4 == 0 ? 10000 : 2));
  CHECK_OK(cycle % 3 == 0 ? ncclCommAbort(comm) : ncclCommDestroy(comm));
  CHECK_OK(ncclCommDestroy(child));
}

// The root ends a moment after its last guest has gone.
static struct footprint measure_at_rest(struct rank *self, int times) {
  job_barrier(1, times * self->ranks);
  AWAIT(count_library_threads() == 0);
  return measure();
}

static void live_many_times(struct rank *self) {
  for (int cycle = 1; cycle <= WARM_UP; cycle++) live_once(self, cycle);
  struct footprint before = measure_at_rest(self, 1);
  for (int cycle = 1; cycle <= cycles; cycle++) live_once(self, WARM_UP + cycle);
  struct footprint after = measure_at_rest(self, 2);
  printf("rank %d, %d cycles: descriptors %ld -> %ld, heap blocks %ld -> %ld, resident KiB %ld -> %ld\n", self->rank,
         cycles, before.descriptors, after.descriptors, before.blocks, after.blocks, before.resident_kib,
         after.resident_kib);
  CHECK(after.descriptors == before.descriptors && after.blocks == before.blocks);
  // Sanitizers hold on to freed memory.
  CHECK(!HEAP_IS_WATCHED || after.resident_kib <= before.resident_kib + SLACK_KIB);
}

TEST(memory_and_descriptors_stay_flat) {
  fputs(run_job(FAULT_JOB("aab", live_many_times, .joins_itself = true)), stdout);
}

int main(int argc, char **argv) {
  if (argc > 2 || (argc == 2 && (cycles = (int)strtol(argv[1], NULL, 10)) < 1)) {
    fputs("Usage: test_cycles [CYCLES], with at least one cycle\n", stderr);
    return 2;
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(memory_and_descriptors_stay_flat)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
