// Tutti as the host of tuner plugins, seen through the public interface.
#include <unistd.h>

#include "support/testing.h"
#include "support/trial.h"

#define SCRIPTED(range) BUILD_DIR "/tests/libnccl-tuner-scripted" #range ".so"
#define PLUGIN(name) "NCCL_TUNER_PLUGIN=" name

static const char *const by_version[] = {NULL,
                                         PLUGIN(SCRIPTED(11)),
                                         PLUGIN(SCRIPTED(22)),
                                         PLUGIN(SCRIPTED(33)),
                                         PLUGIN(SCRIPTED(44)),
                                         PLUGIN(SCRIPTED(55)),
                                         PLUGIN(SCRIPTED(66)),
                                         PLUGIN(SCRIPTED(77))};

static tuttiCallInfo_t reduce_floats(ncclComm_t comm, size_t count) {
  trial_run(comm, &(struct trial){ALL_REDUCE, count, ncclFloat, ncclSum, .seed = count});
  tuttiCallInfo_t ran = TUTTI_CALL_INFO_INITIALIZER;
  CHECK_OK(tuttiCommGetLastCall(comm, &ran));
  return ran;
}

// Three checked calls of 4000 bytes, and a line that tells how the last ran.
static void report(struct rank *self) {
  tuttiCallInfo_t ran;
  for (int i = 0; i < 3; i++) ran = reduce_floats(self->comm, 1000);
  printf("ran %s/%s on %d by %s; chunk %zu\n", ran.algorithm, ran.protocol, ran.channels, ran.chooser, ran.chunkBytes);
}

static const char *run_with(const char *plugin, const char *script, const char *extra) {
  return run_job(&(struct job){3, report, .as_threads = true, .settings = SETTINGS_OF(plugin, script, extra)});
}

// As "ran X/Y on N by ".
static const char *default_choice(void) {
  static char choice[64];
  if (choice[0] != '\0') return choice;
  const char *printed = run_with(PLUGIN("none"), NULL, NULL);
  snprintf(choice, sizeof choice, "%.*s", (int)(strstr(printed, "model;") - printed), printed);
  assert_contains(choice, " by ");
  return choice;
}

static void assert_falls_back(const char *plugin, const char *script, const char *cause) {
  const char *choice = default_choice(), *printed = run_with(plugin, script, NULL);
  assert_int_equal(count_of(printed, choice), 3);
  assert_lacks(printed, "by scripted");
  assert_int_equal(count_of(printed, "NCCL WARN"), 1);
  assert_contains(printed, cause);
}

TEST(every_version_chooses_with_one_init_and_one_end) {
  for (int version = 1; version <= 7; version++) {
    const char *printed = run_with(by_version[version], "SCRIPT=cell=1 channels=3", NULL);
    char init[32];
    snprintf(init, sizeof init, "init v%d ranks 3 nodes 1\n", version);
    assert_int_equal(count_of(printed, init), 3);
    assert_int_equal(count_of(printed, "end\n"), 3);
    assert_int_equal(count_of(printed, "ran TREE/LL128 on 3 by scripted"), 3);
    assert_lacks(printed, "NCCL");
  }
}

TEST(the_newest_version_is_taken) { assert_contains(run_with(PLUGIN(SCRIPTED(14)), NULL, NULL), "init v4"); }

TEST(a_plugin_may_leave_everything_or_set_only_channels) {
  for (int version = 1; version <= 7; version++) {
    const char *choice = default_choice(), *printed = run_with(by_version[version], NULL, NULL);
    assert_contains(printed, choice);
    assert_contains(printed, "by model");
    assert_contains(run_with(by_version[version], "SCRIPT=channels=1000", NULL), "on 4 by scripted");
  }
  assert_contains(run_with(by_version[2], "SCRIPT=cell=5", NULL), "ran RING/SIMPLE on 1 by scripted");
  assert_contains(run_with(by_version[4], "SCRIPT=channels=4", "NCCL_MAX_NCHANNELS=2"), "on 2 by scripted");
}

TEST(relative_costs_and_disabled_cells_count) {
  assert_contains(run_with(by_version[3], "SCRIPT=scale=4", NULL), "ran RING/LL128");
  assert_contains(run_with(by_version[5], "SCRIPT=disable=2097147", NULL), "ran TREE/SIMPLE");  // all but cell 2
}

