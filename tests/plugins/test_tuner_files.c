// The readers of rule and model files, and the structures built from them, against plain references.
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugins/readers/values.h"
#include "plugins/rules/index.h"
#include "plugins/rules/ranking.h"
#include "support/testing.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static char warned[1 << 16];

static void keep_warning(void *context, const char *message) {
  (void)context;
  snprintf(warned + strlen(warned), sizeof warned - strlen(warned), "%s\n", message);
}
static const struct warner warner = {keep_warning, NULL};

static const char *file_of(const char *bytes, size_t length) {
  static char path[32];
  static int fd = -1;
  if (fd < 0) fd = memfd_create("file", 0);
  assert_true(ftruncate(fd, 0) == 0 && pwrite(fd, bytes, length, 0) == (ssize_t)length);
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  warned[0] = '\0';
  return path;
}

static const char *rules_in_bytes(const char *bytes, size_t length) {
  static char text[1000];
  struct rules rules;
  rule_file_read(file_of(bytes, length), warner, &rules);
  text[0] = '\0';
  for (size_t i = 0; i < rules.count; i++) {
    const struct rule *r = &rules.items[i];
    snprintf(text + strlen(text), sizeof text - strlen(text), "%d %zu %zd %d %d %d %d %d %d %d;", r->collective,
             r->min_bytes, (ssize_t)r->max_bytes, r->algorithm, r->protocol, r->channels, r->nodes, r->ranks,
             r->pipe_ops, r->reg_buff);
  }
  rules_destroy(&rules);
  return text;
}
static const char *rules_in(const char *text) { return rules_in_bytes(text, strlen(text)); }

static const char CLEAN[] = "allreduce,1024,65536,nvls_tree,ll128,4,2,16\nreducescatter,0,-1,-1,simple,-1,-1,-1,3,1\n";
static const char CLEAN_RULES[] = "4 1024 65536 5 1 4 2 16 -1 -1;3 0 -1 -1 2 -1 -1 -1 3 1;";

TEST(files_as_people_save_them_give_the_same_rules) {
  static const char *const files[] = {
      CLEAN,
      "\xef\xbb\xbf"
      "AllReduce,1K,64KiB,NVLSTree,LL128,4,2,16,,\r\n\r\n,,,\r\nREDUCE_SCATTER,0,-1,any,Simple,-1,*,-1,3,TRUE",
      "sep=;\rRules for rack 7;;\r;;\rallreduce;1.024;65 "
      "536;nvls_tree;ll128;4,0;2;16\rreducescatter;0;-1;-1;simple;-1;-1;-1;3;1",
      "allreduce\t1024\t65,536\tnvls_tree\tll128\t4\t2\t16\t\t\nreducescatter ,\t0,\t-1, -1, simple,0,-1,-1,3,1 # a, "
      "b\n",
      "\"allreduce\",\"1,024\",'64 kB',\"nvls tree\",\"ll128\",4,2,\"16 # it's small\"\n  # note\n\"# a, b\",,\n"
      "reducescatter  0   \xe2\x88\x92"
      "1 -1 simple -1 -1\xc2\xa0-1 3 1\n",
      "collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps,regBuff\n"
      "allreduce,1024.0,6.5536E+04,nvls_tree,ll128,4,2,16\nreducescatter,0,-1,-1,simple,-1.0,-1,-1,3,1\n",
      "Note,Ranks,Nodes,Collective,Min Bytes,Max Bytes,Protocol,Algorithm,Channels,regBuff,pipeOps\n"
      "x,16,2,allreduce,1024,0.0625M,ll128,nvls_tree,4\n,-1,-1,reducescatter,0,-1,simple,-1,-1,1,3\n",
      ",allreduce,1024,65536,nvls_tree,ll128,4,2,16\n,reducescatter,0,18446744073709551615,-1,simple,-1,-1,-1,3,1\n",
  };
  for (size_t i = 0; i < COUNT(files); i++) {
    assert_string_equal(rules_in(files[i]), CLEAN_RULES);
    assert_string_equal(warned, "");
  }
  for (int is_big = 0; is_big < 2; is_big++) {
    char wide[2 * sizeof CLEAN] = {is_big ? '\xfe' : '\xff', is_big ? '\xff' : '\xfe'};
    for (size_t i = 0; i < strlen(CLEAN); i++) wide[2 + 2 * i + (size_t)is_big] = CLEAN[i];
    assert_string_equal(rules_in_bytes(wide, sizeof wide), CLEAN_RULES);
  }
}

