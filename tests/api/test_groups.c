// Groups, transfers, splits, and one thread driving many ranks.
#include <sys/wait.h>
#include <unistd.h>

#include "support/testing.h"
#include "support/trial.h"

enum { LARGE = 300000 };  // ints: more than any link holds

static int *numbers(size_t count, int first) {
  int *array = malloc((count + 1) * sizeof *array);
  CHECK(array != NULL);
  for (size_t i = 0; i < count; i++) array[i] = first + (int)i;
  return array;
}

static void check_and_free(int *array, size_t count, int first) {
  for (size_t i = 0; i < count; i++) CHECK(array[i] == first + (int)i);
  free(array);
}

// Every rank sends every rank, itself too, several messages, in an order of its own and around a collective.
static void all_pairs(struct rank *self) {
  static const size_t counts[] = {3, 0, LARGE, 700, 0, 9};
  enum { MESSAGES = sizeof counts / sizeof *counts };
  int *sent[9][MESSAGES], *received[9][MESSAGES], total = 1;
  CHECK_OK(ncclGroupStart());
  for (int half = 0; half < 2; half++) {
    for (int peer = 0; peer < self->ranks; peer++) {
      for (int i = 0; i < MESSAGES; i++) {
        if (half == self->rank % 2) {
          CHECK_OK(ncclSend(sent[peer][i] = numbers(counts[i], 100 * self->rank + 10 * peer + i), counts[i], ncclInt,
                            peer, self->comm, NULL));
        } else {
          CHECK_OK(ncclRecv(received[peer][i] = numbers(counts[i], -1), counts[i], ncclInt, peer, self->comm, NULL));
        }
      }
    }
    CHECK_OK(ncclAllReduce(&total, &total, 1, ncclInt, ncclSum, self->comm, NULL));
  }
  CHECK(total == 1);  // nothing runs before the end
  CHECK_OK(ncclGroupEnd());
  CHECK(total == self->ranks * self->ranks);
  for (int peer = 0; peer < self->ranks; peer++) {
    for (int i = 0; i < MESSAGES; i++) {
      check_and_free(received[peer][i], counts[i], 100 * peer + 10 * self->rank + i);
      free(sent[peer][i]);
    }
  }
}

TEST(transfers_match_in_order_and_never_block_each_other) {
  for (int ranks = 1; ranks <= 5; ranks += 2) run_job(&(struct job){ranks, all_pairs, .as_threads = true});
  run_job(&(struct job){4, all_pairs, .hosts = "abab"});
  run_job(&(struct job){3, all_pairs, .hosts = "caa"});
  run_job(&(struct job){2, all_pairs, .settings = SETTINGS_OF("NCCL_PROTO=LL")});
}

static void ungrouped(struct rank *self) {
  int peer = !self->rank, small = self->rank, other = -1;
  // Small sends fit the link, so they may face each other, and a collective may come between a send and its receive.
  CHECK_OK(ncclSend(&small, 1, ncclInt, peer, self->comm, NULL));
  trial_run(self->comm, &(struct trial){ALL_TO_ALL, 10, ncclInt, .seed = 3});
  CHECK_OK(ncclRecv(&other, 1, ncclInt, peer, self->comm, NULL));
  CHECK(other == peer);
  for (int turn = 0; turn < 6; turn++) {
    int *array = numbers(LARGE, turn % 2 == self->rank ? turn : -1);
    CHECK_OK(turn % 2 == self->rank ? ncclSend(array, LARGE, ncclInt, peer, self->comm, NULL)
                                    : ncclRecv(array, LARGE, ncclInt, peer, self->comm, NULL));
    check_and_free(array, LARGE, turn);
  }
}

TEST(transfers_outside_groups) {
  run_job(&(struct job){2, ungrouped, .hosts = "aa"});
  run_job(&(struct job){2, ungrouped, .hosts = "ab"});
}