TEST(the_table_shows_what_can_run) {
  const char *const *settings = SETTINGS_OF(by_version[4], "SCRIPT=trace-table");
  assert_contains(run_job(&(struct job){2, report, .settings = settings}), "++++++------+++---+++");
  assert_contains(run_job(&(struct job){3, report, .hosts = "aab", .settings = settings}), "++++++---------++++++");
  settings = SETTINGS_OF(by_version[4], "SCRIPT=trace-table", "NCCL_ALGO=ring", "NCCL_PROTO=^LL");
  assert_contains(run_job(&(struct job){2, report, .settings = settings}), "----++---------------");
}

TEST(the_chunk_size_takes_effect_within_limits) {
  const char *printed = run_with(by_version[6], "SCRIPT=cell=5 channels=2 chunk=256 trace", NULL);
  assert_contains(printed, "chunk for cell 5 on 2 channels");
  assert_contains(printed, "by scripted; chunk 256\n");
  assert_contains(run_with(by_version[6], "SCRIPT=chunk=1", NULL), "by scripted; chunk 8\n");
  assert_lacks(run_with(by_version[6], "SCRIPT=chunk=0", NULL), "chunk 0\n");
  assert_lacks(run_with(by_version[6], "SCRIPT=chunk=1000000000", NULL), "chunk 1000000000");
}

TEST(init_is_told_the_truth) {
  const char *printed = run_job(&(struct job){5, report, .hosts = "abaab", .settings = SETTINGS_OF(by_version[5])});
  assert_int_equal(count_of(printed, "init v5 ranks 5 nodes 2"), 5);
  char line[100];
  snprintf(line, sizeof line, "id %llx; domains 2 of 2 to 3; constants filled",
           strtoull(strstr(printed, "id ") + 3, NULL, 16));
  assert_int_equal(count_of(printed, line), 5);
}

static void ask_in_many_ways(struct rank *self) {
  static float buffers[2][4][64];
  float(*own)[64] = buffers[self->rank];
  void *handles[2];
  CHECK_OK(ncclAllGather(own[0], own[1], 5, ncclFloat, self->comm, NULL));
  CHECK_OK(ncclReduceScatter(own[0], own[1], 6, ncclFloat, ncclSum, self->comm, NULL));
  CHECK_OK(ncclAlltoAll(own[0], own[1], 7, ncclFloat, self->comm, NULL));
  CHECK_OK(ncclAllReduce(own[0], own[1], 0, ncclFloat, ncclSum, self->comm, NULL));
  CHECK_OK(ncclGroupStart());
  for (int i = 0; i < 3; i++) CHECK_OK(ncclBroadcast(own[i], own[i], 8, ncclFloat, 0, self->comm, NULL));
  CHECK_OK(ncclGroupEnd());
  CHECK_OK(ncclCommRegister(self->comm, own[0], sizeof own[0], &handles[0]));
  CHECK_OK(ncclAllReduce(own[0], own[1], 9, ncclFloat, ncclSum, self->comm, NULL));
  CHECK_OK(ncclCommRegister(self->comm, own[1], sizeof own[1], &handles[1]));
  CHECK_OK(ncclAllReduce(own[0], own[1], 10, ncclFloat, ncclSum, self->comm, NULL));
  for (int i = 0; i < 2; i++) CHECK_OK(ncclCommDeregister(self->comm, handles[i]));
  CHECK_OK(ncclAllReduce(own[0], own[1], 11, ncclFloat, ncclSum, self->comm, NULL));
}

TEST(each_call_is_described_truthfully) {
  const char *printed =
      run_job(&(struct job){2, ask_in_many_ways, .settings = SETTINGS_OF(by_version[4], "SCRIPT=trace")});
  assert_int_equal(count_of(printed, "ask 2 bytes 40 pipe 1 registered 0"), 2);
  assert_int_equal(count_of(printed, "ask 3 bytes 48 pipe 1 registered 0"), 2);
  assert_int_equal(count_of(printed, "ask 0 bytes 32 pipe 3 registered 0"), 6);
  assert_int_equal(count_of(printed, "ask 4 bytes 36 pipe 1 registered 0"), 2);
  assert_int_equal(count_of(printed, "ask 4 bytes 40 pipe 1 registered 1"), 2);
  assert_int_equal(count_of(printed, "ask 4 bytes 44 pipe 1 registered 0"), 2);
  assert_int_equal(count_of(printed, "ask "), 16);
  assert_contains(run_with(by_version[2], "SCRIPT=trace", NULL), "ask 4 bytes 4000 pipe 1 collnet 0 nvls 1");
  assert_contains(run_with(by_version[1], "SCRIPT=trace", "NCCL_ALGO=ring"), "collnet 0 nvls 0");
}

