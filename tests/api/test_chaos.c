// In each round a random rank of a random job is killed, stopped, aborted or made to disagree, or leaves, at a random
// moment. Nobody may hang, succeed with wrong data or leave anything behind, and the survivors must be able to go on.
// Usage: test_chaos [ROUNDS [FIRST_SEED]]. A seed fixes the plan of its round, though not the timing.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "support/heap.h"
#include "support/rank.h"
#include "support/testing.h"

enum fault { KILL, STOP, ABORT, EXIT, DESTROY, MISMATCH, FAULTS };
static const char *const fault_names[FAULTS] = {"kill", "stop", "abort", "exit", "destroy", "mismatch"};
enum kind { ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, SHIFT, KINDS };
enum { MOST = 7, MOST_COUNT = 40000, GUARD = 64, UNTOUCHED = -7, STEPS_IF_STOPPED = 30 };
enum { COUNTER_BEGUN, COUNTER_RETURNED, COUNTER_JOINED, COUNTER_FAILED };

struct plan {
  uint64_t seed;
  char hosts[MOST + 1];
  enum fault fault;
  int victim, step, delay_us;
  bool is_during_init, is_non_blocking, waits_for_all;
};

struct call {
  enum kind kind;
  int count, root;
  ncclDataType_t type;
  ncclRedOp_t op;
  const char *algorithm;
};

static struct plan make_plan(uint64_t seed) {
  struct plan plan = {.seed = seed};
  int ranks = 2 + random_below(&seed, MOST - 1), spread = random_below(&seed, 3);
  for (int rank = 0; rank < ranks; rank++)
    plan.hosts[rank] = (char)('a' + (spread == 0 ? 0 : spread == 1 ? rank : random_below(&seed, 3)));
  plan.fault = (enum fault)random_below(&seed, FAULTS);
  plan.victim = random_below(&seed, ranks);
  plan.step = random_below(&seed, 12);
  plan.is_during_init = plan.fault <= ABORT && random_below(&seed, 3) == 0;
  plan.delay_us = random_below(&seed, plan.is_during_init ? 700 * ranks : 15000);
  plan.is_non_blocking = random_below(&seed, 3) == 0 || (plan.fault == ABORT && plan.is_during_init);
  plan.waits_for_all = random_below(&seed, 2) == 0 || plan.fault == MISMATCH;
  return plan;
}

static struct call make_call(const struct plan *plan, int step, const struct rank *self) {
  static const char *const algorithms[] = {NULL, NULL, "TREE", "RING", "DIRECT", "HIER", "HALVING"};
  uint64_t seed = plan->seed << 20 | (uint64_t)step;
  struct call call = {(enum kind)random_below(&seed, KINDS), .type = ncclInt32};
  call.count = 1 + random_below(&seed, random_below(&seed, 4) == 0 ? MOST_COUNT - 1 : 64);
  call.root = random_below(&seed, self->ranks);
  call.algorithm = algorithms[random_below(&seed, 7)];
  if (plan->fault != MISMATCH || step != plan->step || self->rank != plan->victim) return call;
  bool reduces = call.kind == ALL_REDUCE || call.kind == REDUCE || call.kind == REDUCE_SCATTER;
  int way = random_below(&seed, 6);
  if (way == 0) {
    call.type = ncclUint32;
  } else if (way == 1 && reduces) {
    call.op = ncclMax;
  } else if (way == 2 && (call.kind == REDUCE || call.kind == BROADCAST)) {
    call.root = (call.root + 1) % self->ranks;
  } else if (way == 3 && call.kind != SHIFT) {
    call.kind = (enum kind)((call.kind + 1) % SHIFT);
  } else {
    call.count = way == 4 ? 0 : call.count + 1;
  }
  return call;
}

static int input_of(int step, int rank, int index) {
  return (step % 1000 * 31 + rank * 7919 + index * (rank + 1)) % 100003;
}

// What the call must give if it succeeds, by this rank's own arguments.
static int output_of(const struct call *call, const struct rank *self, int step, int index) {
  int total = 0, part = index / call->count, within = index % call->count;
  if (call->kind == BROADCAST) return input_of(step, call->root, index);
  if (call->kind == ALL_GATHER) return input_of(step, part, within);
  if (call->kind == ALL_TO_ALL) return input_of(step, part, self->rank * call->count + within);
  if (call->kind == SHIFT) return input_of(step, (self->rank + 1) % self->ranks, index);
  for (int rank = 0; rank < self->ranks; rank++) {
    int value = input_of(step, rank, index + (call->kind == REDUCE_SCATTER ? self->rank * call->count : 0));
    total = call->op == ncclSum ? total + value : value > total ? value : total;
  }
  return total;
}