TEST(a_bad_row_is_skipped_with_its_line_and_cause) {
  static const char *const cases[][2] = {
      {"allredcue,0,9,ring,ll,1,1,8", "collective 'allredcue' is none of"},
      {"alltoall,0,9,ring,ll,1,1,8", "never asked about alltoall"},
      {"allreduce,0,9,direct,ll,1,1,8", "algorithm 'direct' is none of"},
      {"allreduce,0,9,ring,ll12,1,1,8", "protocol 'll12' is none of"},
      {"allreduce,0,9,ring,ll,,1,8,-1", "channels '' is empty"},
      {"allreduce,0,9,ring,ll,-2,1,8", "channels '-2' is negative"},
      {"allreduce,0,9,ring,ll,1.5,1,8", "is not a whole number"},
      {"allreduce,0,9,ring,ll,4294967297,1,8", "is too large"},
      {"allreduce,0,9,ring,ll,1,0,8", "nNodes '0' is too small"},
      {"allreduce,0,9,ring,ll,1,1,8,1,2", "regBuff '2' is too large"},
      {"allreduce,0,9,ring,ll,1,1,8,1,1,1", "more than 10 fields"},
      {"allreduce,#N/A,9,ring,ll,1,1,8", "min_bytes '#N/A'"},
      {"allreduce,0,9,ring,ll,1,1,8,#REF!,1", "numPipeOps '#REF!'"},
      {"all;reduce,0,9,ring,ll,1,1,8", "has 2 of the 8 fields"},
      {"allreduce,0,9,ring", "has 4 of the 8 fields"},
      {"allreduce,10,9,ring,ll,1,1,8", "min_bytes 10 is above max_bytes 9"},
      {"allreduce,-1,-1,ring,ll,1,1,8", "write 0"},
      {"allreduce,0,9X,ring,ll,1,1,8", "max_bytes '9X' is not a size"},
      {"allreduce,0,0x10,ring,ll,1,1,8", "is not a size"},
      {"allreduce,0,18446744073709551616,ring,ll,1,1,8", "is too large"},
      {"allreduce,0,9223372036854775807.25,ring,ll,1,1,8", "is too large"},
      {"allreduce,0,16777216T,ring,ll,1,1,8", "is too large"},
      {"allreduce,0,4.29497E+09,ring,ll,1,1,8", "rounded by a spreadsheet"},
      {"allreduce,0,64.000,ring,ll,1,1,8", "two ways"},
      {"allreduce,0,65,536,ring,ll,1,1,8", "algorithm '536'"},
      {"allreduce,0,\"9,ring,ll,1,1,8", "is not a size"},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    char text[400];
    snprintf(text, sizeof text, "# first\n%s\n%s", cases[i][0], CLEAN);
    assert_string_equal(rules_in(text), CLEAN_RULES);
    assert_contains(warned, ":2: row skipped: ");
    assert_contains(warned, cases[i][1]);
  }
}

TEST(many_alike_give_one_warning) {
  char text[4000] = "reduce,0,9,ring,ll,200,1,8\n";
  for (int i = 0; i < 100; i++) snprintf(text + strlen(text), 40, "reduce,0,9,ring%d,ll,1,1,8\n", i);
  assert_string_equal(rules_in(text), "1 0 9 1 0 127 1 8 -1 -1;");
  assert_contains(warned, ":1: 200 channels count as 127");
  assert_contains(warned, "(and 99 more like it: lines 3, 4, 5, 6, 7, ...)\n");
  assert_lacks(warned, "ring1");
}

TEST(what_is_no_rule_file_is_named_as_such) {
  struct rules rules;
  assert_string_equal(rules_in("collective,bytes,ranks,nodes,algorithm,protocol\nreduce,8,8,1,ring,ll\n"), "");
  assert_contains(warned, "measurements, not of rules");
  assert_string_equal(rules_in("a few words\nand some more\n"), "");
  assert_contains(warned, "no row of this file is a rule");
  assert_string_equal(rules_in("# nothing is worth a rule\n"), "");
  assert_string_equal(warned, "");
  assert_string_equal(rules_in_bytes("PK\3\4\0\0", 6), "");
  assert_contains(warned, "it is not text");
  assert_false(rule_file_read(BUILD_DIR, warner, &rules));
  assert_contains(warned, "Is a directory");
  const char *path = file_of("", 0);
  assert_true(truncate(path, 17 << 20) == 0 && !rule_file_read(path, warner, &rules));
  assert_contains(warned, "larger than 16 MiB");
}

