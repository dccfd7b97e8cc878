// The library as a guest in somebody's process: its descriptors, its local faults, its log, and its growth.
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/rank.h"
#include "support/testing.h"

static void run_without_standard_streams(struct rank *self) {
  int saved = dup(STDERR_FILENO);
  void *buffer;
  cudaStream_t stream;
  for (int fd = 0; fd <= STDERR_FILENO; fd++) close(fd);
  bool works = ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank) == ncclSuccess &&
               ncclMemAlloc(&buffer, 8 << 20) == ncclSuccess && tuttiStreamCreate(&stream) == ncclSuccess &&
               ncclAllReduce(buffer, buffer, 1 << 20, ncclDouble, ncclSum, self->comm, stream) == ncclSuccess &&
               tuttiStreamSynchronize(stream) == ncclSuccess;
  int taken = 0;
  for (int fd = 0; fd <= STDERR_FILENO; fd++) taken += fcntl(fd, F_GETFD) >= 0;
  CHECK(taken > 0 || dup2(saved, STDERR_FILENO) == STDERR_FILENO);
  CHECK(works && taken == 0);
  CHECK_OK(tuttiStreamDestroy(stream));
  CHECK_OK(ncclMemFree(buffer));
}

TEST(no_descriptor_takes_the_place_of_a_closed_standard_stream) {
  run_job(&(struct job){.hosts = "aab",
                        .body = run_without_standard_streams,
                        .joins_itself = true,
                        .settings = SETTINGS_OF("NCCL_DEBUG=INFO", "NCCL_DEBUG_FILE=/dev/null")});
}

// The rank of the variant's number has a buffer that it cannot touch, which the kernel finds out first.
static void pass_a_bad_buffer(struct rank *self) {
  enum { BYTES = 1 << 16 };
  void *buffer = mmap(NULL, BYTES, self->rank == job_variant ? PROT_NONE : PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ncclResult_t result = self->rank == 0 ? ncclSend(buffer, BYTES, ncclChar, 1, self->comm, NULL)
                                        : ncclRecv(buffer, BYTES, ncclChar, 0, self->comm, NULL);
  if (result == ncclSuccess) result = await_error(self->comm);
  CHECK_FAILS(result, ncclSystemError,
              rank_text(job_variant, job_variant == 0 ? ": cannot send to rank 1" : ": cannot receive from rank 0"));
  CHECK_FAILS(result, ncclSystemError, strerror(EFAULT));
}

TEST(a_local_fault_is_reported_as_local_with_its_errno) {
  for (int variant = 0; variant < 2; variant++) run_job(FAULT_JOB("ab", pass_a_bad_buffer, .variant = variant));
}

// Each rank opens the log only after the one before it has written there.
static void log_in_turn(struct rank *self) {
  int version;
  AWAIT(job_shared->counters[0] == self->rank);
  CHECK(setenv("NCCL_DEBUG", "WARN", 1) == 0 && setenv("NCCL_DEBUG_FILE", self->context, 1) == 0);
  ncclResetDebugInit();
  CHECK(ncclCommCount(NULL, &version) == ncclInvalidArgument);
  job_barrier(0, self->ranks);
}

TEST(a_shared_log_keeps_every_process_of_the_last_job) {
  char path[] = "/tmp/tutti-log-XXXXXX", text[4096] = "";
  int fd = mkstemp(path);
  for (int job = 0; job < 2; job++) run_job(&(struct job){3, log_in_turn, path, .joins_itself = true});
  assert_true(read(fd, text, sizeof text - 1) > 0 && close(fd) == 0 && unlink(path) == 0);
  assert_int_equal(count_of(text, "comm is NULL"), 3);
}

// Sanitizers keep no such count, and report 0.
static size_t allocated_bytes(void) {
  struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

// There are so many that quadratic work would outlast the job's time.
static void do_everything_often(struct rank *self) {
  enum { MANY = 300000, BUFFERS = 20000 };
  static int values[2 * MANY];
  static void *handles[MANY];
  size_t before = allocated_bytes();
  CHECK_OK(ncclGroupStart());
  for (int i = 0; i < MANY; i++) CHECK_OK(ncclSend(&values[i], 1, ncclInt, 0, self->comm, NULL));
  for (int i = 0; i < MANY; i++) CHECK_OK(ncclRecv(&values[MANY + i], 1, ncclInt, 0, self->comm, NULL));
  CHECK_OK(ncclGroupEnd());
  CHECK_OK(ncclGroupStart());
  for (size_t count = 0; count < MANY / 4; count++)
    CHECK_OK(ncclBroadcast(values, values, count, ncclChar, 0, self->comm, NULL));
  CHECK_OK(ncclGroupEnd());
  for (int i = 0; i < MANY; i++) CHECK_OK(ncclCommRegister(self->comm, &values[i], sizeof *values, &handles[i]));
  for (int i = 0; i < MANY; i++) CHECK_OK(ncclCommDeregister(self->comm, handles[i]));
  for (int i = 0; i < BUFFERS; i++) CHECK_OK(ncclMemAlloc(&handles[i], 8192));
  for (int i = 0; i < BUFFERS; i++) CHECK_OK(ncclMemFree(handles[i]));
  CHECK(allocated_bytes() < before + (4 << 20));
}

TEST(work_grows_linearly_and_its_memory_is_given_back) {
  run_job(&(struct job){1, do_everything_often, .settings = SETTINGS_OF("TUTTI_ZERO_COPY_KIB=8")});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_descriptor_takes_the_place_of_a_closed_standard_stream),
      cmocka_unit_test(a_local_fault_is_reported_as_local_with_its_errno),
      cmocka_unit_test(a_shared_log_keeps_every_process_of_the_last_job),
      cmocka_unit_test(work_grows_linearly_and_its_memory_is_given_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