static ncclResult_t submit(const struct call *call, const struct rank *self, const int *in, int *out) {
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  config.algSelection = call->algorithm;
  config.forceAlgSelection = 0;
  size_t count = (size_t)call->count;
  ncclComm_t comm = self->comm;
  switch (call->kind) {
    case ALL_REDUCE: return ncclAllReduceConfig(in, out, count, call->type, call->op, comm, NULL, &config);
    case REDUCE: return ncclReduceConfig(in, out, count, call->type, call->op, call->root, comm, NULL, &config);
    case BROADCAST: return ncclBroadcastConfig(in, out, count, call->type, call->root, comm, NULL, &config);
    case ALL_GATHER: return ncclAllGatherConfig(in, out, count, call->type, comm, NULL, &config);
    case REDUCE_SCATTER: return ncclReduceScatterConfig(in, out, count, call->type, call->op, comm, NULL, &config);
    case ALL_TO_ALL: return ncclAlltoAll(in, out, count, call->type, comm, NULL);
    default: break;
  }
  ncclGroupStart();
  ncclSend(in, count, call->type, (self->rank + self->ranks - 1) % self->ranks, comm, NULL);
  ncclRecv(out, count, call->type, (self->rank + 1) % self->ranks, comm, NULL);
  return ncclGroupEnd();
}

static ncclResult_t take_step(const struct rank *self, int step) {
  static int in[MOST * MOST_COUNT], guarded[MOST * MOST_COUNT + 2 * GUARD], *const out = guarded + GUARD;
  struct call call = make_call(self->context, step, self);
  int inputs = call.count * (call.kind == REDUCE_SCATTER || call.kind == ALL_TO_ALL ? self->ranks : 1);
  int outputs = call.count * (call.kind == ALL_GATHER || call.kind == ALL_TO_ALL
                                  ? self->ranks
                                  : call.kind != REDUCE || call.root == self->rank);
  for (int i = 0; i < inputs; i++) in[i] = input_of(step, self->rank, i);
  for (int i = -GUARD; i < outputs + GUARD; i++) out[i] = UNTOUCHED;
  ncclResult_t result = await_result(self->comm, submit(&call, self, in, out));
  for (int i = 0; i < GUARD; i++) CHECK(guarded[i] == UNTOUCHED && out[outputs + i] == UNTOUCHED);
  for (int i = 0; result == ncclSuccess && i < outputs; i++) CHECK(out[i] == output_of(&call, self, step, i));
  return result;
}

static void *inject_fault(void *rank) {
  const struct rank *self = rank;
  const struct plan *plan = self->context;
  sleep_us(plan->delay_us);
  if (plan->fault == KILL) job_kill_self(self->rank);
  if (plan->fault == STOP) raise(SIGSTOP);
  if (plan->fault == ABORT) CHECK_OK(ncclCommAbort(self->comm));
  return NULL;
}

static ncclResult_t start_init(struct rank *self) {
  const struct plan *plan = self->context;
  return plan->is_non_blocking ? init_without_blocking(self)
                               : ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank);
}

// Every eighth step is an AllReduce, which no rank can finish without all the others.
static ncclResult_t work(const struct rank *self) {
  const struct plan *plan = self->context;
  bool leaves = self->rank == plan->victim && (plan->fault == EXIT || plan->fault == DESTROY);
  ncclResult_t result = ncclSuccess;
  for (int step = 0; result == ncclSuccess; step++) {
    if ((leaves && step == plan->step) || (plan->fault == STOP && step == STEPS_IF_STOPPED)) break;
    CHECK(plan->fault != MISMATCH || step <= plan->step + 8);
    result = take_step(self, step);
    if (result == ncclSuccess && step % 8 == 7) result = sum_ranks(self->comm, 3);
  }
  return result;
}

static void be_victim(struct rank *self) {
  const struct plan *plan = self->context;
  pthread_t thread;
  bool injects_first = plan->is_during_init && plan->fault != ABORT;  // an abort needs the handle
  if (injects_first) CHECK(pthread_create(&thread, NULL, inject_fault, self) == 0);
  ncclResult_t result = start_init(self);
  if (!plan->is_during_init) {
    CHECK_OK(result = await_result(self->comm, result));
    AWAIT(job_shared->counters[COUNTER_RETURNED] == self->ranks - 1);
  }
  if (!injects_first) CHECK(pthread_create(&thread, NULL, inject_fault, self) == 0);
  result = await_result(self->comm, result);
  if (result == ncclSuccess) result = work(self);
  pthread_join(thread, NULL);
  if (plan->fault == ABORT) {
    CHECK(result == ncclInvalidUsage || result == ncclInvalidArgument);
    self->comm = NULL;
  } else if (plan->fault == MISMATCH) {
    CHECK_FAILS(result, ncclInvalidUsage, "ranks disagree on call");
    AWAIT(job_shared->counters[COUNTER_FAILED] == self->ranks - 1);
  } else {
    CHECK_OK(result);
  }
  if (plan->fault == EXIT) exit(0);
}

