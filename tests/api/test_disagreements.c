// Ranks that make different calls are told so, with both calls, and nobody gets wrong data.
#include "support/rank.h"
#include "support/testing.h"

enum kind { ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, ALL_TO_ALL };
enum { ODD_RANK = 2, GUARD = 4096, UNTOUCHED = 0x5a };

struct call {
  enum kind kind;
  unsigned count;
  ncclDataType_t type;  // of four bytes
  ncclRedOp_t op;
  int root;
  const char *selection, *tuning;
  const char *text;
};

struct disagreement {
  struct call usual, odd;
  unsigned spared;  // ranks whose results need not depend on a rank that disagrees
};

#define SUM(count_, ...) \
  { ALL_REDUCE, count_, ncclInt32, __VA_ARGS__ }
static const struct disagreement disagreements[] = {
    {SUM(8, .text = "AllReduce(count 8, i32, Sum)"), SUM(9, .text = "AllReduce(count 9, i32, Sum)"), 0},
    {SUM(1, .text = "count 1,"), SUM(300000, .text = "count 300000,"), 0},
    {SUM(300000, .text = "count 300000,"), SUM(299999, .text = "count 299999,"), 0},
    {SUM(8, .text = "count 8,"), SUM(0, .text = "count 0,"), 1 << ODD_RANK},
    {SUM(8, .text = "i32"), {ALL_REDUCE, 8, ncclFloat32, .text = "f32"}, 0},
    {SUM(8, .text = "Sum"), SUM(8, ncclMax, .text = "Max"), 0},
    {SUM(8, .text = "AllReduce("), {ALL_GATHER, 8, ncclInt32, .text = "AllGather(count 8, i32)"}, 0},
    {{ALL_TO_ALL, 8, ncclInt32, .text = "AlltoAll("}, {ALL_GATHER, 8, ncclInt32, .text = "AllGather("}, 0},
    {{REDUCE, 8, ncclInt32, .root = 0, .text = "root 0"}, {REDUCE, 8, ncclInt32, .root = 1, .text = "root 1"}, 0xe},
    {{BROADCAST, 8, ncclInt32, .root = 0, .text = "root 0"},
     {BROADCAST, 8, ncclInt32, .root = 1, .text = "root 1"},
     0xb},
    {{BROADCAST, 8, ncclInt32, .root = 0, .text = "root 0"},
     {BROADCAST, 8, ncclInt32, .root = 2, .text = "root 2"},
     0xf},
    {SUM(8, .selection = "RING", .text = "RING/"), SUM(8, .selection = "TREE", .text = "TREE/"), 0},
    {SUM(8, .selection = "DIRECT,HIER", .text = "chose"), SUM(8, .selection = "HALVING", .text = "HALVING/"), 0},
    {SUM(8, .tuning = "3 1", .text = "RING/LL "), SUM(8, .tuning = "5 1", .text = "RING/SIMPLE"), 0},
    {SUM(9000, .tuning = "2 1", .text = "TREE/"), SUM(9000, .tuning = "5 1", .text = "RING/"), 0},
    {SUM(9000, .tuning = "5 1", .text = "1 channel "), SUM(9000, .tuning = "5 4", .text = "4 channels"), 0},
};

static ncclResult_t submit(const struct call *call, const int *in, int *out, ncclComm_t comm) {
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.algSelection = call->selection;
  switch (call->kind) {
    case ALL_REDUCE: return ncclAllReduceConfig(in, out, call->count, call->type, call->op, comm, NULL, &config);
    case REDUCE: return ncclReduce(in, out, call->count, call->type, call->op, call->root, comm, NULL);
    case BROADCAST: return ncclBroadcast(in, out, call->count, call->type, call->root, comm, NULL);
    case ALL_GATHER: return ncclAllGather(in, out, call->count, call->type, comm, NULL);
    default: return ncclAlltoAll(in, out, call->count, call->type, comm, NULL);
  }
}

static ncclResult_t call_between_guards(const struct rank *self, const struct call *call) {
  size_t count = call->count * (call->kind >= ALL_GATHER ? (size_t)self->ranks : 1), total = count + (size_t)2 * GUARD;
  int *in = malloc(total * sizeof *in), *out = malloc(total * sizeof *out);
  for (size_t i = 0; i < total; i++) in[i] = 100 + self->rank, out[i] = UNTOUCHED;
  if (call->tuning != NULL) setenv("FORCED_CHOICE", call->tuning, 1);
  ncclResult_t result = submit(call, in, out + GUARD, self->comm);
  for (size_t i = 0; i < total; i++) {
    bool is_inside = i >= GUARD && i < GUARD + count;
    CHECK(in[i] == 100 + self->rank && (is_inside || out[i] == UNTOUCHED));
    if (is_inside && result == ncclSuccess && call->kind == BROADCAST) CHECK(out[i] == 100 + call->root);
  }
  free(in);
  free(out);
  return result;
}

static void require_in_message(const char *part) { CHECK_FAILS(ncclInvalidUsage, ncclInvalidUsage, part); }

