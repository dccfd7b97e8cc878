// Settings narrow the choice, and the log says what ran.
#include <ftw.h>
#include <regex.h>
#include <unistd.h>

#include "support/testing.h"
#include "support/trial.h"

#define TUNING_LOG "NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=TUNING"

static void some_calls(struct rank *self) {
  for (int round = 0; round < 2; round++) {
    trial_run(self->comm, &(struct trial){ALL_REDUCE, 256, ncclFloat, .seed = 1});
    trial_run(self->comm, &(struct trial){ALL_GATHER, 16, ncclFloat, .seed = 2});
    trial_run(self->comm, &(struct trial){BROADCAST, 1, ncclFloat, .seed = 3});
  }
}

#define LOG_WITH(...) run_job(&(struct job){3, some_calls, .settings = SETTINGS_OF(__VA_ARGS__)})

static void assert_matches(const char *text, const char *pattern) {
  regex_t regex;
  assert_int_equal(regcomp(&regex, pattern, REG_EXTENDED | REG_NEWLINE | REG_NOSUB), 0);
  int result = regexec(&regex, text, 0, NULL, 0);
  regfree(&regex);
  if (result != 0) fail_msg("no line matches %s in:\n%s", pattern, text);
}

TEST(silent_by_default) { assert_string_equal(LOG_WITH("NCCL_ALGO=tree"), ""); }

TEST(the_tuning_line_says_what_ran) {
  const char *log = LOG_WITH(TUNING_LOG, "NCCL_ALGO=Ring", "NCCL_PROTO=LL", "NCCL_MIN_NCHANNELS=2");
  assert_matches(log, "^[^ :]+:[0-9]+:[0-9]+ \\[0\\] NCCL INFO AllReduce: 1024 Bytes -> Algo RING proto LL "
                      "channel\\{Lo\\.\\.Hi\\}=\\{0\\.\\.1\\}$");
  assert_int_equal(count_of(log, "AllReduce: "), 2);  // by rank 0 only
  assert_contains(log, "AllGather: 64 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..1}");
  assert_contains(
      log, "Broadcast: 4 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..0}");  // one element cannot be shared out
  assert_lacks(log, "Init COMPLETE");
  assert_contains(LOG_WITH(TUNING_LOG, "NCCL_PROTO=LL", "NCCL_ALGO=ring", "NCCL_SHM_DISABLE=1"), "Algo RING proto TCP");
}

TEST(settings_follow_nccls_grammar) {
  const char *log = LOG_WITH(TUNING_LOG, "NCCL_ALGO=pat,collnetdirect;allreduce:tree;Broadcast:NVLS",
                             "NCCL_PROTO=^LL,Simple;allgather:simple");
  assert_contains(log, "AllReduce: 1024 Bytes -> Algo TREE proto LL128 ");
  assert_contains(log, "AllGather: 64 Bytes -> Algo HALVING proto SIMPLE ");
  assert_contains(log, "Broadcast: 4 Bytes -> Algo DIRECT proto LL128 ");
  assert_contains(LOG_WITH(TUNING_LOG, "NCCL_MIN_NCHANNELS=32"), "={0..3}");
  log = LOG_WITH(TUNING_LOG, "NCCL_MIN_CTAS=32", "NCCL_MAX_NCHANNELS=3");
  assert_contains(log, "={0..2}");
  assert_lacks(log, "={0..3}");
}

TEST(a_collective_with_no_candidate_runs_the_default_and_says_so_once) {
  const char *log = LOG_WITH(TUNING_LOG, "NCCL_ALGO=tree", "NCCL_PROTO=simple");
  assert_int_equal(count_of(log, "NCCL WARN"), 1);
  assert_matches(log, "^\\[[0-9-]+ [0-9:]+\\] [^ :]+:[0-9]+:[0-9]+ \\[0\\] [a-z_]+\\.c:[0-9]+ NCCL WARN "
                      ".*AllGather.*the default runs$");
  assert_matches(log, "AllGather: 64 Bytes -> Algo (RING|DIRECT|HALVING) proto SIMPLE");
}

