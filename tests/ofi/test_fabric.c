// What a fabric could get wrong that sockets cannot, in jobs small enough for an emulator.
// Run it with TUTTI_NET=ofi.
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/rank.h"
#include "support/testing.h"
#include "support/trial.h"

enum { MIB = 1 << 20 };

static void check_network(ncclComm_t comm) {
  tuttiCallInfo_t ran = TUTTI_CALL_INFO_INITIALIZER;
  CHECK_OK(tuttiCommGetLastCall(comm, &ran));
  CHECK(strcmp(ran.transport, "OFI") == 0 && strcmp(ran.protocol, "OFI") == 0);
}

// Frames of each size, and more than a window of the largest.
static void call_each_collective(struct rank *self) {
  static const size_t counts[] = {3, 5000, 700000};
  for (enum pattern_kind kind = 0; kind <= SCATTER; kind++) {
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
      trial_run(self->comm, &(struct trial){kind, counts[i], ncclInt32, ncclSum, 1, .seed = i});
    check_network(self->comm);
  }
}

TEST(every_collective_works) { run_job(FAULT_JOB("abc", call_each_collective)); }

static void *kill_soon(void *rank) {
  sleep_us(20000);
  job_kill_self(*(const int *)rank);
}

// The variant is the rank that dies, with large frames on their way in both directions.
static void die_amid_transfers(struct rank *self) {
  pthread_t killer;
  ncclComm_t survivors;
  ncclResult_t result;
  CHECK_OK(sum_ranks(self->comm, MIB));
  job_barrier(0, self->ranks);
  if (self->rank == job_variant) CHECK(pthread_create(&killer, NULL, kill_soon, &self->rank) == 0);
  while ((result = sum_ranks(self->comm, MIB)) == ncclSuccess) continue;
  CHECK_FAILS(result, ncclRemoteError, rank_text(job_variant, ""));
  CHECK_OK(ncclCommShrink(self->comm, &job_variant, 1, &survivors, NULL, NCCL_SHRINK_ABORT));
  CHECK_OK(ncclCommDestroy(self->comm));
  self->comm = survivors;
  CHECK_OK(sum_ranks(survivors, MIB));
  check_network(survivors);
}

TEST(survivors_of_a_kill_close_their_endpoints_and_go_on) {
  for (int victim = 0; victim < 3; victim++) run_job(FAULT_JOB("abc", die_amid_transfers, .variant = victim));
}

// The receiver makes no call until the sender's process has ended, so nothing but its thread accepts the connection.
static void send_and_leave(struct rank *self) {
  static char data[MIB];
  if (self->rank == 1) AWAIT(job_shared->has_ended[0]);
  for (size_t bytes = 1; bytes <= MIB; bytes *= 32) {
    if (self->rank == 0)
      CHECK_OK(ncclSend(memset(data, (int)(bytes % 251), bytes), bytes, ncclInt8, 1, self->comm, NULL));
    if (self->rank == 1) CHECK_OK(ncclRecv(data, bytes, ncclInt8, 0, self->comm, NULL));
    CHECK(data[0] == (char)(bytes % 251) && data[bytes - 1] == data[0]);
  }
  check_network(self->comm);
  if (self->rank == 0 && job_variant == 1) exit(0);
}

TEST(sends_that_fit_need_no_call_of_the_receiver) {
  for (int exits = 0; exits < 2; exits++) run_job(FAULT_JOB("ab", send_and_leave, .variant = exits));
}

