// From a unique id to a communicator.
#include <glob.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/job.h"
#include "support/testing.h"

static void check_sum(ncclComm_t comm, int rank, int ranks) {
  int sum = -1;
  CHECK_OK(ncclAllReduce(&rank, &sum, 1, ncclInt, ncclSum, comm, NULL));
  CHECK(sum == ranks * (ranks - 1) / 2);
}

struct mistake {
  int ranks[4], counts[4];
  ncclResult_t result;
  const char *text;
};

static void make_the_mistake(struct rank *self) {
  const struct mistake *mistake = self->context;
  CHECK_FAILS(ncclCommInitRank(&self->comm, mistake->counts[self->rank], self->id, mistake->ranks[self->rank]),
              mistake->result, mistake->text);
  CHECK(self->comm == NULL);
}

// Without a setting, the time limit is beyond the test's, so the error must come at once.
static void expect(int processes, const struct mistake *mistake, const char *setting) {
  run_job(&(struct job){processes, make_the_mistake, mistake, .joins_itself = true, .settings = SETTINGS_OF(setting)});
}

TEST(missing_ranks_are_named) {
  expect(3,
         &(struct mistake){{1, 3, 6},
                           {12, 12, 12},
                           ncclTimeout,
                           "9 of 12 ranks never came: rank 0, rank 2, rank 4, rank 5, rank 7 to rank 11"},
         "TUTTI_INIT_TIMEOUT=2");
}

TEST(a_duplicate_rank_is_named) {
  expect(3, &(struct mistake){{0, 2, 2}, {3, 3, 3}, ncclInvalidUsage, "rank 2 is claimed twice: by process"}, NULL);
}

TEST(differing_counts_are_named) {
  expect(3, &(struct mistake){{0, 1, 2}, {3, 4, 3}, ncclInvalidUsage, "ranks disagree on the rank count"}, NULL);
}

static void misuse_ids(struct rank *self) {
  ncclComm_t comm;
  ncclUniqueId other = {0};
  CHECK_FAILS(ncclCommInitRank(&comm, 1, other, 0), ncclInvalidArgument, "did not come from");
  CHECK_OK(ncclGetUniqueId(&other));
  CHECK(memcmp(&other, &self->id, sizeof other) != 0);
  CHECK_FAILS(ncclCommInitRank(&comm, 1, self->id, 0), ncclRemoteError, "cannot reach the root");
}

TEST(an_id_is_checked_and_serves_once) { run_job(&(struct job){1, misuse_ids, .as_threads = true}); }

enum { SCALABLE_RANKS = 11 };

// Each id is made by a different process, and they are shared over the first communicator.
static void join_through_several_roots(struct rank *self) {
  static const int counts[] = {1, 2, 3, SCALABLE_RANKS};
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
    ncclUniqueId own = {0}, all[SCALABLE_RANKS];
    if (self->rank < counts[i]) CHECK_OK(ncclGetUniqueId(&own));
    CHECK_OK(ncclAllGather(&own, all, sizeof own, ncclChar, self->comm, NULL));
    ncclComm_t comm;
    int rank = self->ranks - 1 - self->rank;
    CHECK_OK(ncclCommInitRankScalable(&comm, self->ranks, rank, counts[i], all, NULL));
    check_sum(comm, rank, self->ranks);
    CHECK_OK(ncclCommDestroy(comm));
  }
}

TEST(scalable_init) { run_job(&(struct job){SCALABLE_RANKS, join_through_several_roots, .hosts = "aaabbbbcccd"}); }

// The first root has all its ranks, and learns of the failure from the one that it shares with the second.
static void miss_the_second_root(struct rank *self) {
  ncclUniqueId ids[2];
  ncclComm_t comm;
  for (int i = 0; self->rank == 0 && i < 2; i++) CHECK_OK(ncclGetUniqueId(&ids[i]));
  CHECK_OK(ncclBcast(ids, sizeof ids, ncclChar, 0, self->comm, NULL));
  if (self->rank == 2) setenv("TUTTI_INIT_TIMEOUT", "2", 1);
  CHECK_FAILS(ncclCommInitRankScalable(&comm, 4, self->rank, 2, ids, NULL), ncclTimeout, "never came: rank 3");
  check_sum(self->comm, self->rank, self->ranks);
}

TEST(scalable_init_names_a_missing_rank_to_all) { run_job(&(struct job){3, .body = miss_the_second_root}); }