static void group_rules(struct rank *self) {
  int value = 1, other = 0;
  ncclComm_t child = (ncclComm_t)self;
  CHECK_FAILS(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");
  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclGroupEnd());

  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, self->comm, NULL));
  CHECK_OK(ncclGroupStart());
  CHECK_FAILS(ncclBcast(&value, 1, ncclInt, 9, self->comm, NULL), ncclInvalidArgument, "root");
  CHECK_OK(ncclGroupEnd());
  CHECK_FAILS(ncclGroupEnd(), ncclInvalidArgument, "root");
  CHECK(value == 1);

  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, self->comm, NULL));
  CHECK_FAILS(ncclCommInitAll(&child, 1, NULL), ncclInvalidUsage, "cannot both");
  CHECK_FAILS(ncclGroupEnd(), ncclInvalidUsage, "cannot both");
  CHECK(value == 1 && child == NULL);

  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclSend(&value, 1, ncclInt, self->rank, self->comm, NULL));
  CHECK_OK(ncclRecv(&other, 2, ncclChar, self->rank, self->comm, NULL));
  CHECK_FAILS(ncclGroupEnd(), ncclInvalidUsage, "sends itself 1 of i32");
  CHECK(other == 0);

  // An operator may go before its call runs. A device scalar is read when the call runs, and a host scalar at once.
  ncclRedOp_t early, late;
  int scalar = 3, results[2];
  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclRedOpCreatePreMulSum(&early, &scalar, ncclInt, ncclScalarHostImmediate, self->comm));
  CHECK_OK(ncclRedOpCreatePreMulSum(&late, &scalar, ncclInt, ncclScalarDevice, self->comm));
  CHECK_OK(ncclAllReduce(&scalar, &scalar, 1, ncclInt, ncclSum, self->comm, NULL));
  CHECK_OK(ncclAllReduce(&value, &results[0], 1, ncclInt, early, self->comm, NULL));
  CHECK_OK(ncclAllReduce(&value, &results[1], 1, ncclInt, late, self->comm, NULL));
  CHECK_OK(ncclRedOpDestroy(early, self->comm));
  CHECK_OK(ncclRedOpDestroy(late, self->comm));
  CHECK_OK(ncclCommDestroy(self->comm));  // after the calls
  CHECK_OK(ncclGroupEnd());
  CHECK(results[0] == 6 && results[1] == 12);
  CHECK_FAILS(ncclCommCount(self->comm, &other), ncclInvalidArgument, "destroyed");
  self->comm = NULL;
}

TEST(the_rules_of_groups) { run_job(&(struct job){2, group_rules, .as_threads = true}); }

static float estimate(ncclComm_t comm, int *array, size_t count) {
  ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclAllReduce(array, array, LARGE / 2, ncclInt, ncclSum, comm, NULL));
  CHECK_OK(ncclAllReduce(array, array, count, ncclInt, ncclSum, comm, NULL));
  CHECK_OK(ncclGroupSimulateEnd(&info));
  return info.estimatedTime;
}

static void simulate(struct rank *self) {
  if (self->rank == 0) {
    int *array = numbers(LARGE, 5);
    float small = estimate(self->comm, array, 1), large = estimate(self->comm, array, LARGE);
    CHECK(small > 0 && large > 5 * small);  // of the last call, not the sum
    check_and_free(array, LARGE, 5);
    CHECK_OK(ncclGroupStart());
    CHECK_FAILS(ncclGroupSimulateEnd(NULL), ncclInvalidArgument, "simInfo");
    CHECK_FAILS(ncclGroupEnd(), ncclInvalidUsage, "no group");
  }
  trial_run(self->comm, &(struct trial){ALL_REDUCE, 10, ncclInt, .seed = 1});
}

TEST(a_simulated_group_runs_nothing) { run_job(&(struct job){2, simulate, .as_threads = true}); }

static void drive_all(ncclComm_t *comms, int ranks, int size) {
  int *arrays[6];
  CHECK_OK(ncclGroupStart());
  for (int i = 0; i < ranks; i++) {
    arrays[i] = numbers(LARGE, 0);
    CHECK_OK(ncclAllReduce(arrays[i], arrays[i], LARGE, ncclInt, ncclSum, comms[i], NULL));
    CHECK_OK(ncclBcast(arrays[i], LARGE, ncclInt, size - 1, comms[i], NULL));
  }
  CHECK_OK(ncclGroupEnd());
  for (int i = 0; i < ranks; i++) {
    for (int k = 0; k < LARGE; k++) CHECK(arrays[i][k] == k * size);
    free(arrays[i]);
  }
}

