// Buffers that overlap between the calls of a group get the right data, or a refusal.
#include "support/rank.h"
#include "support/testing.h"
#include "support/trial.h"

static int *numbered(size_t count, int first) {
  int *data = malloc(count * sizeof *data);
  CHECK(data != NULL);
  for (size_t i = 0; i < count; i++) data[i] = first + (int)i;
  return data;
}

static void expect(const int *data, size_t count, int first) {
  for (size_t i = 0; i < count; i++) CHECK(data[i] == first + (int)i);
}

enum { STRIDE = 10000000 };

static int left_of(const struct rank *self, int steps) {
  return (self->rank + steps * (self->ranks - 1)) % self->ranks;
}

static void shift(const struct rank *self, int *out, int *in, size_t count, cudaStream_t stream) {
  CHECK_OK(ncclSend(out, count, ncclInt, (self->rank + 1) % self->ranks, self->comm, stream));
  CHECK_OK(ncclRecv(in, count, ncclInt, left_of(self, 1), self->comm, stream));
}

static void shift_in_place(struct rank *self) {
  cudaStream_t host_stream;
  CHECK_OK(tuttiStreamCreate(&host_stream));
  for (size_t count = 4; count <= 1 << 20; count *= 64) {
    for (int round = 0; round < 6; round++) {
      cudaStream_t stream = round % 2 ? host_stream : NULL;
      int *data = numbered(count + 1, self->rank * STRIDE), steps = round / 2 == 2 ? 2 : 1, offset = round / 2 == 1;
      CHECK_OK(ncclGroupStart());
      for (int step = 0; step < steps; step++) shift(self, data, data + offset, count, stream);
      CHECK_OK(ncclGroupEnd());
      CHECK_OK(tuttiStreamSynchronize(host_stream));
      expect(data + offset, count, left_of(self, steps) * STRIDE);
      free(data);
    }
  }
  CHECK_OK(tuttiStreamDestroy(host_stream));
}

TEST(a_send_reads_what_its_buffer_held_before_a_later_receive) {
  const char *printed = run_job(&(struct job){3, shift_in_place, .hosts = "aab"});
  assert_int_equal(count_of(printed, "with NVIDIA's library the result is undefined"), 3);
}

// An all-gather by recursive doubling, with all its steps in one group.
static void double_recursively(struct rank *self) {
  enum { PART = 200000 };
  int *all = numbered(PART * (size_t)self->ranks, -STRIDE);
  for (int i = self->rank * PART; i < (self->rank + 1) * PART; i++) all[i] = i;
  CHECK_OK(ncclGroupStart());
  for (int parts = 1; parts < self->ranks; parts *= 2) {
    int own = self->rank & -parts, peer = self->rank ^ parts;
    CHECK_OK(ncclSend(all + own * PART, (size_t)parts * PART, ncclInt, peer, self->comm, NULL));
    CHECK_OK(ncclRecv(all + (own ^ parts) * PART, (size_t)parts * PART, ncclInt, peer, self->comm, NULL));
  }
  CHECK_OK(ncclGroupEnd());
  expect(all, PART * (size_t)self->ranks, 0);
  free(all);
}

TEST(a_send_of_more_than_was_received_waits_for_the_receive) { run_job(&(struct job){8, .body = double_recursively}); }

// Each part goes to the rank of its number, and is replaced by what that rank sends. One of them is this rank.
static void transpose_in_place(struct rank *self) {
  enum { PART = 50000 };
  int *parts = numbered(PART * (size_t)self->ranks, self->rank * STRIDE), *spare = numbered(PART, -STRIDE);
  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclSend(spare, PART, ncclInt, self->rank, self->comm, NULL));
  for (int peer = 0; peer < self->ranks; peer++)
    CHECK_OK(ncclSend(parts + peer * PART, PART, ncclInt, peer, self->comm, NULL));
  for (int peer = 0; peer < self->ranks; peer++)
    CHECK_OK(ncclRecv(parts + peer * PART, PART, ncclInt, peer, self->comm, NULL));
  CHECK_OK(ncclRecv(spare, PART, ncclInt, self->rank, self->comm, NULL));
  if (job_variant == 1 && self->rank == 1) job_barrier(0, 2);
  ncclResult_t result = ncclGroupEnd();
  if (job_variant == 1 && self->rank == 0) job_barrier(0, 2);
  CHECK_OK(await_result(self->comm, result));
  for (int peer = 0; peer < self->ranks; peer++)
    expect(parts + peer * PART, PART, peer == self->rank ? -STRIDE : peer * STRIDE + self->rank * PART);
  expect(spare, PART, self->rank * (STRIDE + PART));
  free(parts);
  free(spare);
}

