// Times calls back to back on hosts whose links have a limited rate. It is built against Tutti and against MPI.
//
// Usage: harness FILE [WORK BYTES CALLS]...
// For each, rank 0 prints "workload", the work, the bytes, and the microseconds per call until the last rank is done.
#include <stdio.h>
#include <stdlib.h>

#include "../peers/job.h"
#include "../peers/workload.h"

int main(int argc, char **argv) {
  require(argc >= 2 && argc % 3 == 2, "usage: harness FILE [WORK BYTES CALLS]...");
  job_start(argv[1]);
  job.is_crowded = true;  // so that no link refills its burst between calls
  for (int i = 2; i < argc; i += 3) {
    size_t bytes = strtoul(argv[i + 1], NULL, 10);
    int calls = (int)strtol(argv[i + 2], NULL, 10);
    struct workload workload = workload_create(argv[i], bytes);
    workload_time(&workload, (calls + 1) / 2);
    double us = workload_time(&workload, calls);
    workload_check(&workload);
    workload_destroy(&workload);
    if (job.rank == 0) printf("workload %s %zu %.2f\n", argv[i], bytes, us);
  }
  job_end();
  return 0;
}
