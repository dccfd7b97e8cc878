// Under TUTTI_DETERMINISTIC every reduction is the fold of the ranks' values in rank order, bit for bit.
#include <fenv.h>
#include <inttypes.h>
#include <math.h>

#include "cli/bench/elements.h"
#include "support/rank.h"
#include "support/testing.h"

#define TUNER "NCCL_TUNER_PLUGIN=" BUILD_DIR "/tests/forcing_tuner.so"

enum { PERIOD = 251, MOST_COUNT = 70001, PRE_MUL_SUM = ncclNumOps };
static const ncclDataType_t types[] = {ncclFloat32,  ncclFloat64,    ncclFloat16,
                                       ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2};
static const int operators[] = {ncclSum, ncclAvg, ncclProd, PRE_MUL_SUM, ncclSum};

// Of mixed signs and sizes, so that another order of folding gives other bits.
static uint64_t value_of(ncclDataType_t type, int rank, size_t index) {
  uint64_t seed = (uint64_t)rank * PERIOD + index;
  double fraction = (double)(next_random(&seed) >> 11) * 0x1p-52 - 1;
  return element_encode(type, ldexp(fraction, random_below(&seed, 6) - 2));
}

static uint64_t factor_of(ncclDataType_t type, int op, int rank, int ranks) {
  return element_encode(type, op == ncclAvg ? 1.0 / ranks : 0.3 + 0.2 * rank);
}

static uint64_t fold(ncclDataType_t type, int op, int ranks, size_t index, bool backwards) {
  uint64_t total = 0;
  for (int i = 0; i < ranks; i++) {
    int rank = backwards ? ranks - 1 - i : i;
    uint64_t value = value_of(type, rank, index);
    if (op >= ncclAvg) value = element_combine(type, ncclProd, value, factor_of(type, op, rank, ranks));
    total = i == 0 ? value : element_combine(type, op == ncclProd ? ncclProd : ncclSum, total, value);
  }
  return total;
}

// The same PERIOD elements recur at every place of buffers of any length and alignment.
static void reduce_once(const struct rank *self, int round, uint64_t *seed, char *memory) {
  static const size_t counts[] = {1, 3, 17, 250, 4099, MOST_COUNT, 64};
  ncclDataType_t type = types[round % 6];
  int op = operators[round % 5], kind = random_below(seed, 3), root = random_below(seed, self->ranks);
  size_t count = counts[round % 7], phase = (size_t)random_below(seed, PERIOD),
         parts = kind == 2 ? (size_t)self->ranks : 1;
  char *in = memory + (size_t)(random_below(seed, 8) + self->rank) * element_bytes(type);
  char *out = kind != 2 && random_below(seed, 2) ? in : in + count * parts * element_bytes(type);
  uint64_t own[PERIOD], wanted[PERIOD], factor = factor_of(type, op, self->rank, self->ranks);
  for (size_t i = 0; i < PERIOD; i++)
    own[i] = value_of(type, self->rank, i), wanted[i] = fold(type, op, self->ranks, i, false);
  for (size_t i = 0; i < count * parts; i++) element_store(type, in, i, own[(i + phase) % PERIOD]);

  char choice[16];
  snprintf(choice, sizeof choice, "%d %d", random_below(seed, 21), random_below(seed, 5));
  setenv("FORCED_CHOICE", choice, 1);
  ncclRedOp_t redop = (ncclRedOp_t)op;
  if (op == PRE_MUL_SUM) CHECK_OK(ncclRedOpCreatePreMulSum(&redop, &factor, type, ncclScalarHostImmediate, self->comm));
  fesetround(self->rank == 1 ? FE_UPWARD : FE_TONEAREST);
  CHECK_OK(kind == 0   ? ncclAllReduce(in, out, count, type, redop, self->comm, NULL)
           : kind == 1 ? ncclReduce(in, out, count, type, redop, root, self->comm, NULL)
                       : ncclReduceScatter(in, out, count, type, redop, self->comm, NULL));
  fesetround(FE_TONEAREST);
  if (kind == 2) phase += (size_t)self->rank * count;
  for (size_t i = 0; i < count && (kind != 1 || self->rank == root); i++)
    CHECK(element_load(type, out, i) == wanted[(i + phase) % PERIOD]);
}

static void reduce_in_many_ways(struct rank *self) {
  size_t bytes_each = MOST_COUNT * sizeof(double);
  char *memory = malloc((size_t)(self->ranks + 2) * bytes_each);
  uint64_t seed = (uint64_t)job_variant;
  for (int round = 0; round < 2 * 6 * 7; round++) reduce_once(self, round + job_variant * 84, &seed, memory);
  free(memory);
}