static const char MODEL[] =
    "A title\ntutti-tuner-model,1\nAnother\n"
    "collective,algorithm,protocol,channels,max_bytes,max_ranks,error,us,us_per_round,ns_per_peer_byte\n"
    "allreduce,default,default,-1,1G,16,0.1,20,0,2\n"
    "allreduce,tree,ll,2,1G,16,5%,1,1.5,8e0\n";

TEST(a_model_is_read_or_refused_with_the_cause) {
  static const char *const cases[][2] = {
      {"tutti-tuner-model,2\n", ":1: the model has version '2', and this plugin reads version 1"},
      {CLEAN, "this is no model"},
      {"tutti-tuner-model,1\n", "no header names"},
      {"tutti-tuner-model,1\ncollective,algorithm,protocol,us\n", "no column error"},
      {"tutti-tuner-model,1\ncollective,algorithm,protocol,error\n", "names no term"},
      {"tutti-tuner-model,1\ncollective,algorithm,protocol,error,us,ns_per_bite\n", "'ns_per_bite' is unknown"},
      {"tutti-tuner-model,1\ncollective,algorithm,protocol,error,us\nreduce,ring,ll,5,1\n",
       ":3: row skipped: error '5'"},
      {"tutti-tuner-model,1\ncollective,algorithm,protocol,error,us\nreduce,ring,ll,0,nan\n",
       "us 'nan' is not a number"},
      {"tutti-tuner-model,1\ncollective,algorithm,protocol,error,us\nreduce,ring,ll,0,1,5\n", "more fields"},
      {"tutti-tuner-model,1\ncollective,algorithm,protocol,error,us\nreduce,ring,ll,0\n", "us '' is empty"},
  };
  double real;
  assert_true(value_real("-1.210,5", &real) == NULL && real == -1210.5);
  assert_true(value_real("1,125", &real) == NULL && real == 1.125);
  struct fits fits;
  for (size_t i = 0; i < COUNT(cases); i++) {
    model_file_read(file_of(cases[i][0], strlen(cases[i][0])), warner, &fits);
    assert_int_equal(fits.count, 0);
    assert_contains(warned, cases[i][1]);
    fits_destroy(&fits);
  }
  assert_true(model_file_read(file_of(MODEL, strlen(MODEL)), warner, &fits) && fits.count == 2);
  // At 8 ranks, 5.5 + 0.007 b is below 0.9 (20 + 0.00175 b) up to b = 2304.
  struct rules rules = {0};
  struct coverage coverage;
  assert_true(rank_fits(&fits, 8, 1, &rules, &coverage) && rules.count == 1);
  assert_true(rules.items->min_bytes == 0 && rules.items->max_bytes == 2304 && rules.items->channels == 2);
  assert_true(rank_fits(&fits, 17, 1, &rules, &coverage) && rules.count == 1 && coverage.covered == 0);
  rules_destroy(&rules);
  fits_destroy(&fits);
}

TEST(damaged_files_never_give_an_impossible_rule) {
  static const char alphabet[] = ",;\t \"'#\n\r-.0123456789eEKk%\xff\xfe\xe2";
  uint64_t seed = 1;
  size_t read = 0;
  for (int round = 0; round < 4000; round++) {
    char text[sizeof MODEL];
    int length = snprintf(text, sizeof text, "%s", round % 2 ? MODEL : CLEAN);
    for (int i = random_below(&seed, 4); i >= 0; i--)
      text[random_below(&seed, length)] = alphabet[random_below(&seed, sizeof alphabet)];
    const char *path = file_of(text, (size_t)(round % 7 ? length : random_below(&seed, length)));
    struct rules rules;
    struct fits fits;
    struct coverage coverage;
    rule_file_read(path, warner, &rules);
    if (model_file_read(path, warner, &fits)) assert_true(rank_fits(&fits, 8, 2, &rules, &coverage));
    for (size_t i = 0; i < rules.count; i++, read++) {
      const struct rule *r = &rules.items[i];
      assert_true(r->collective >= 0 && r->min_bytes <= r->max_bytes && r->channels != 0 && r->reg_buff <= 1);
    }
    rules_destroy(&rules);
    fits_destroy(&fits);
  }
  assert_true(read > 1000);
}

static tuttiTunerCall random_call(uint64_t *seed, size_t bytes, float costs[21]) {
  for (int cell = 0; cell < 21; cell++) costs[cell] = random_below(seed, 3) ? -1 : (float)(1 + random_below(seed, 99));
  tuttiTunerCall call = tuttiTunerQuestion_(NULL, random_below(seed, 2), bytes, 1 + random_below(seed, 5), costs, 7, 3);
  call.regBuff = random_below(seed, 2);
  return call;
}