static void split_and_abort(struct rank *self) {
  ncclComm_t part;
  CHECK_OK(ncclCommSplit(self->comm, self->rank / 2, 0, &part, NULL));
  reduce_floats(part, 10);
  CHECK_OK(ncclCommDestroy(part));
  CHECK_OK(ncclCommSplit(self->comm, self->rank, 0, &part, NULL));
  CHECK_OK(ncclCommAbort(part));
}

TEST(every_communicator_has_its_own_init_and_end) {
  const char *printed =
      run_job(&(struct job){3, split_and_abort, .settings = SETTINGS_OF(by_version[6], "SCRIPT=trace")});
  assert_int_equal(count_of(printed, "init v6 ranks 3"), 3);
  assert_int_equal(count_of(printed, "init v6 ranks 2"), 2);
  assert_int_equal(count_of(printed, "init v6 ranks 1"), 4);
  assert_int_equal(count_of(printed, "end\n"), 9);
  assert_int_equal(count_of(printed, "ask "), 2);  // a lone rank has no choice to make
}

TEST(the_log_names_the_plugin_and_carries_its_lines) {
  const char *const *settings =
      SETTINGS_OF(by_version[3], "NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=tune", "SCRIPT=cell=2");
  const char *printed = run_job(&(struct job){2, report, .settings = settings});
  assert_contains(printed, "NCCL INFO TUNER/Plugin: Using scripted (v3)");
  assert_contains(printed, "NCCL INFO scripted informs you");
  assert_contains(printed, "AllReduce: 4000 Bytes -> Algo TREE proto SIMPLE");
  printed = run_job(&(struct job){3, report, .settings = SETTINGS_OF(by_version[3], "SCRIPT=warn")});
  assert_int_equal(count_of(printed, "NCCL WARN scripted warns 7"), 1);
  assert_lacks(printed, "informs");
}

TEST(a_plugin_is_found_by_short_name_file_name_or_path) {
  static const char *const names[] = {PLUGIN("basic"), PLUGIN("libnccl-tuner-basic.so"),
                                      PLUGIN(BUILD_DIR "/lib/libnccl-tuner-basic.so")};
  for (int i = 0; i < 3; i++) assert_contains(run_with(names[i], NULL, NULL), "ran TREE/LL on 1 by basic");
  assert_lacks(run_with(PLUGIN("NONE"), NULL, NULL), "NCCL");
  assert_lacks(run_with(PLUGIN(""), NULL, NULL), "NCCL");
}

TEST(a_plugin_that_does_not_load_leaves_the_default) {
  assert_falls_back(PLUGIN("absent"), NULL, "there is no absent or libnccl-tuner-absent.so");
  assert_falls_back(PLUGIN(BUILD_DIR "/absent.so"), NULL, "there is no " BUILD_DIR "/absent.so");
  assert_falls_back(PLUGIN(BUILD_DIR "/CMakeCache.txt"), NULL, "invalid ELF header");
  assert_falls_back(PLUGIN(SCRIPTED(88)), NULL, "exports none of ncclTunerPlugin_v1 to ncclTunerPlugin_v7");
  assert_falls_back(PLUGIN("STATIC_PLUGIN"), NULL, "exports none");
}