static void use_scalar_code_on_odd_ranks(int rank) {
  if (rank % 2 == 1) setenv("TUTTI_SIMD", "scalar", 1);
}

TEST(another_order_would_give_other_bits) {
  for (size_t t = 0; t < sizeof types / sizeof *types; t++) {
    int differences = 0;
    for (size_t i = 0; i < PERIOD; i++)
      differences += fold(types[t], ncclSum, 5, i, false) != fold(types[t], ncclSum, 5, i, true);
    assert_in_range(differences, PERIOD / 10, PERIOD);
  }
}

TEST(results_depend_only_on_the_values) {
  static const char *const layouts[] = {"aaaaa", "abcde", "ababa", "aabbb", "aaa", "ab"};
  for (int i = 0; i < 6; i++) {
    run_job(FAULT_JOB(layouts[i], reduce_in_many_ways, .variant = i,
                      .prepare = i % 2 == 0 ? use_scalar_code_on_odd_ranks : NULL,
                      .settings = SETTINGS_OF("TUTTI_DETERMINISTIC=1", TUNER)));
  }
  run_job(FAULT_JOB("aaaaa", reduce_in_many_ways,
                    .settings = SETTINGS_OF("TUTTI_DETERMINISTIC=1", "TUTTI_SIMD=scalar", "NCCL_ALGO=Ring")));
  run_job(FAULT_JOB("aabba", reduce_in_many_ways, .settings = SETTINGS_OF("TUTTI_DETERMINISTIC=1", "NCCL_ALGO=Tree")));
}

static void ask_for_another_order(struct rank *self) {
  static const char *const algorithms[] = {"TREE", "HALVING", "HIER"};
  for (int i = 0; i < 3; i++) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.algSelection = algorithms[i];
    float value = 1;
    CHECK_FAILS(ncclAllReduceConfig(&value, &value, 1, ncclFloat32, ncclSum, self->comm, NULL, &config),
                ncclInvalidArgument, "algSelection");
  }
}

TEST(algorithms_with_another_order_are_unavailable) {
  run_job(FAULT_JOB("aabb", ask_for_another_order, .settings = SETTINGS_OF("TUTTI_DETERMINISTIC=1")));
}

static void set_the_mode_on_rank_2(int rank) { setenv("TUTTI_DETERMINISTIC", rank == 2 ? "1" : "0", 1); }

static void fail_init(struct rank *self) {
  CHECK_FAILS(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank), ncclInvalidUsage,
              "TUTTI_DETERMINISTIC is 0 on rank 0 but 1 on rank 2");
}

TEST(ranks_that_differ_in_the_mode_fail_at_init) {
  FOR_EACH_LAYOUT(hosts)
  run_job(FAULT_JOB(hosts, fail_init, .joins_itself = true, .prepare = set_the_mode_on_rank_2));
}

// The variant decides the order in which the ranks arrive.
static void print_digest(struct rank *self) {
  static float values[MOST_COUNT];
  uint64_t digest = 0, seed = (uint64_t)job_variant * 100 + (uint64_t)self->rank;
  for (size_t count = 1; count < MOST_COUNT; count *= 4) {
    for (size_t i = 0; i < count; i++) element_store(ncclFloat32, values, i, value_of(ncclFloat32, self->rank, i));
    sleep_us(random_below(&seed, 2000));
    CHECK_OK(ncclAllReduce(values, values, count, ncclFloat32, ncclSum, self->comm, NULL));
    for (size_t i = 0; i < count; i++) digest = digest * 1000003 + element_load(ncclFloat32, values, i);
  }
  printf("%016" PRIx64 "\n", digest);
}

TEST(the_same_job_gives_the_same_bits_in_any_mode) {
  FOR_EACH_LAYOUT(hosts) {
    char first[18];
    for (int run = 0; run < 3; run++) {
      const char *printed = run_job(FAULT_JOB(hosts, print_digest, .variant = run));
      if (run == 0) snprintf(first, sizeof first, "%s", printed);
      assert_int_equal(count_of(printed, first), 4);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(another_order_would_give_other_bits),
      cmocka_unit_test(results_depend_only_on_the_values),
      cmocka_unit_test(algorithms_with_another_order_are_unavailable),
      cmocka_unit_test(ranks_that_differ_in_the_mode_fail_at_init),
      cmocka_unit_test(the_same_job_gives_the_same_bits_in_any_mode),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