static void refused(struct rank *self) {
  CHECK_FAILS(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank), ncclInvalidUsage, self->context);
}

TEST(a_malformed_setting_fails_init_by_name) {
  static const char *const cases[][2] = {{"NCCL_ALGO=rign", "NCCL_ALGO=rign (from the environment): 'rign'"},
                                         {"NCCL_PROTO=ring", "'ring' is none of LL"},
                                         {"NCCL_ALGO=ring;tree", "only the first entry"},
                                         {"NCCL_ALGO=sendrecv:ring", "'sendrecv'"},
                                         {"TUTTI_DETERMINISTIC=yes", "TUTTI_DETERMINISTIC=yes"},
                                         {"TUTTI_SIMD=mmx", "TUTTI_SIMD=mmx"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    run_job(&(struct job){2, refused, cases[i][1], .joins_itself = true, .settings = SETTINGS_OF(cases[i][0])});
  }
}

// Each row has a setting, the end of its warning, and the start of the line that then says what ran.
TEST(a_value_that_nccl_tolerates_gets_a_warning_and_nccls_meaning) {
  static const char *const cases[][3] = {
      {"NCCL_MIN_NCHANNELS=2x", "it counts as 2", "RING proto LL channel{Lo..Hi}={0..1}"},
      {"NCCL_MIN_NCHANNELS=-1", "it is ignored", "RING proto LL channel{Lo..Hi}={0..2}"},
      {"NCCL_MAX_NCHANNELS=0", "it counts as 1", "RING proto LL channel{Lo..Hi}={0..0}"},
      {"NCCL_MAX_NCHANNELS=two", "it counts as 1", "RING proto LL channel{Lo..Hi}={0..0}"},
      {"NCCL_MAX_NCHANNELS=99999999999999999999", "it is ignored", "RING proto LL channel{Lo..Hi}={0..2}"},
      {"NCCL_MAX_CTAS=-1", "it counts as 0", "RING proto LL channel{Lo..Hi}={0..2}"},
      {"NCCL_SHM_DISABLE=true", "it counts as 0", "RING proto LL "},
      {"NCCL_SHM_DISABLE=2", "it counts as 0", "RING proto LL "},
      {"NCCL_SHM_DISABLE=1;", "it counts as 1", "RING proto TCP "},
      {"NCCL_COMM_BLOCKING=2", "it is ignored", "RING"},
      {"NCCL_SOCKET_FAMILY=IPv4", "it is ignored", "RING"},
      {"NCCL_ALGO=tree:", "it counts as 'tree'", "TREE"},
      {"NCCL_ALGO=:tree", "it counts as 'tree'", "TREE"},
      {"NCCL_ALGO=allreduce::tree:ring", "it counts as 'allreduce:tree'", "TREE"},
      {"NCCL_COMM_ID=127.0.0.1", "it counts as 127.0.0.1:65535", "RING"},
      {"NCCL_COMM_ID=127.0.0.1:29876/tcp,other:1", "it counts as 127.0.0.1:29876", "RING"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char warning[80], line[120];
    const char *least = i == 0 ? "NCCL_MIN_CTAS=1" : "NCCL_MIN_CTAS=3";
    const char *log = LOG_WITH(TUNING_LOG, "NCCL_ALGO=ring", "NCCL_PROTO=LL", least, cases[i][0]);
    snprintf(warning, sizeof warning, "; as in NCCL, %s\n", cases[i][1]);
    snprintf(line, sizeof line, "AllReduce: 1024 Bytes -> Algo %s", cases[i][2]);
    assert_contains(log, warning);
    assert_contains(log, line);
  }
}

static void differing_ranks(struct rank *self) {
  setenv("NCCL_ALGO", self->rank == 0 ? "tree" : "ring", 1);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.minCTAs = 3;
  CHECK_OK(ncclCommInitRankConfig(&self->comm, self->ranks, self->id, self->rank, &config));
  trial_run(self->comm, &(struct trial){ALL_REDUCE, 256, ncclFloat, .seed = 1});
  tuttiCallInfo_t ran = TUTTI_CALL_INFO_INITIALIZER;
  CHECK_OK(tuttiCommGetLastCall(self->comm, &ran));
  CHECK(strcmp(ran.algorithm, "TREE") == 0 && ran.channels == 3 && strcmp(ran.chooser, "setting") == 0 &&
        ran.number == 1);
}

TEST(all_ranks_follow_rank_0s_settings) {
  assert_int_equal(
      count_of(run_job(&(struct job){3, differing_ranks, .joins_itself = true}), "all ranks follow rank 0"), 1);
}

static void by_size(struct rank *self) {
  tuttiCallInfo_t ran = TUTTI_CALL_INFO_INITIALIZER;
  trial_run(self->comm, &(struct trial){ALL_REDUCE, 2, ncclFloat, .seed = 1});
  CHECK_OK(tuttiCommGetLastCall(self->comm, &ran));
  CHECK(strcmp(ran.protocol, "LL") == 0 && strcmp(ran.chooser, "model") == 0 && ran.frames == 2);
  trial_run(self->comm, &(struct trial){ALL_REDUCE, 1 << 18, ncclFloat, .seed = 1});
  CHECK_OK(tuttiCommGetLastCall(self->comm, &ran));
  CHECK(strcmp(ran.protocol, "SIMPLE") == 0 && strcmp(ran.transport, "SHM") == 0);
}

TEST(the_model_follows_the_size) { run_job(&(struct job){2, by_size, .as_threads = true}); }

TEST(levels_and_subsystems) {
  assert_string_equal(LOG_WITH("NCCL_DEBUG=VERSION"), "NCCL version 2.30.7+tutti" TUTTI_VERSION "\n");
  const char *log = LOG_WITH("NCCL_DEBUG=info");
  assert_int_equal(count_of(log, "Init COMPLETE"), 3);
  assert_lacks(log, "Bytes -> Algo");
  log = LOG_WITH("NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=^INIT,TUNING");
  assert_int_equal(count_of(log, "AllGather: opCount 1 sendbuff 0x"), 3);
  assert_lacks(log, "Init COMPLETE");
  assert_contains(LOG_WITH("NCCL_DEBUG=loud"), "NCCL_DEBUG=loud");
}

static void check_own_file(struct rank *self) {
  char path[256], text[4096] = "";
  snprintf(path, sizeof path, "%s/log-%%-%d", (const char *)self->context, getpid());
  FILE *file = fopen(path, "r");
  CHECK(file != NULL && fread(text, 1, sizeof text - 1, file) > 0 && count_of(text, "Init COMPLETE") == 1);
  fclose(file);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
  (void)info, (void)kind, (void)place;
  return remove(path);
}

TEST(the_log_can_go_to_a_file_per_process) {
  char folder[] = "/tmp/tutti-test-XXXXXX", setting[100];
  assert_non_null(mkdtemp(folder));
  snprintf(setting, sizeof setting, "NCCL_DEBUG_FILE=%s/log-%%%%-%%p", folder);
  assert_string_equal(
      run_job(&(struct job){2, check_own_file, folder, .settings = SETTINGS_OF("NCCL_DEBUG=INFO", setting)}), "");
  assert_int_equal(nftw(folder, remove_entry, 4, FTW_DEPTH), 0);
  assert_contains(LOG_WITH("NCCL_DEBUG=WARN", setting), "No such file or directory");
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(silent_by_default),
                                     cmocka_unit_test(the_tuning_line_says_what_ran),
                                     cmocka_unit_test(settings_follow_nccls_grammar),
                                     cmocka_unit_test(a_collective_with_no_candidate_runs_the_default_and_says_so_once),
                                     cmocka_unit_test(a_malformed_setting_fails_init_by_name),
                                     cmocka_unit_test(a_value_that_nccl_tolerates_gets_a_warning_and_nccls_meaning),
                                     cmocka_unit_test(all_ranks_follow_rank_0s_settings),
                                     cmocka_unit_test(the_model_follows_the_size),
                                     cmocka_unit_test(levels_and_subsystems),
                                     cmocka_unit_test(the_log_can_go_to_a_file_per_process)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
