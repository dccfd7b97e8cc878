// Every collective gives the reference's result, whatever carries it out.
#include <sys/mman.h>
#include <unistd.h>

#include "cli/bench/elements.h"
#include "support/testing.h"
#include "support/trial.h"

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
enum { IS_SANITIZED = 1 };
#else
enum { IS_SANITIZED = 0 };
#endif

static const struct {
  const char *name;
  unsigned kinds;
} algorithms[] = {{"TREE", 1 << BROADCAST | 1 << REDUCE | 1 << ALL_REDUCE},
                  {"RING", 0x1f},
                  {"DIRECT", 0x1f},
                  {"HIER", 0x1f},
                  {"HALVING", 1 << ALL_GATHER | 1 << REDUCE_SCATTER | 1 << ALL_REDUCE}};
static const char *const protocols[] = {"LL", "LL128", "SIMPLE"};

static void try_cell(struct rank *self, const char *algorithm, const char *protocol, enum pattern_kind kind,
                     uint64_t *seed) {
  // Less than a block each, just over a header, and several frames.
  const size_t sizes[] = {1, 48, 1000, 24000, strcmp(protocol, "SIMPLE") == 0 ? 1200000 / (size_t)self->ranks : 9000};
  char selection[32];
  snprintf(selection, sizeof selection, "%s_%s", algorithm, protocol);
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    config.algSelection = selection;
    config.minCTAs = config.maxCTAs = 1 + random_below(seed, 4);
    struct trial trial = trial_random(seed, self->ranks, 0);
    trial.kind = kind;
    trial.count = sizes[i] / element_bytes(trial.type) + 1;
    trial.config = &config;
    trial_run(self->comm, &trial);

    tuttiCallInfo_t ran = TUTTI_CALL_INFO_INITIALIZER;
    CHECK_OK(tuttiCommGetLastCall(self->comm, &ran));
    if (self->ranks == 1) continue;
    CHECK(strcmp(ran.algorithm, algorithm) == 0);
    CHECK(strcmp(ran.protocol, strncmp(ran.transport, "SHM", 3) != 0 ? network_name() : protocol) == 0);
    CHECK(ran.channels == config.maxCTAs || (ran.channels < config.maxCTAs && sizes[i] < 1000));
  }
}

static void every_choice(struct rank *self) {
  const char *absent = self->context;
  uint64_t seed = (uint64_t)self->ranks;
  for (size_t a = 0; a < sizeof algorithms / sizeof *algorithms; a++) {
    for (int p = 0; p < 3 && strcmp(algorithms[a].name, absent) != 0; p++) {
      for (enum pattern_kind kind = 0; kind <= ALL_REDUCE; kind++) {
        if (algorithms[a].kinds >> kind & 1) try_cell(self, algorithms[a].name, protocols[p], kind, &seed);
      }
    }
  }
}

TEST(each_algorithm_and_protocol_at_1_to_9_ranks) {
  for (int ranks = 1; ranks <= 9; ranks++) run_job(&(struct job){ranks, every_choice, "HIER", .as_threads = true});
}

TEST(each_algorithm_and_protocol_across_hosts) {
  static const char *const layouts[] = {"ab", "abc", "aabb", "abaca", "aaabbb", "cabbcdc", "abcdeabcd"};
  for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
    run_job(&(struct job){(int)strlen(layouts[i]), every_choice, "DIRECT", .hosts = layouts[i]});
  }
}

static void every_type_and_operator(struct rank *self) {
  uint64_t seed = 7;
  for (ncclDataType_t type = 0; type < ncclNumTypes; type++) {
    for (int op = 0; op < TRIAL_OPS; op++) {
      for (enum pattern_kind kind = 0; kind <= SCATTER; kind++) {
        bool in_place = random_below(&seed, 2);
        trial_run(self->comm,
                  &(struct trial){kind, 1237, type, op, op % self->ranks, in_place, 1, .seed = next_random(&seed)});
      }
    }
  }
}

TEST(each_type_and_operator) {
  run_job(&(struct job){1, every_type_and_operator, .as_threads = true});
  run_job(&(struct job){2, every_type_and_operator, .as_threads = false});
  run_job(&(struct job){3, every_type_and_operator, .settings = SETTINGS_OF("TUTTI_SIMD=scalar")});
}

