// Times a float32 sum AllReduce, built once against Tutti and once against each MPI. The ranks coordinate through a
// shared file of their own, so nothing but the timed call goes through the library under test.
//
// Usage: harness FILE BLOCKS BYTES...
// For each size, rank 0 prints: bytes, the median block's microseconds per call, and the nanoseconds that a cache line
// took from one core to the other before and after (0 with more ranks than cores).
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int rank, ranks;

#ifdef WITH_MPI
#include <mpi.h>

static bool join(void) {
  return MPI_Init(NULL, NULL) == MPI_SUCCESS && MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS &&
         MPI_Comm_size(MPI_COMM_WORLD, &ranks) == MPI_SUCCESS;
}
static bool all_reduce(const float *in, float *out, size_t count) {
  return MPI_Allreduce(in, out, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS;
}
static void leave(void) { MPI_Finalize(); }
#else
#include <tutti/tutti.h>

static ncclComm_t comm;
static bool join(void) {
  return tuttiCommInitFromEnv(&comm) == ncclSuccess && ncclCommUserRank(comm, &rank) == ncclSuccess &&
         ncclCommCount(comm, &ranks) == ncclSuccess;
}
static bool all_reduce(const float *in, float *out, size_t count) {
  return ncclAllReduce(in, out, count, ncclFloat, ncclSum, comm, NULL) == ncclSuccess;
}
static void leave(void) { ncclCommDestroy(comm); }
#endif

enum { MOST_RANKS = 64, MOST_BLOCKS = 15, HAND_OFFS = 1000 };

static struct shared {
  _Alignas(128) atomic_long arrivals;
  _Alignas(128) atomic_long baton;
  _Alignas(128) double times[MOST_RANKS];
} * shared;
static bool is_crowded;

static void require(bool condition, const char *failure) {
  if (condition) return;
  fprintf(stderr, "rank %d: %s\n", rank, failure);
  exit(1);
}

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void barrier(void) {
  long target = (atomic_fetch_add(&shared->arrivals, 1) / ranks + 1) * ranks;
  while (atomic_load(&shared->arrivals) < target) {
    if (is_crowded) sched_yield();
  }
}

static double slowest(double own) {
  shared->times[rank] = own;
  barrier();
  for (int other = 0; other < ranks; other++) own = shared->times[other] > own ? shared->times[other] : own;
  barrier();
  return own;
}

// Virtual processors move between cores that share a cache and cores that do not, unannounced.
static double hand_off_ns(void) {
  static long passes;
  if (is_crowded || ranks != 2) return 0;
  barrier();
  double start = now_us();
  for (long end = passes + HAND_OFFS; passes < end; passes += 2) {
    while (atomic_load_explicit(&shared->baton, memory_order_acquire) != passes + rank) continue;
    atomic_store_explicit(&shared->baton, passes + rank + 1, memory_order_release);
  }
  return (now_us() - start) * 1000 / HAND_OFFS;
}

static float input_at(int of_rank, int round, size_t index) {
  return (float)(((int)index & 1023) + round % 64 + of_rank);
}

static void fill(float *in, size_t count, int round) {
  for (size_t i = 0; i < count; i++) in[i] = input_at(rank, round, i);
}

static void check(float *in, float *out, size_t count, int round) {
  fill(in, count, round);
  require(all_reduce(in, out, count), "the AllReduce failed");
  bool is_right = true;
  for (size_t i = 0; i < count; i++)
    is_right &= out[i] == (input_at(0, round, i) + input_at(ranks - 1, round, i)) * (float)ranks / 2;
  require(is_right, "the result is wrong");
}

// With a core per rank, the input is rewritten before each call, as real programs do, and only the call is timed.
static double time_block(float *in, float *out, size_t count, int calls) {
  double total = 0;
  barrier();
  for (int done = 0; done < calls;) {
    if (!is_crowded) fill(in, count, done);
    double start = now_us();
    do {
      require(all_reduce(in, out, count), "the AllReduce failed");
    } while (++done < calls && is_crowded);
    total += now_us() - start;
  }
  return slowest(total / calls);
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_size(size_t bytes, int blocks) {
  size_t count = bytes / sizeof(float);
  float *in = malloc(bytes), *out = malloc(bytes);
  require(in != NULL && out != NULL, "out of memory");
  check(in, out, count, 1);
  // A block lasts about 5 ms. The first one warms up.
  double guess = time_block(in, out, count, bytes < (1 << 20) ? 20 : 1), times[MOST_BLOCKS];
  int calls = (int)(5000 / (guess + 2)) + 1;
  if (calls > 1) time_block(in, out, count, calls);
  double before = hand_off_ns();
  for (int block = 0; block < blocks; block++) times[block] = time_block(in, out, count, calls);
  double after = hand_off_ns();
  check(in, out, count, 37);
  qsort(times, (size_t)blocks, sizeof *times, compare);
  if (rank == 0) printf("cell %zu %.4f %.0f %.0f\n", bytes, times[blocks / 2], before, after);
  free(in);
  free(out);
}

// Every library gets the same placement, whatever its launcher would do.
static void take_a_processor(void) {
  const char *list = getenv("HARNESS_CPUS");
  require(list != NULL, "HARNESS_CPUS must list the processors to use");
  long cpus[MOST_RANKS];
  int count = 0;
  for (char *end; count < MOST_RANKS && (cpus[count] = strtol(list, &end, 10), end != list); list = end) count++;
  require(count > 0, "HARNESS_CPUS must list the processors to use");
  is_crowded = ranks > count;
  cpu_set_t own;
  CPU_ZERO(&own);
  CPU_SET((size_t)cpus[rank % count], &own);
  require(sched_setaffinity(0, sizeof own, &own) == 0, "cannot bind to a processor");
}

int main(int argc, char **argv) {
  require(argc >= 3 && join(), "cannot join the job");
  float one = 1, sum = 0;
  require(all_reduce(&one, &sum, 1) && sum == (float)ranks, "the first AllReduce failed");
  double ready_us = now_us();
  int fd = open(argv[1], O_RDWR), blocks = (int)strtol(argv[2], NULL, 10);
  require(ranks <= MOST_RANKS && blocks >= 1 && blocks <= MOST_BLOCKS, "too many ranks or blocks");
  require(fd >= 0 && ftruncate(fd, sizeof *shared) == 0, "cannot open the shared file");
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(shared != MAP_FAILED, "cannot map the shared file");
  take_a_processor();
  ready_us = slowest(ready_us);
  if (rank == 0) printf("ready %d %.6f\n", ranks, ready_us / 1e6);
  for (int i = 3; i < argc; i++) time_size(strtoul(argv[i], NULL, 10), blocks);
  fflush(stdout);
  barrier();
  leave();
  return 0;
}