static void send_past_a_stopped_rank(struct rank *self) {
  enum { BYTES = 64 * MIB };
  char *data = calloc(1, BYTES);
  cudaStream_t stream;
  trial_run(self->comm, &(struct trial){ALL_TO_ALL, 1, ncclInt8, .seed = 1});
  job_barrier(0, self->ranks);
  if (self->rank == 1) raise(SIGSTOP);
  AWAIT(job_shared->has_stopped[1]);
  CHECK_OK(tuttiStreamCreate(&stream));
  if (self->rank == 0) {
    CHECK_OK(ncclSend(data, BYTES, ncclInt8, 1, self->comm, stream));
    sleep_us(20000);
    CHECK_OK(ncclSend(data, BYTES / 8, ncclInt8, 2, self->comm, NULL));
    kill(job_shared->pids[1], SIGCONT);
  } else {
    CHECK_OK(ncclRecv(data, self->rank == 1 ? BYTES : BYTES / 8, ncclInt8, 0, self->comm, NULL));
  }
  CHECK_OK(tuttiStreamSynchronize(stream));
  CHECK_OK(tuttiStreamDestroy(stream));
  free(data);
}

TEST(a_stopped_rank_holds_up_no_other) { run_job(FAULT_JOB("abc", send_past_a_stopped_rank)); }

// Only the memory that libfabric is given is kept from children.
static long fabric_kib(void) {
  FILE *file = fopen("/proc/self/smaps", "r");
  CHECK(file != NULL);
  long total = 0, kib = 0;
  for (char line[512]; fgets(line, sizeof line, file) != NULL;) {
    if (strncmp(line, "Size:", strlen("Size:")) == 0) kib = strtol(line + strlen("Size:"), NULL, 10);
    if (strncmp(line, "VmFlags:", strlen("VmFlags:")) == 0 && strstr(line, " dc") && !strstr(line, " sh")) total += kib;
  }
  fclose(file);
  return total;
}

static void exchange_with_all(struct rank *self) {
  for (size_t bytes = 100; bytes < MIB; bytes *= 90)
    trial_run(self->comm, &(struct trial){ALL_TO_ALL, bytes, ncclInt8, .seed = bytes});
  check_network(self->comm);
  CHECK(fabric_kib() > 7 << 10 && fabric_kib() < 8 << 10);
}

TEST(many_peers_share_the_same_memory_as_one) {
  run_job(FAULT_JOB("ab", exchange_with_all));
  run_job(FAULT_JOB("abcde", exchange_with_all));
}

static long used_us(void) {
  struct rusage usage;
  CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
  return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
}

// Rank 0 is in no call, and rank 1 waits in one.
static void idle(struct rank *self) {
  enum { IDLE_US = 1000000 };
  CHECK_OK(sum_ranks(self->comm, 100000));
  long before_us = used_us();
  if (self->rank == 0) sleep_us(IDLE_US);
  CHECK_OK(sum_ranks(self->comm, 1));
  long spent_us = used_us() - before_us;
  if (spent_us > IDLE_US / 5) check_failed(__FILE__, __LINE__, "rank %d has used %ld us", self->rank, spent_us);
}

TEST(an_idle_rank_sleeps) { run_job(FAULT_JOB("ab", idle)); }

static void on_signal(int number) { (void)number; }

static void keep_handlers(struct rank *self) {
  struct sigaction before[NSIG] = {0}, after;
  signal(SIGTERM, on_signal);
  for (int number = 1; number < SIGRTMIN; number++) sigaction(number, NULL, &before[number]);
  CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
  CHECK_OK(sum_ranks(self->comm, 1));
  check_network(self->comm);
  for (int number = 1; number < SIGRTMIN; number++)
    CHECK(sigaction(number, NULL, &after) != 0 || after.sa_handler == before[number].sa_handler);
}

TEST(the_programs_signal_handlers_stay) { run_job(FAULT_JOB("ab", keep_handlers, .joins_itself = true)); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_collective_works),
      cmocka_unit_test(survivors_of_a_kill_close_their_endpoints_and_go_on),
      cmocka_unit_test(sends_that_fit_need_no_call_of_the_receiver),
      cmocka_unit_test(a_stopped_rank_holds_up_no_other),
      cmocka_unit_test(many_peers_share_the_same_memory_as_one),
      cmocka_unit_test(an_idle_rank_sleeps),
      cmocka_unit_test(the_programs_signal_handlers_stay),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