TEST(a_rank_can_swap_two_buffers_by_sending_to_itself) { run_job(&(struct job){3, .body = transpose_in_place}); }

TEST(a_non_blocking_group_with_overlaps_returns_before_its_peers_call) {
  run_job(&(struct job){3, transpose_in_place, .is_non_blocking = true, .variant = 1});
}

#define REFUSED(first, second, text)                          \
  do {                                                        \
    CHECK_OK(ncclGroupStart());                               \
    CHECK_OK(first);                                          \
    add_padding(self, padding, data + 100);                   \
    CHECK_OK(second);                                         \
    CHECK_FAILS(ncclGroupEnd(), ncclInvalidArgument, (text)); \
  } while (0)

// Harmless calls, which make the group large enough to be sorted.
static void add_padding(const struct rank *self, int pairs, int *spare) {
  for (int i = 0; i < pairs; i++) shift(self, spare, spare + 1 + i, 1, NULL);
}

static void be_refused(struct rank *self) {
  ncclComm_t comm = self->comm, other;
  CHECK_OK(ncclCommSplit(comm, 0, 0, &other, NULL));
  int *data = numbered(200, 0), left = left_of(self, 1), right = left_of(self, 2);
  for (int padding = 0; padding <= 20; padding += 20) {
    REFUSED(ncclRecv(data, 8, ncclInt, left, comm, NULL), ncclSend(data, 8, ncclInt, right, comm, NULL),
            "writes memory that rank");
    REFUSED(ncclRecv(data, 8, ncclInt, left, comm, NULL), ncclRecv(data + 7, 8, ncclInt, right, comm, NULL),
            "buffers overlap between the calls of a group");
    REFUSED(ncclAllReduce(data, data, 8, ncclInt, ncclSum, comm, NULL),
            ncclSend(data + 7, 1, ncclInt, left, comm, NULL), "AllReduce(count 8, i32, Sum) writes");
    REFUSED(ncclAllGather(data + 50, data, 8, ncclInt, comm, NULL),
            ncclAllReduce(data + 23, data + 60, 8, ncclInt, ncclSum, other, NULL),
            "AllReduce(count 8, i32, Sum) reads");
  }
  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclSend(data, 8, ncclInt, self->rank, comm, NULL));
  CHECK_OK(ncclRecv(data + 7, 1, ncclInt, left, comm, NULL));
  CHECK_OK(ncclRecv(data, 8, ncclInt, self->rank, comm, NULL));
  CHECK_FAILS(ncclGroupEnd(), ncclInvalidArgument, "buffers overlap between the calls of a group");
  expect(data, 200, 0);
  trial_run(comm, &(struct trial){ALL_REDUCE, 8, ncclFloat, .seed = 1});
  CHECK_OK(ncclCommDestroy(other));
  free(data);
}

TEST(other_overlaps_are_refused_and_harm_nothing) { run_job(&(struct job){3, .body = be_refused}); }

// The group is large, so a check that compared all pairs would run out of time.
static void share_buffers(struct rank *self) {
  enum { CALLS = 20000, PART = 4 };
  int *parts = numbered(PART * (size_t)self->ranks, self->rank * STRIDE), *own = parts + self->rank * PART;
  int largest = self->rank, received[PART];
  CHECK_OK(ncclGroupStart());
  CHECK_OK(ncclAllGather(own, parts, PART, ncclInt, self->comm, NULL));
  for (int i = 0; i < CALLS; i++) {
    CHECK_OK(ncclAllReduce(&largest, &largest, 1, ncclInt, ncclMax, self->comm, NULL));
    shift(self, own, received, PART, NULL);
  }
  CHECK_OK(ncclGroupEnd());
  CHECK(largest == self->ranks - 1);
  expect(received, PART, left_of(self, 1) * (STRIDE + PART));
  for (int rank = 0; rank < self->ranks; rank++) expect(parts + rank * PART, PART, rank * (STRIDE + PART));
  free(parts);
}

TEST(shared_inputs_and_calls_in_order_on_one_buffer_need_no_warning) {
  assert_string_equal(run_job(&(struct job){2, .body = share_buffers}), "");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_send_reads_what_its_buffer_held_before_a_later_receive),
      cmocka_unit_test(a_send_of_more_than_was_received_waits_for_the_receive),
      cmocka_unit_test(a_rank_can_swap_two_buffers_by_sending_to_itself),
      cmocka_unit_test(a_non_blocking_group_with_overlaps_returns_before_its_peers_call),
      cmocka_unit_test(other_overlaps_are_refused_and_harm_nothing),
      cmocka_unit_test(shared_inputs_and_calls_in_order_on_one_buffer_need_no_warning),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