static bool fits_value(int condition, int value) { return condition == TUTTI_ANY || condition == value; }

static bool matches(const struct rule *r, const tuttiTunerCall *call) {
  bool can_run = r->algorithm == TUTTI_ANY && r->protocol == TUTTI_ANY;
  for (int cell = 0; cell < 21; cell++)
    can_run |= fits_value(r->algorithm, cell / 3) && fits_value(r->protocol, cell % 3) && call->costs_[cell] >= 0;
  return can_run && r->collective == call->collective && r->min_bytes <= call->bytes && call->bytes <= r->max_bytes &&
         fits_value(r->ranks, 8) && fits_value(r->nodes, 2) && fits_value(r->pipe_ops, call->numPipeOps) &&
         fits_value(r->reg_buff, call->regBuff);
}

static int any_or(uint64_t *seed, int least, int count) {
  return random_below(seed, 3) == 0 ? TUTTI_ANY : least + random_below(seed, count);
}

TEST(a_size_index_finds_the_bound_at_every_magnitude) {
  uint64_t seed = 4;
  for (size_t count = 1; count < 400; count++) {
    size_t *values = calloc(count, sizeof *values), base = count % 3 ? 0 : next_random(&seed);
    for (size_t i = 1; i < count; i++) values[i] = base + (next_random(&seed) >> (base ? 56 : random_below(&seed, 64)));
    struct size_index index;
    assert_true(size_index_create(values, count, &index));
    for (size_t i = 0; i < index.count; i++) {
      assert_int_equal(size_index_find(&index, index.bounds[i]), i);
      assert_int_equal(size_index_find(&index, index.bounds[i] - 1), (i > 0 ? i : index.count) - 1);
    }
    size_index_destroy(&index);
  }
}

TEST(the_index_finds_what_a_scan_finds) {
  uint64_t seed = 2;
  for (int round = 0; round < 100; round++) {
    struct rules rules = {0};
    for (int i = 0; i < 4 * round; i++) {
      struct rule r = {random_below(&seed, 2), .min_bytes = (size_t)random_below(&seed, 100)};
      r.max_bytes = i % 17 == 0 ? SIZE_MAX : r.min_bytes + (size_t)random_below(&seed, 40);
      r.algorithm = any_or(&seed, 0, 7), r.protocol = any_or(&seed, 0, 3), r.channels = any_or(&seed, 1, 64);
      r.nodes = any_or(&seed, 1, 2), r.ranks = any_or(&seed, 7, 2);
      r.pipe_ops = any_or(&seed, 2, 3), r.reg_buff = any_or(&seed, 0, 2);
      assert_true(rules_append(&rules, &r));
    }
    struct rule_index index;
    assert_true(rule_index_create(&rules, 8, 2, &index));
    for (size_t i = 0; i < 600; i++) {
      float costs[21];
      tuttiTunerCall call = random_call(&seed, i % 150 - 1, costs);
      size_t first = 0;
      while (first < rules.count && !matches(&rules.items[first], &call)) first++;
      int channels = first < rules.count && rules.items[first].channels > 0 ? rules.items[first].channels : 0;
      assert_int_equal(rule_index_apply(&index, &call), first < rules.count ? (int)first : NO_RULE);
      assert_int_equal(call.channels_, channels);
    }
    rule_index_destroy(&index);
    rules_destroy(&rules);
  }
}

// For 6 ranks on 3 nodes, from the formula in the manual.
static double predict(const struct fit *fit, size_t bytes) {
  const double *c = fit->coefficients;
  return c[0] + 5 * c[1] + 3 * c[2] + 2 * c[3] + (double)bytes / 1000 * (c[4] + 5 * c[5] + c[6] * 5 / 6 + c[7] * 2 / 3);
}

// The first fit of each collective is the default's.
static int best_line(const struct fits *fits, const tuttiTunerCall *call) {
  const struct fit *baseline = &fits->items[call->collective], *best = NULL;
  for (const struct fit *fit = fits->items + 2; fit < fits->items + fits->count; fit++) {
    double time = predict(fit, call->bytes), gain = 1 - time / predict(baseline, call->bytes);
    if (fit->collective == call->collective && call->bytes >= fit->min_bytes && call->bytes <= fit->max_bytes &&
        gain > fit->error && gain > baseline->error && tuttiTunerCost(call, fit->algorithm, fit->protocol) >= 0 &&
        (best == NULL || time < predict(best, call->bytes)))
      best = fit;
  }
  return best != NULL ? best->line : NO_RULE;
}