TEST(a_plugin_that_misbehaves_leaves_the_default) {
  for (int version = 1; version <= 7; version++) {
    const char *plugin = by_version[version];
    assert_falls_back(plugin, "SCRIPT=init-error", "its init returned error 3");
    assert_falls_back(plugin, "SCRIPT=cell=1 channels=2 error=5", "returned error 5 from getCollInfo");
    assert_falls_back(plugin, "SCRIPT=cell=8 blindly channels=2", "COLLNET_DIRECT/SIMPLE, which is not available");
    assert_falls_back(plugin, "SCRIPT=cell=1 channels=-2", "asked for -2 channels");
    if (version < 3) {
      assert_falls_back(plugin, "SCRIPT=algorithm=1", "no valid pair");
      assert_falls_back(plugin, "SCRIPT=cell=300", "no valid pair");
    } else {
      assert_falls_back(plugin, "SCRIPT=disable=-1", "disabled every cell");
      assert_falls_back(plugin, "SCRIPT=nan", "wrote NaN");
    }
  }
  assert_falls_back(by_version[6], "SCRIPT=cell=1 chunk-error=2", "returned error 2 from getChunkSize");
  assert_lacks(run_with(by_version[4], "SCRIPT=init-error", NULL), "end\n");
  assert_contains(run_with(by_version[4], "SCRIPT=end-error=3", "NCCL_DEBUG=WARN"), "returned error 3 as it ended");
  assert_contains(run_with(by_version[2], "SCRIPT=cell=0", "NCCL_ALGO=ring"), "ran RING/");
}

static void differ_on_rank_1(struct rank *self) {
  if (self->rank == 1) putenv((char *)self->context);
  CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
  report(self);
}

TEST(no_rank_uses_a_plugin_that_one_lacks) {
  static const struct {
    const char *setting, *cause;
    int ends;
  } cases[] = {{PLUGIN("absent"), "on rank 1, NCCL_TUNER_PLUGIN=absent: there is no", 2},
               {PLUGIN("none"), "on rank 1, NCCL_TUNER_PLUGIN=none: it is turned off", 2},
               {PLUGIN(""), "on rank 1, NCCL_TUNER_PLUGIN=: there is no libnccl-tuner.so", 2},
               {"SCRIPT=init-error", "its init returned error 3", 2},
               {PLUGIN("basic"), "on rank 1, it is basic (v7), but on rank 0 it is scripted (v4)", 2},
               {PLUGIN(SCRIPTED(22)), "it is scripted (v2), but", 3}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    const char *printed = run_job(&(struct job){3, differ_on_rank_1, cases[i].setting, .joins_itself = true,
                                                .settings = SETTINGS_OF(by_version[4], "SCRIPT=cell=1")});
    assert_int_equal(count_of(printed, "by model"), 3);
    assert_int_equal(count_of(printed, "NCCL WARN"), 1);
    assert_int_equal(count_of(printed, "end\n"), cases[i].ends);
    assert_contains(printed, cases[i].cause);
  }
}

static void answer_differently(struct rank *self) {
  setenv("SCRIPT", self->rank == 0 ? "cell=5 channels=1" : "cell=5 channels=2", 1);
  CHECK_OK(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank));
  static float values[1000];
  CHECK(ncclAllReduce(values, values, 1000, ncclFloat, ncclSum, self->comm, NULL) != ncclSuccess);
  puts(ncclGetLastError(NULL));
  CHECK_OK(ncclCommAbort(self->comm));
  self->comm = NULL;
}

TEST(answers_that_differ_between_ranks_are_an_error) {
  struct job job = {2, answer_differently, .joins_itself = true, .settings = SETTINGS_OF(by_version[4])};
  assert_contains(run_job(&job), "channel");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_version_chooses_with_one_init_and_one_end),
      cmocka_unit_test(the_newest_version_is_taken),
      cmocka_unit_test(a_plugin_may_leave_everything_or_set_only_channels),
      cmocka_unit_test(relative_costs_and_disabled_cells_count),
      cmocka_unit_test(the_table_shows_what_can_run),
      cmocka_unit_test(the_chunk_size_takes_effect_within_limits),
      cmocka_unit_test(init_is_told_the_truth),
      cmocka_unit_test(each_call_is_described_truthfully),
      cmocka_unit_test(every_communicator_has_its_own_init_and_end),
      cmocka_unit_test(the_log_names_the_plugin_and_carries_its_lines),
      cmocka_unit_test(a_plugin_is_found_by_short_name_file_name_or_path),
      cmocka_unit_test(a_plugin_that_does_not_load_leaves_the_default),
      cmocka_unit_test(a_plugin_that_misbehaves_leaves_the_default),
      cmocka_unit_test(no_rank_uses_a_plugin_that_one_lacks),
      cmocka_unit_test(answers_that_differ_between_ranks_are_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
