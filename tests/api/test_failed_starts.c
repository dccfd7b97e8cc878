// When start-up fails, every rank that can be reached is told at once, and nothing stays behind.
#include <sys/socket.h>

#include "support/rank.h"
#include "support/testing.h"

// Rank 3 is the newcomer. It has reached the root when rank 2 dies, or in variant 1 comes only afterwards.
static void lose_a_rank_while_growing(struct rank *self) {
  ncclComm_t grown = NULL;
  if (self->rank == 0) CHECK_OK(ncclCommGetUniqueId(self->comm, &job_shared->spare_id));
  job_barrier(0, 4);
  if (self->rank == 2) {
    sleep_us(100000);
    job_kill_self(2);
  }
  if (self->rank == 3 && job_variant == 1) AWAIT(job_shared->counters[1] == 2);
  CHECK_FAILS(ncclCommGrow(self->comm, 4, &job_shared->spare_id, self->rank == 3 ? 3 : -1, &grown, NULL),
              ncclRemoteError, rank_text(2, ""));
  job_barrier(1, 3);
}

TEST(a_newcomer_hears_that_the_grow_has_failed) {
  for (int variant = 0; variant < 2; variant++)
    run_job(FAULT_JOB("aaaa", lose_a_rank_while_growing, .variant = variant, .spare_ranks = 1));
}

enum { RANKS = 5, ID_MAKER = RANKS };
static atomic_int sends_left;  // of the id's maker

// The library's calls come here.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ssize_t send(int fd, const void *data, size_t bytes, int flags) {
  if (sends_left > 0 && --sends_left == 0) job_kill_self(ID_MAKER);
  return sendto(fd, data, bytes, flags, NULL, 0);
}

static void lose_the_ids_maker(struct rank *self) {
  if (self->rank == ID_MAKER) {
    sends_left = job_variant;
    CHECK_OK(ncclGetUniqueId(&job_shared->spare_id));
  }
  job_barrier(0, RANKS + 1);
  if (self->rank == ID_MAKER) {
    AWAIT(job_shared->counters[1] == RANKS);
    job_kill_self(ID_MAKER);
  }
  int descriptors = count_descriptors();
  ncclResult_t result = ncclCommInitRank(&self->comm, RANKS, job_shared->spare_id, self->rank);
  CHECK(result == ncclSuccess || result == ncclRemoteError);
  if (result != ncclSuccess) CHECK(count_descriptors() == descriptors && count_library_threads() == 0);
  job_shared->counters[2] += result == ncclSuccess;
  job_barrier(1, RANKS);
  if (self->rank == 0) printf("%d ranks joined\n", job_shared->counters[2]);
}

TEST(the_ids_maker_may_die_at_any_of_its_messages) {
  int nth = 1;
  while (strstr(run_job(&(struct job){RANKS + 1, lose_the_ids_maker, .joins_itself = true, .variant = nth}),
                "5 ranks joined") == NULL)
    nth++;
  assert_true(nth > 3 * RANKS);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_newcomer_hears_that_the_grow_has_failed),
                                     cmocka_unit_test(the_ids_maker_may_die_at_any_of_its_messages)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