TEST(a_ranking_picks_what_the_predictions_pick) {
  uint64_t seed = 3;
  int chosen = 0;
  for (int round = 0; round < 20; round++) {
    struct fit items[60];
    for (int i = 0; i < 60; i++) {
      struct fit *fit = &items[i];
      *fit = (struct fit){i % 2, TUTTI_ANY, TUTTI_ANY, TUTTI_ANY, 0, SIZE_MAX, 2, 8, 1, 4, .line = i};
      fit->error = random_below(&seed, 1000) / 7001.0;
      for (int term = 0; term < FIT_TERMS; term++) fit->coefficients[term] = (1 + random_below(&seed, 999983)) / 1e6;
      if (i < 2) continue;
      fit->algorithm = random_below(&seed, 7), fit->protocol = random_below(&seed, 3), fit->channels = i;
      fit->min_bytes = (size_t)random_below(&seed, 2000);
      fit->max_bytes = fit->min_bytes + (size_t)random_below(&seed, 9000);
    }
    struct fits fits = {items, 60};
    struct rules rules = {0};
    struct rule_index index;
    struct coverage coverage;
    assert_true(rank_fits(&fits, 6, 3, &rules, &coverage) && rule_index_create(&rules, 6, 3, &index));
    for (size_t bytes = 1; bytes < 12000; bytes += 3) {
      float costs[21];
      tuttiTunerCall call = random_call(&seed, bytes, costs);
      int wanted = best_line(&fits, &call), place = rule_index_apply(&index, &call);
      assert_int_equal(place == NO_RULE ? NO_RULE : rules.items[place].line, wanted);
      chosen += wanted != NO_RULE;
    }
    rule_index_destroy(&index);
    rules_destroy(&rules);
  }
  assert_true(chosen > 10000);
}

// The sanitizers have allocators of their own.
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
enum { COUNTS_ALLOCATIONS = 1 };
static _Atomic int allocations;
// NOLINTBEGIN: the names are glibc's
void *__libc_realloc(void *block, size_t bytes), *__libc_calloc(size_t count, size_t bytes);
static void *counted(void *block) {
  allocations++;
  return block;
}
void *malloc(size_t bytes) { return counted(__libc_realloc(NULL, bytes)); }
void *realloc(void *block, size_t bytes) { return counted(__libc_realloc(block, bytes)); }
void *calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
// NOLINTEND
#else
enum { COUNTS_ALLOCATIONS = 0 };
static int allocations;
#endif

TEST(a_decision_allocates_nothing) {
  static const char *const cases[][3] = {
      {BUILD_DIR "/lib/libnccl-tuner-csv.so", "NCCL_TUNER_CONFIG_FILE", "allreduce,0,1K,tree,ll,2,-1,-1"},
      {BUILD_DIR "/lib/libnccl-tuner-model.so", "TUTTI_TUNER_MODEL", MODEL}};
  if (!COUNTS_ALLOCATIONS) skip_because("malloc: allocations cannot be counted");
  for (size_t i = 0; i < COUNT(cases); i++) {
    const tuttiTunerV4 *tuner = dlsym(dlopen(cases[i][0], RTLD_NOW), "ncclTunerPlugin_v4");
    setenv(cases[i][1], file_of(cases[i][2], strlen(cases[i][2])), 1);
    void *context;
    int before_init = allocations, channels = 0;
    tuner->init(8, 1, NULL, &context);
    int after_init = allocations;
    for (size_t bytes = 1; bytes != 0; bytes *= 2)
      tuner->getCollInfo(context, TUTTI_ALL_REDUCE, bytes, 1, (void *)(float[21]){5}, 7, 3, 0, &channels);
    assert_true(after_init > before_init && allocations == after_init && channels == 2);
    tuner->destroy(context);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(files_as_people_save_them_give_the_same_rules),
      cmocka_unit_test(a_bad_row_is_skipped_with_its_line_and_cause),
      cmocka_unit_test(many_alike_give_one_warning),
      cmocka_unit_test(what_is_no_rule_file_is_named_as_such),
      cmocka_unit_test(a_model_is_read_or_refused_with_the_cause),
      cmocka_unit_test(damaged_files_never_give_an_impossible_rule),
      cmocka_unit_test(a_size_index_finds_the_bound_at_every_magnitude),
      cmocka_unit_test(the_index_finds_what_a_scan_finds),
      cmocka_unit_test(a_ranking_picks_what_the_predictions_pick),
      cmocka_unit_test(a_decision_allocates_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