static void random_calls(struct rank *self) {
  uint64_t seed = 1000 + (uint64_t)self->ranks + *(const uint64_t *)self->context;
  for (int i = 0; i < (IS_SANITIZED ? 60 : 250); i++) {
    struct trial trial = trial_random(&seed, self->ranks, 150000);
    trial_run(self->comm, &trial);
  }
}

TEST(seeded_random_calls) {
  for (int ranks = 1; ranks <= 9; ranks++)
    run_job(&(struct job){ranks, random_calls, &(uint64_t){0}, .as_threads = ranks % 2});
  run_job(&(struct job){4, random_calls, &(uint64_t){100},
                        .settings = SETTINGS_OF("NCCL_PROTO=LL", "NCCL_MIN_NCHANNELS=3")});
  run_job(&(struct job){3, random_calls, &(uint64_t){200}, .settings = SETTINGS_OF("NCCL_PROTO=LL128")});
  run_job(&(struct job){3, random_calls, &(uint64_t){300}, true, .settings = SETTINGS_OF("NCCL_SHM_DISABLE=1")});
  run_job(&(struct job){5, random_calls, &(uint64_t){400}, .hosts = "abbab"});
  run_job(&(struct job){5, random_calls, &(uint64_t){500}, .hosts = "abbab",
                        .settings = SETTINGS_OF("TUTTI_DETERMINISTIC=1")});
}

// There are more shapes than the cache keeps plans for, and each comes back with other buffers and operators.
static void recurring_shapes(struct rank *self) {
  uint64_t seed = 5;
  for (int i = 0; i < (IS_SANITIZED ? 300 : 1500); i++) {
    struct trial trial = trial_random(&seed, self->ranks, 0);
    trial.type = i % 2 ? ncclFloat : ncclInt8;
    trial.count = (size_t)3 << 6 * random_below(&seed, 3);
    trial_run(self->comm, &trial);
  }
}

// So many run at once that some want the same bucket for their plans.
static void transfers_of_many_shapes(struct rank *self) {
  enum { RANKS = 8, MOST = 64 };
  for (int round = 0; round < MOST - 2 * RANKS; round++) {
    int in[RANKS][MOST], out[RANKS][MOST] = {0};
    CHECK_OK(ncclGroupStart());
    for (int peer = 0; peer < RANKS; peer++) {
      for (int i = 0; i < MOST; i++) in[peer][i] = 1 + i + MOST * (peer + RANKS * self->rank);
      size_t count = (size_t)round + (size_t)(self->rank + peer);
      CHECK_OK(ncclRecv(out[peer], count, ncclInt, peer, self->comm, NULL));
      CHECK_OK(ncclSend(in[peer], count, ncclInt, peer, self->comm, NULL));
    }
    CHECK_OK(ncclGroupEnd());
    for (int peer = 0; peer < RANKS; peer++) {
      for (int i = 0; i < MOST; i++)
        CHECK(out[peer][i] == (i < round + self->rank + peer ? 1 + i + MOST * (self->rank + RANKS * peer) : 0));
    }
  }
}

TEST(small_calls_that_recur) {
  run_job(&(struct job){2, recurring_shapes, .as_threads = false});
  run_job(&(struct job){4, recurring_shapes, .hosts = "abab"});
  run_job(&(struct job){8, transfers_of_many_shapes, .as_threads = true});
}

// Large enough to be written past the cache, and to fill TCP's buffers.
static void large_calls(struct rank *self) {
  for (enum pattern_kind kind = 0; kind <= SCATTER; kind++) {
    trial_run(self->comm, &(struct trial){kind, (IS_SANITIZED ? 2200000 : 5000000) + 3, ncclFloat, ncclSum, 1, false, 3,
                                          .seed = kind});
  }
}

TEST(large_buffers) {
  run_job(&(struct job){2, large_calls, .as_threads = false});
  run_job(&(struct job){3, large_calls, .hosts = "aba"});
}

// Several tiles, so that one's frame is written while the last one's is read, with a last tile of any length.
static void calls_of_several_tiles(struct rank *self) {
  uint64_t seed = (uint64_t)job_variant;
  for (int round = 0; round < (IS_SANITIZED ? 2 : 8); round++) {
    for (enum pattern_kind kind = 0; kind <= SCATTER; kind++) {
      struct trial trial = trial_random(&seed, self->ranks, 0);
      trial.kind = kind;
      trial.count = (size_t)(140000 + random_below(&seed, 500000)) / element_bytes(trial.type);
      if (round % 2 == 0) trial.op = ncclSum;
      trial_run(self->comm, &trial);
    }
  }
}