static void disagree(struct rank *self) {
  const struct disagreement *disagreement = &disagreements[job_variant];
  CHECK_OK(sum_ranks(self->comm, 0));
  CHECK_OK(sum_ranks(self->comm, 3));
  job_barrier(0, self->ranks);
  ncclResult_t result = call_between_guards(self, self->rank == ODD_RANK ? &disagreement->odd : &disagreement->usual);
  // Only a later call that uses the same links meets the data that was left in them.
  for (int root = 0; result == ncclSuccess && (disagreement->spared >> self->rank & 1) && root < self->ranks; root++)
    result = call_between_guards(self, &(struct call){BROADCAST, 8, ncclInt32, .root = root});
  if (result == ncclSuccess && (disagreement->spared >> self->rank & 1)) result = sum_ranks(self->comm, 5);
  CHECK_FAILS(result, ncclInvalidUsage, "ranks disagree on call 3");
  require_in_message("rank 2");
  // A rank that has gone on to its next call reports that one beside the stale call that it met.
  if (strstr(ncclGetLastError(NULL), "met data from") == NULL) {
    require_in_message(disagreement->usual.text);
    require_in_message(disagreement->odd.text);
  }
  CHECK_FAILS(sum_ranks(self->comm, 1), ncclInvalidUsage, "ranks disagree on call 3");
  job_barrier(1, self->ranks);
}

TEST(every_kind_of_disagreement_is_reported) {
  FOR_EACH_LAYOUT(hosts) {
    for (int i = 0; i < (int)(sizeof disagreements / sizeof *disagreements); i++) {
      const char *const *tuned = SETTINGS_OF("NCCL_TUNER_PLUGIN=" BUILD_DIR "/tests/forcing_tuner.so");
      run_job(FAULT_JOB(hosts, disagree, .variant = i, .settings = disagreements[i].odd.tuning != NULL ? tuned : NULL));
    }
  }
}

static void disagree_on_a_transfer(struct rank *self) {
  static const struct call receives[] = {{.count = 7, ncclInt32, .text = "Recv(count 7, i32, from rank 0)"},
                                         {.count = 9, ncclInt32, .text = "Recv(count 9, i32, from rank 0)"},
                                         {.count = 0, ncclInt32, .text = "Recv(count 0, i32, from rank 0)"},
                                         {.count = 8, ncclFloat32, .text = "Recv(count 8, f32, from rank 0)"}};
  const struct call *receive = &receives[job_variant];
  int values[16] = {0};
  if (self->rank == 0) {
    memset(values, 1, sizeof values);
    CHECK_OK(ncclSend(values, 8, ncclInt32, 1, self->comm, NULL));
    CHECK_FAILS(await_error(self->comm), ncclInvalidUsage, receive->text);
  } else {
    CHECK_FAILS(ncclRecv(values, receive->count, receive->type, 0, self->comm, NULL), ncclInvalidUsage, receive->text);
    for (size_t i = receive->count; i < 16; i++) CHECK(values[i] == 0);
  }
  require_in_message("call 1: rank 1 called");
  require_in_message("rank 0 called Send(count 8, i32, to rank 1)");
}

TEST(a_send_and_a_receive_must_agree) {
  for (int variant = 0; variant < 4; variant++) {
    run_job(FAULT_JOB("aa", disagree_on_a_transfer, .variant = variant));
    run_job(FAULT_JOB("ab", disagree_on_a_transfer, .variant = variant));
  }
}

// Rank 1 sends nothing, and goes so far that it no longer remembers the call.
static void run_far_ahead(struct rank *self) {
  for (int i = 0; self->rank == 1 && i < 1000; i++) CHECK_OK(sum_ranks(self->comm, 0));
  job_barrier(0, 2);
  CHECK_FAILS(
      self->rank == 0 ? sum_ranks(self->comm, 8) : await_error(self->comm), ncclInvalidUsage,
      "call 1: rank 0 called AllReduce(count 8, i32, Sum), but rank 1 made some other call and is now at call 1000");
}

TEST(a_rank_that_is_far_ahead_is_found_out) {
  run_job(FAULT_JOB("aa", run_far_ahead));
  run_job(FAULT_JOB("ab", run_far_ahead));
}

static void disagree_and_leave(struct rank *self) {
  if (self->rank == 0) AWAIT(job_shared->has_ended[1]);
  CHECK_FAILS(sum_ranks(self->comm, self->rank == 0 ? 8 : 0), self->rank == 0 ? ncclInvalidUsage : ncclSuccess,
              self->rank == 0 ? "rank 1 called AllReduce(count 0" : NULL);
}

TEST(a_rank_that_disagreed_and_left_is_found_out) {
  run_job(FAULT_JOB("aa", disagree_and_leave));
  run_job(FAULT_JOB("ab", disagree_and_leave));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_kind_of_disagreement_is_reported),
      cmocka_unit_test(a_send_and_a_receive_must_agree),
      cmocka_unit_test(a_rank_that_is_far_ahead_is_found_out),
      cmocka_unit_test(a_rank_that_disagreed_and_left_is_found_out),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
