// Hosts and links that fail, for a while or for good. The hosts are network namespaces of the test's own.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "support/network.h"
#include "support/rank.h"
#include "support/testing.h"

enum { COUNT = 1 << 16 };  // ints

static bool has_network;
static const char *layout;

static void enter_host(int rank) { network_enter(layout[rank]); }

static void run_on(const char *hosts, void (*body)(struct rank *self), int variant, const char *timeout) {
  if (!has_network) skip_because("namespaces: this needs user namespaces with veth devices");
  for (int host = 'a'; host < 'a' + NETWORK_HOSTS; host++) {
    network_unplug((char)host, false);
    for (int other = 'a'; other < 'a' + NETWORK_HOSTS; other++) network_drop((char)host, (char)other, false);
  }
  network_limit_buffers(false);
  layout = hosts;
  run_job(FAULT_JOB(hosts, body, .variant = variant, .prepare = enter_host, .settings = SETTINGS_OF(timeout)));
}

static void cut(char a, char b, bool is_cut) {
  network_drop(a, b, is_cut);
  network_drop(b, a, is_cut);
}

// Rank 1 makes no call, and in variant 0 nobody does.
static void lose_a_host(struct rank *self) {
  CHECK_OK(sum_ranks(self->comm, 100000));
  job_barrier(0, 3);
  if (self->rank == 2) network_unplug('b', true);
  job_barrier(0, 6);
  ncclResult_t result = job_variant == 0 || self->rank == 1 ? await_error(self->comm) : sum_ranks(self->comm, 100000);
  CHECK_FAILS(result, ncclRemoteError,
              self->rank == 2 ? "rank " : rank_text(2, " is cut off: its host has not answered for 1 s"));
  job_barrier(1, 3);
}

TEST(a_host_that_is_cut_off_is_found) {
  for (int variant = 0; variant < 2; variant++) run_on("aab", lose_a_host, variant, "TUTTI_HOST_TIMEOUT=1");
}

static ncclResult_t pass_from_1_to_2(const struct rank *self) {
  static int values[COUNT];
  if (self->rank == 0) return ncclSuccess;
  return self->rank == 1 ? ncclSend(values, COUNT, ncclInt, 2, self->comm, NULL)
                         : ncclRecv(values, COUNT, ncclInt, 1, self->comm, NULL);
}

// The control tree joins ranks 1 and 2 only to rank 0. In variant 0 their data socket has yet to connect.
static void lose_each_other(struct rank *self) {
  if (job_variant == 1) CHECK_OK(pass_from_1_to_2(self));
  job_barrier(0, 3);
  if (self->rank == 0) cut('b', 'c', true);
  job_barrier(0, 6);
  ncclResult_t result = pass_from_1_to_2(self);
  CHECK_FAILS(result == ncclSuccess ? await_error(self->comm) : result, ncclRemoteError, "");
  CHECK(strstr(ncclGetLastError(NULL), rank_text(1, "")) != NULL ||
        strstr(ncclGetLastError(NULL), rank_text(2, "")) != NULL);
  job_barrier(1, 3);
}

TEST(two_hosts_that_lose_only_each_other_are_found) {
  for (int variant = 0; variant < 2; variant++) run_on("abc", lose_each_other, variant, "TUTTI_HOST_TIMEOUT=1");
}

static void *plug_in_later(void *unused) {
  sleep_us(3500000);  // TCP tries again after 3.2 s, and then not before the timeout
  network_unplug('b', false);
  return unused;
}

static void ride_out(struct rank *self) {
  pthread_t thread;
  if (job_variant == 1) CHECK_OK(sum_ranks(self->comm, COUNT));
  job_barrier(0, 2);
  if (self->rank == 0) network_unplug('b', true);
  if (self->rank == 0) CHECK(pthread_create(&thread, NULL, plug_in_later, NULL) == 0);
  job_barrier(0, 4);
  CHECK_OK(sum_ranks(self->comm, COUNT));
  if (self->rank == 0) pthread_join(thread, NULL);
}