TEST(each_way_of_copying) {
  const char *const ways[] = {"TUTTI_COPY=vector", "TUTTI_COPY=string", "TUTTI_COPY=marking"};
  for (int i = 0; i < 3; i++) {
    for (int ranks = 2; ranks <= 4; ranks += 2) {
      run_job(&(struct job){ranks, calls_of_several_tiles, .variant = 1 + i,
                            .settings = SETTINGS_OF(ways[i], "TUTTI_RANKS_PER_CORE=1")});
    }
  }
}

// With values whose sum depends on the order, and a floating-point mode that differs between ranks.
static void compare_bits(struct rank *self) {
  enum { COUNT = 30011 };
  float *in = malloc(COUNT * sizeof *in), *all = malloc((size_t)self->ranks * COUNT * sizeof *all);
  uint64_t seed = (uint64_t)self->rank;
  for (int i = 0; i < COUNT; i++)
    element_store(ncclFloat, in, (size_t)i, next_random(&seed) & (i % 3 ? 0x83ffffff : 0xffffffff));
#ifdef __x86_64__
  if (self->rank == 1) __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0xe040);  // flush to zero, round toward it
#else
  if (self->rank == 1) __asm__ volatile("msr fpcr, %0" : : "r"(UINT64_C(0x1c00000)));  // the same
#endif
  for (size_t a = 0; a < sizeof algorithms / sizeof *algorithms; a++) {
    for (size_t count = 5; count <= COUNT; count += COUNT - 5) {
      ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
      config.algSelection = algorithms[a].name;
      config.forceAlgSelection = 0;
      float *own = all + (size_t)self->rank * count;
      CHECK_OK(ncclAllReduceConfig(in, own, count, ncclFloat, ncclAvg, self->comm, NULL, &config));
      CHECK_OK(ncclAllGather(own, all, count, ncclFloat, self->comm, NULL));
      CHECK(memcmp((char *)own, (char *)all, count * sizeof *all) == 0);
    }
  }
  free(in);
  free(all);
}

TEST(every_rank_gets_the_same_bits) {
  run_job(&(struct job){2, compare_bits, .as_threads = true});
  run_job(&(struct job){7, compare_bits, .as_threads = true});
  run_job(&(struct job){6, compare_bits, .hosts = "aabbbc"});
}

// The input repeats one small file of memory, so only the output is really 2 GiB.
static void huge_count(struct rank *self) {
  enum { TILE = 1 << 24 };
  size_t count = ((size_t)1 << 31) + 12345, tiles = count / TILE + 1;
  int file = memfd_create("input", 0);
  uint8_t *in = mmap(NULL, tiles * TILE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *out = NULL;
  CHECK(in != MAP_FAILED && ftruncate(file, TILE) == 0);
  for (size_t i = 0; i < tiles; i++)
    CHECK(mmap(in + i * TILE, TILE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
  for (size_t i = 0; i < TILE; i++) in[i] = (uint8_t)(i % 251 + (size_t)self->rank);
  if (self->rank == 0) CHECK_OK(ncclMemAlloc((void **)&out, count + 1));
  if (self->rank == 0) out[count] = 7;
  CHECK_OK(ncclReduce(in, out, count, ncclUint8, ncclSum, 0, self->comm, NULL));
  if (self->rank != 0) return;
  for (size_t i = 0; i < TILE; i++) CHECK(out[i] == (uint8_t)(2 * (i % 251) + 1));
  for (size_t at = TILE; at < count; at += TILE)
    CHECK(memcmp(out + at, out, count - at < TILE ? count - at : TILE) == 0);
  CHECK(out[count] == 7);
  CHECK_OK(ncclMemFree(out));
}

TEST(count_above_2_to_the_31) {
  if (IS_SANITIZED) skip_because("sanitizer: its shadow memory would be several times the buffer");
  run_job(&(struct job){2, huge_count, .as_threads = false});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_algorithm_and_protocol_at_1_to_9_ranks),
      cmocka_unit_test(each_algorithm_and_protocol_across_hosts),
      cmocka_unit_test(each_type_and_operator),
      cmocka_unit_test(seeded_random_calls),
      cmocka_unit_test(small_calls_that_recur),
      cmocka_unit_test(large_buffers),
      cmocka_unit_test(each_way_of_copying),
      cmocka_unit_test(every_rank_gets_the_same_bits),
      cmocka_unit_test(count_above_2_to_the_31),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