static void reuse_a_fixed_id(struct rank *self) {
  setenv("NCCL_COMM_ID", self->context, 1);
  for (int round = 0; round < 20; round++) {
    ncclUniqueId id;
    ncclComm_t comm;
    CHECK_OK(ncclGetUniqueId(&id));
    CHECK_OK(ncclCommInitRank(&comm, self->ranks, id, self->rank));
    check_sum(comm, self->rank, self->ranks);
    CHECK_OK(ncclCommDestroy(comm));
  }
}

TEST(one_address_serves_communicator_after_communicator) {
  // A bound socket keeps the port from other programs, but not from rank 0.
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int holder = socket(AF_INET, SOCK_STREAM, 0);
  assert_int_equal(bind(holder, (struct sockaddr *)&address, sizeof address), 0);
  assert_int_equal(getsockname(holder, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
  assert_int_equal(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
  char text[32];
  snprintf(text, sizeof text, "127.0.0.1:%d", ntohs(address.sin_port));
  run_job(&(struct job){4, reuse_a_fixed_id, text, .joins_itself = true});
  close(holder);
}

static int count_threads_named(const char *name) {
  glob_t found;
  int count = 0;
  CHECK(glob("/proc/self/task/*/comm", 0, NULL, &found) == 0);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    char line[32] = "";
    FILE *file = fopen(found.gl_pathv[i], "r");
    if (file == NULL) continue;
    count += fscanf(file, "%31s", line) == 1 && strcmp(line, name) == 0;
    fclose(file);
  }
  globfree(&found);
  return count;
}

static void look_at_the_process(struct rank *self) {
  struct rlimit limit;
  CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  limit.rlim_cur = 64;
  CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0 && count_threads_named("tutti-service") == 0);
  CHECK_OK(ncclGetUniqueId(&self->id));
  CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == limit.rlim_max);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm;
  CHECK(ncclCommInitRankConfig(&comm, 2, self->id, 0, &config) == ncclInProgress);
  // A thread names itself once it runs.
  for (int tries = 0; count_threads_named("tutti-service") != 1 || count_threads_named("tutti-init") != 1; tries++) {
    CHECK(tries < 60000);
    usleep(1000);
  }
  CHECK_OK(ncclCommAbort(comm));
}

TEST(threads_have_names_and_the_root_raises_the_descriptor_limit) {
  run_job(&(struct job){1, look_at_the_process, .joins_itself = true});
}

static size_t count_descriptors(void) {
  glob_t found;
  CHECK(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found) == 0);
  size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

static void reduce_small_and_large(struct rank *self) {
  enum { COUNT = 1 << 16 };
  static int values[COUNT];
  check_sum(self->comm, self->rank, self->ranks);
  for (int i = 0; i < COUNT; i++) values[i] = i + self->rank;
  CHECK_OK(ncclAllReduce(values, values, COUNT, ncclInt, ncclSum, self->comm, NULL));
  for (int i = 0; i < COUNT; i++) CHECK(values[i] == self->ranks * i + self->ranks * (self->ranks - 1) / 2);
}

static void reduce_with_few_sockets(struct rank *self) {
  size_t before = count_descriptors();
  reduce_small_and_large(self);
  CHECK(count_descriptors() < before + (size_t)self->ranks / 2);
}

TEST(many_ranks_on_one_machine) {
  const char *sanitizers = getenv("TUTTI_SANITIZE");  // which make each process many times larger
  run_job(&(struct job){sanitizers != NULL && sanitizers[0] != '\0' ? 64 : 256, .body = reduce_small_and_large});
}

TEST(many_ranks_over_tcp_need_no_socket_per_pair) {
  run_job(&(struct job){64, reduce_with_few_sockets, .settings = SETTINGS_OF("NCCL_SHM_DISABLE=1")});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(missing_ranks_are_named),
      cmocka_unit_test(a_duplicate_rank_is_named),
      cmocka_unit_test(differing_counts_are_named),
      cmocka_unit_test(an_id_is_checked_and_serves_once),
      cmocka_unit_test(scalable_init),
      cmocka_unit_test(scalable_init_names_a_missing_rank_to_all),
      cmocka_unit_test(one_address_serves_communicator_after_communicator),
      cmocka_unit_test(threads_have_names_and_the_root_raises_the_descriptor_limit),
      cmocka_unit_test(many_ranks_on_one_machine),
      cmocka_unit_test(many_ranks_over_tcp_need_no_socket_per_pair),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