TEST(a_shorter_outage_is_survived_even_while_connecting) {
  for (int variant = 0; variant < 2; variant++) run_on("ab", ride_out, variant, "TUTTI_HOST_TIMEOUT=4");
}

static void fill(int *values, int rank) {
  for (int i = 0; i < COUNT; i++) values[i] = rank == 1 ? i : -1;
}

// Rank 1's host goes as soon as its process has, and only then does rank 2 call. In variant 1 it exits with a Recv
// posted.
static void outlive_the_sender(struct rank *self) {
  static int values[COUNT], unwanted;
  fill(values, self->rank);
  if (self->rank == 1) {
    cudaStream_t stream;
    CHECK_OK(tuttiStreamCreate(&stream));
    if (job_variant == 1) CHECK_OK(ncclRecv(&unwanted, 1, ncclInt, 2, self->comm, stream));
    for (int i = 0; i < 8; i++) CHECK_OK(ncclSend(values, COUNT, ncclInt, 2, self->comm, NULL));
    if (job_variant == 1) exit(0);
    CHECK_OK(tuttiStreamDestroy(stream));
  } else if (self->rank == 2) {
    AWAIT(job_shared->has_ended[1]);
    network_unplug('b', true);
    for (int i = 0; i < 8; i++) CHECK_OK(ncclRecv(values, COUNT, ncclInt, 1, self->comm, NULL));
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == i);
  }
}

TEST(the_data_of_a_finished_call_outlives_the_senders_host) {
  for (int variant = 0; variant < 2; variant++) run_on("abc", outlive_the_sender, variant, "TUTTI_HOST_TIMEOUT=30");
}

// Rank 0's queries reach rank 1 after that has begun to leave, while its data and its goodbye are lost.
static void leave_during_loss(struct rank *self) {
  int value = self->rank;
  cudaStream_t stream;
  CHECK_OK(sum_ranks(self->comm, 1));
  CHECK_OK(tuttiStreamCreate(&stream));
  job_barrier(0, 2);
  if (self->rank == 1) network_drop('b', 'a', true);
  CHECK_OK(ncclBroadcast(&value, &value, 1, ncclInt, 1, self->comm, stream));
  if (self->rank == 0) {
    sleep_us(900000);
    network_drop('b', 'a', false);
  }
  CHECK_OK(tuttiStreamSynchronize(stream));
  CHECK_OK(tuttiStreamDestroy(stream));
  CHECK(value == 1);
}

TEST(lost_packets_do_not_turn_a_clean_exit_into_a_death) {
  run_on("ab", leave_during_loss, 0, "TUTTI_HOST_TIMEOUT=30");
}

// The sender's window stays full for so long that TCP asks more rarely than the timeout allows.
static void receive_late(struct rank *self) {
  enum { MANY = 64 };
  static int values[COUNT];
  if (self->rank == 1) sleep_us(7000000);
  for (int i = 0; i < MANY; i++) CHECK_OK(ncclBroadcast(values, values, COUNT, ncclInt, 0, self->comm, NULL));
}

TEST(a_late_receiver_is_not_cut_off) { run_on("ab", receive_late, 0, "TUTTI_HOST_TIMEOUT=1"); }

int main(int argc, char **argv) {
  (void)argc;
  has_network = network_create(argv);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_host_that_is_cut_off_is_found),
      cmocka_unit_test(two_hosts_that_lose_only_each_other_are_found),
      cmocka_unit_test(a_shorter_outage_is_survived_even_while_connecting),
      cmocka_unit_test(the_data_of_a_finished_call_outlives_the_senders_host),
      cmocka_unit_test(lost_packets_do_not_turn_a_clean_exit_into_a_death),
      cmocka_unit_test(a_late_receiver_is_not_cut_off),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