static void check_outcome(const struct plan *plan, ncclResult_t result) {
  char victim[16];
  snprintf(victim, sizeof victim, "rank %d", plan->victim);
  if (plan->fault == MISMATCH) {
    CHECK_FAILS(result, ncclInvalidUsage, "ranks disagree on call");
    CHECK_FAILS(result, ncclInvalidUsage, victim);
  } else if (plan->is_during_init) {
    // A rank that the root never heard of can only be late.
    char missing[32];
    snprintf(missing, sizeof missing, "never came: %s", victim);
    CHECK_FAILS(result, result == ncclTimeout ? ncclTimeout : ncclRemoteError,
                result == ncclTimeout ? missing : "rank ");
  } else {
    CHECK_FAILS(result, ncclRemoteError, rank_text(plan->victim, ""));
  }
}

static void be_survivor(struct rank *self) {
  const struct plan *plan = self->context;
  int survivors = self->ranks - 1;
  ncclResult_t result = start_init(self);
  result = await_result(self->comm, result);
  job_shared->counters[COUNTER_JOINED] += result == ncclSuccess;
  job_barrier(COUNTER_RETURNED, survivors);
  if (result == ncclSuccess && job_shared->counters[COUNTER_JOINED] < survivors) return;
  if (result == ncclSuccess) result = work(self);
  if (plan->fault == STOP) {
    CHECK_OK(result);
    return;
  }
  check_outcome(plan, result);
  if (job_shared->counters[COUNTER_JOINED] < survivors) return;
  if (plan->waits_for_all) job_barrier(COUNTER_FAILED, survivors);
  ncclComm_t child = NULL;
  setenv("TUTTI_INIT_TIMEOUT", "600", 1);
  CHECK_OK(
      await_result(self->comm, ncclCommShrink(self->comm, (int[]){plan->victim}, 1, &child, NULL, NCCL_SHRINK_ABORT)));
  CHECK_OK(sum_ranks(child, 3000));
  CHECK_OK(ncclCommDestroy(child));
}

static void run_round(struct rank *self) {
  const struct plan *plan = self->context;
  if (plan->is_during_init && plan->fault != STOP) setenv("TUTTI_INIT_TIMEOUT", "2", 1);
  job_barrier(COUNTER_BEGUN, self->ranks);
  (self->rank == plan->victim ? be_victim : be_survivor)(self);
}

static long rounds = 40, first_seed = 1, seed_in_play;

TEST(no_fault_causes_a_hang_a_wrong_result_or_a_leak) {
  int tally[FAULTS][2] = {{0}};
  for (long round = 0; round < rounds; round++) {
    struct plan plan = make_plan((uint64_t)(seed_in_play = first_seed + round));
    run_job(FAULT_JOB(plan.hosts, run_round, &plan, .variant = (int)plan.seed, .joins_itself = true,
                      .pause_ms = 1 + plan.step * plan.step * 3));
    tally[plan.fault][plan.is_during_init]++;
  }
  for (enum fault fault = 0; fault < FAULTS; fault++)
    print_message("%-8s %4d rounds, %d of them aimed at init\n", fault_names[fault], tally[fault][0] + tally[fault][1],
                  tally[fault][1]);
}

int main(int argc, char **argv) {
  if (argc > 1) rounds = strtol(argv[1], NULL, 10);
  if (argc > 2) first_seed = strtol(argv[2], NULL, 10);
  if (argc > 3 || rounds < 1 || first_seed < 1) {
    fputs("Usage: test_chaos [ROUNDS [FIRST_SEED]], both at least 1\n", stderr);
    return 2;
  }
  const struct CMUnitTest tests[] = {cmocka_unit_test(no_fault_causes_a_hang_a_wrong_result_or_a_leak)};
  if (cmocka_run_group_tests(tests, NULL, NULL) == 0) return 0;
  struct plan plan = make_plan((uint64_t)seed_in_play);
  fprintf(stderr, "The plan was to %s rank %d of %s%s. To repeat it: %s 1 %ld\n", fault_names[plan.fault], plan.victim,
          plan.hosts, plan.is_during_init ? " in init" : "", argv[0], seed_in_play);
  return 1;
}
