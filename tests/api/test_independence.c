// Calls that run side by side neither hold each other up nor hide each other's stalls.
#include "support/rank.h"
#include "support/testing.h"

// Some of these sizes leave the last frame with the sender, since the sockets hold all but that.
static void reduce_between_send_and_receive(struct rank *self) {
  enum { MOST = 6 << 20 };
  char *data = calloc(MOST, 1);
  cudaStream_t stream;
  CHECK_OK(tuttiStreamCreate(&stream));
  for (size_t bytes = 2 << 20; bytes <= MOST; bytes += 256 << 10) {
    data[bytes - 1] = (char)(self->rank == 0 ? 7 : 0);
    if (self->rank == 0) CHECK_OK(ncclSend(data, bytes, ncclChar, 1, self->comm, stream));
    sleep_us(10000);
    for (int i = 0; i < 2; i++) CHECK_OK(sum_ranks(self->comm, 1));
    if (self->rank == 1) CHECK_OK(ncclRecv(data, bytes, ncclChar, 0, self->comm, NULL));
    CHECK_OK(tuttiStreamSynchronize(stream));
    CHECK(data[bytes - 1] == 7);
  }
  CHECK_OK(tuttiStreamDestroy(stream));
  free(data);
}

TEST(a_pending_send_does_not_hold_up_a_collective) {
  run_job(&(struct job){.hosts = "ab", .body = reduce_between_send_and_receive});
}

// Rank 2 never joins the AllReduce.
static void chat_during_a_stall(struct rank *self) {
  int value = 0, word = 0;
  cudaStream_t stream;
  CHECK_OK(tuttiStreamCreate(&stream));
  if (self->rank < 2) {
    CHECK_OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, self->comm, stream));
    while ((self->rank == 0 ? ncclSend(&word, 1, ncclInt, 1, self->comm, NULL)
                            : ncclRecv(&word, 1, ncclInt, 0, self->comm, NULL)) == ncclSuccess)
      sleep_us(5000);
  }
  CHECK_FAILS(await_error(self->comm), ncclTimeout, rank_text(2, ""));
  CHECK_OK(tuttiStreamDestroy(stream));
  job_barrier(0, self->ranks);
}

TEST(other_traffic_does_not_hide_a_stuck_call) {
  run_job(FAULT_JOB("aaa", chat_during_a_stall, .settings = SETTINGS_OF("TUTTI_TIMEOUT=0.3")));
  run_job(FAULT_JOB("abc", chat_during_a_stall, .settings = SETTINGS_OF("TUTTI_TIMEOUT=0.3")));
}

static void detach_many(struct rank *self) {
  enum { COMMS = 8 };
  ncclComm_t comms[COMMS];
  int values[COMMS];
  for (int i = 0; i < COMMS; i++) CHECK_OK(await_result(self->comm, ncclCommSplit(self->comm, 0, 0, &comms[i], NULL)));
  if (self->rank == 1) job_barrier(0, 2);
  int threads = count_library_threads();
  for (int i = 0; i < COMMS; i++) {
    values[i] = i;
    ncclResult_t result = ncclAllReduce(&values[i], &values[i], 1, ncclInt, ncclSum, comms[i], NULL);
    CHECK(result == ncclInProgress || (self->rank == 1 && result == ncclSuccess));
  }
  CHECK(count_library_threads() <= threads + 1);
  if (self->rank == 0) job_barrier(0, 2);
  for (int i = 0; i < COMMS; i++) {
    CHECK_OK(await_result(comms[i], ncclInProgress));
    CHECK(values[i] == 2 * i);
    CHECK_OK(ncclCommDestroy(comms[i]));
  }
}

TEST(non_blocking_calls_share_one_thread) { run_job(&(struct job){2, detach_many, .is_non_blocking = true}); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_pending_send_does_not_hold_up_a_collective),
      cmocka_unit_test(other_traffic_does_not_hide_a_stuck_call),
      cmocka_unit_test(non_blocking_calls_share_one_thread),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