static void one_thread(struct rank *self) {
  ncclComm_t all[6], joined[6], halves[6];
  int device;
  CHECK_OK(ncclCommInitAll(all, 6, (int[]){5, 4, 3, 2, 1, 0}));
  CHECK_OK(ncclCommCuDevice(all[1], &device));
  CHECK(device == 4);
  drive_all(all, 6, 6);
  CHECK_OK(ncclGroupStart());
  for (int i = 0; i < 6; i++) CHECK_OK(ncclCommInitRank(&joined[i], 6, self->id, i));
  for (int i = 0; i < 6; i++) CHECK_OK(ncclCommSplit(all[i], i % 2, 0, &halves[i], NULL));
  CHECK_OK(ncclGroupEnd());
  drive_all(joined, 6, 6);
  drive_all(halves, 6, 3);
  for (int i = 0; i < 6; i++) {
    CHECK_OK(ncclCommFinalize(all[i]));
    CHECK_OK(ncclCommDestroy(all[i]));
    CHECK_OK(ncclCommDestroy(joined[i]));
    CHECK_OK(ncclCommDestroy(halves[i]));
  }
}

TEST(one_thread_drives_many_ranks) {
  run_job(&(struct job){1, one_thread, .joins_itself = true});
  run_job(&(struct job){1, one_thread, .joins_itself = true, .settings = SETTINGS_OF("NCCL_SHM_DISABLE=1")});
}

// The service thread is running by then, and the children have only the thread that forked.
static void fork_after_making_the_id(struct rank *self) {
  ncclUniqueId id;
  int value = 0, how;
  CHECK_OK(ncclGetUniqueId(&id));
  pid_t child = fork();
  if (child == 0) CHECK_FAILS(ncclBcast(&value, 1, ncclInt, 0, self->comm, NULL), ncclInvalidArgument, "fork");
  ncclComm_t comm;
  CHECK_OK(ncclCommInitRank(&comm, 2, id, child == 0));
  trial_run(comm, &(struct trial){ALL_REDUCE, 1000, ncclFloat, .seed = 1});
  CHECK_OK(ncclCommDestroy(comm));
  if (child == 0) _exit(0);
  CHECK(waitpid(child, &how, 0) == child && how == 0);
  CHECK_OK(ncclBcast(&value, 1, ncclInt, 0, self->comm, NULL));
}

TEST(ranks_may_be_forked_from_a_process_that_uses_the_library) {
#ifdef __SANITIZE_THREAD__
  skip_because("sanitizer: it forbids starting threads after such a fork");
#endif
  run_job(&(struct job){1, fork_after_making_the_id, .as_threads = false});
}

static void splits(struct rank *self) {
  static const int colors[] = {7, NCCL_SPLIT_NOCOLOR, 7, 2, 7, 7}, keys[] = {5, 0, -1, 0, 5, 2};
  static const int order[] = {2, 5, 0, 4};
  ncclComm_t child = (ncclComm_t)self, grandchild;
  CHECK_OK(ncclCommSplit(self->comm, colors[self->rank], keys[self->rank], &child, NULL));
  trial_run(self->comm, &(struct trial){ALL_REDUCE, 1000, ncclFloat, .seed = 1});
  CHECK_OK(ncclCommDestroy(self->comm));  // the child outlives it
  self->comm = child;
  CHECK((child == NULL) == (self->rank == 1));
  if (child == NULL) return;
  int ranks, members[4];
  CHECK_OK(ncclCommCount(child, &ranks));
  CHECK_OK(ncclAllGather(&self->rank, members, 1, ncclInt, child, NULL));
  CHECK(self->rank == 3 ? ranks == 1 && members[0] == 3 : ranks == 4 && memcmp(members, order, sizeof order) == 0);
  for (int round = 0; round < 3; round++) {
    CHECK_OK(ncclCommSplit(child, self->rank % 2, 0, &grandchild, NULL));
    trial_run(grandchild, &(struct trial){REDUCE_SCATTER, 5000, ncclHalf, .seed = 2});
    CHECK_OK(ncclCommDestroy(grandchild));
  }
}

TEST(splits_order_by_key_then_by_rank) {
  run_job(&(struct job){6, splits, .as_threads = true});
  run_job(&(struct job){6, splits, .hosts = "aabbac"});
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(transfers_match_in_order_and_never_block_each_other),
                                     cmocka_unit_test(transfers_outside_groups),
                                     cmocka_unit_test(the_rules_of_groups),
                                     cmocka_unit_test(a_simulated_group_runs_nothing),
                                     cmocka_unit_test(one_thread_drives_many_ranks),
                                     cmocka_unit_test(ranks_may_be_forked_from_a_process_that_uses_the_library),
                                     cmocka_unit_test(splits_order_by_key_then_by_rank)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
