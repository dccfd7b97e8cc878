// The kit keeps a careless decision within what every host can run.
#include <math.h>
#include <stdio.h>

#include "support/testing.h"
#include "tutti/plugin.h"

static void (*script)(tuttiTunerCall *call);
static tuttiTunerCall seen;
static int running, warnings, wanted_algorithm, wanted_protocol;
static bool refuses;

static bool start(tuttiTuner *tuner) {
  tuner->state = &running;
  running += !refuses;
  return !refuses;
}

static void stop(tuttiTuner *tuner) { --*(int *)tuner->state; }

static void decide(tuttiTunerCall *call) {
  seen = *call;
  script(call);
}

TUTTI_TUNER_PLUGIN_WITH_STATE("test", decide, start, stop)

static void count_warning(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
  (void)subsystems, (void)file, (void)line, (void)format;
  warnings += level == 2;
}

static void want(tuttiTunerCall *call) { tuttiTunerPrefer(call, wanted_algorithm, wanted_protocol); }

// Runs `decision` on six rows, of which Tree and Ring are available at costs 10 to 15. Returns the channels.
static int edit(void (*decision)(tuttiTunerCall *call), int collective, float costs[21]) {
  void *context;
  int channels = 0;
  script = decision;
  for (int cell = 0; cell < 21; cell++) costs[cell] = cell < 6 || cell >= 18 ? (float)(10 + cell) : -1;
  assert_int_equal(ncclTunerPlugin_v6.init(&context, 1, 8, 2, NULL, NULL, NULL), 0);
  assert_int_equal(ncclTunerPlugin_v6.getCollInfo(context, collective, 99, 3, (void *)costs, 6, 3, 1, &channels), 0);
  assert_int_equal(ncclTunerPlugin_v6.finalize(context), 0);
  assert_int_equal(running, 0);
  return channels;
}

static void assert_edits(const float costs[21], const float first[6]) {
  for (int cell = 0; cell < 21; cell++)
    assert_true(costs[cell] == (cell < 6 ? first[cell] : cell < 18 ? -1 : (float)(10 + cell)));
}

static void misbehave(tuttiTunerCall *call) {
  assert_false(tuttiTunerPrefer(call, TUTTI_ALGO_NVLS, TUTTI_ANY));
  assert_false(tuttiTunerPrefer(call, TUTTI_ALGO_PAT, TUTTI_PROTO_SIMPLE));
  assert_false(tuttiTunerPrefer(call, -2, 0) || tuttiTunerPrefer(call, 0, 3));
  assert_false(tuttiTunerSetCost(call, TUTTI_ALGO_NVLS, 0, 1) || tuttiTunerSetCost(call, TUTTI_ALGO_PAT, 0, 1));
  assert_false(tuttiTunerSetCost(call, 0, 0, -1) || tuttiTunerSetCost(call, 0, 0, NAN));
  assert_true(tuttiTunerSetCost(call, 0, 1, INFINITY));
  tuttiTunerSetChannels(call, 1000);
}

TEST(only_available_cells_change_and_never_to_a_negative_cost) {
  float costs[21];
  assert_int_equal(edit(misbehave, TUTTI_REDUCE, costs), 127);
  assert_edits(costs, (float[]){10, 1e30F, 12, 13, 14, 15});
  assert_true(seen.collective == TUTTI_REDUCE && seen.bytes == 99 && seen.numPipeOps == 3 && seen.regBuff == 1);
  assert_true(seen.hasCosts);
}

static void change_mind(tuttiTunerCall *call) {
  tuttiTunerPrefer(call, TUTTI_ALGO_TREE, TUTTI_PROTO_LL);
  tuttiTunerPrefer(call, TUTTI_ALGO_RING, TUTTI_ANY);
  tuttiTunerSetChannels(call, -5);
}

static void avoid_tree(tuttiTunerCall *call) { tuttiTunerAvoid(call, TUTTI_ALGO_TREE, TUTTI_ANY); }

TEST(one_cell_is_preferred_and_avoided_ones_keep_their_order) {
  float costs[21];
  assert_int_equal(edit(change_mind, TUTTI_ALL_REDUCE, costs), 0);
  assert_edits(costs, (float[]){10, 11, 12, 0, 14, 15});
  edit(avoid_tree, TUTTI_ALL_REDUCE, costs);
  assert_edits(costs, (float[]){11 * 1e12F, 12 * 1e12F, 13 * 1e12F, 0, 14, 15});
}

static void avoid_all(tuttiTunerCall *call) { tuttiTunerAvoid(call, TUTTI_ANY, TUTTI_ANY); }
static void favour_ring(tuttiTunerCall *call) { tuttiTunerSetCost(call, TUTTI_ALGO_RING, TUTTI_PROTO_LL, 9); }

// NCCL up to 2.28 finds no cell if all cost 3.6e9 or more, and RCCL keeps only a winner of cost 0.
TEST(a_winner_that_the_edits_have_made_costs_nothing) {
  float costs[21];
  edit(avoid_all, TUTTI_BROADCAST, costs);
  assert_true(costs[0] == 0 && costs[1] > 0);
  edit(favour_ring, TUTTI_ALL_REDUCE, costs);
  assert_edits(costs, (float[]){10, 11, 12, 0, 14, 15});
}

static void want_eight_channels(tuttiTunerCall *call) {
  want(call);
  tuttiTunerSetChannels(call, 8);
}

static int channels_in(int version, int wanted) {
  int algorithm = -1, protocol = -1, channels = 0;
  void *context;
  script = want_eight_channels;
  wanted_algorithm = wanted;
  wanted_protocol = TUTTI_PROTO_SIMPLE;
  if (version == 1) {
    ncclTunerPlugin_v1.init(16, 2, count_warning);
    for (int i = 0; i < 2; i++)
      ncclTunerPlugin_v1.getCollInfo(TUTTI_ALL_REDUCE, 8, 1, 0, 1, &algorithm, &protocol, &channels);
    ncclTunerPlugin_v1.destroy();
  } else {
    float costs[21] = {1, 1, 1, 1, 1, 1, -1, -1, 1, -1, -1, 1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    ncclTunerPlugin_v7.init(&context, 1, 16, 2, count_warning, NULL, NULL);
    ncclTunerPlugin_v7.getCollInfo(context, TUTTI_ALL_REDUCE, 8, 1, (void *)costs, 7, 3, 0, &channels);
    ncclTunerPlugin_v7.finalize(context);
  }
  return channels;
}

TEST(a_host_that_would_not_check_the_channels_gets_no_more_than_it_surely_has) {
  unsetenv("NCCL_MIN_NCHANNELS");
  warnings = 0;
  assert_int_equal(channels_in(7, TUTTI_ALGO_RING), 8);
  assert_int_equal(channels_in(1, TUTTI_ALGO_RING), 0);
  assert_int_equal(channels_in(7, TUTTI_ALGO_COLLNET_CHAIN), 0);
  assert_int_equal(warnings, 2);
  setenv("NCCL_MIN_NCHANNELS", "8", 1);
  assert_int_equal(channels_in(1, TUTTI_ALGO_RING), 8);
  assert_int_equal(channels_in(7, TUTTI_ALGO_COLLNET_CHAIN), 8);
  unsetenv("NCCL_MIN_NCHANNELS");
}

TEST(unknown_collectives_and_a_refused_start_change_nothing) {
  float costs[21];
  assert_int_equal(edit(misbehave, 8, costs), 0);
  refuses = true;
  assert_int_equal(edit(misbehave, TUTTI_REDUCE, costs), 0);
  refuses = false;
  assert_edits(costs, (float[]){10, 11, 12, 13, 14, 15});
}

// The cells that version 2 is willing to answer with.
static const char *answerable(int collective, size_t nodes, int collnet, int nvls) {
  static char cells[22];
  void *context;
  script = want;
  ncclTunerPlugin_v2.init(8, nodes, count_warning, &context);
  for (int cell = 0; cell < 21; cell++) {
    int algorithm = -1, protocol = -1, channels = 0;
    wanted_algorithm = cell / 3;
    wanted_protocol = cell % 3;
    ncclTunerPlugin_v2.getCollInfo(context, collective, 8, collnet, nvls, 1, &algorithm, &protocol, &channels);
    cells[cell] = (char)(algorithm == -1 && protocol == -1 ? '-' : algorithm * 3 + protocol == cell ? '+' : '?');
  }
  ncclTunerPlugin_v2.destroy(context);
  return cells;
}

TEST(old_hosts_get_only_what_they_can_run) {
  unsetenv("TUTTI_TUNER_ALLOW_LL128");
  assert_string_equal(answerable(TUTTI_ALL_REDUCE, 2, 0, 0), "+-++-+---------------");
  assert_string_equal(answerable(TUTTI_ALL_REDUCE, 2, 1, 0), "+-++-+--+--+---------");
  assert_string_equal(answerable(TUTTI_ALL_REDUCE, 1, 0, 1), "+-++-+--------+------");
  assert_string_equal(answerable(TUTTI_ALL_REDUCE, 2, 0, 1), "+-++-+-----------+---");
  assert_string_equal(answerable(TUTTI_ALL_GATHER, 1, 0, 1), "---+-+--------+------");
  assert_string_equal(answerable(TUTTI_REDUCE_SCATTER, 2, 1, 1), "---+-+---------------");
  assert_string_equal(answerable(TUTTI_BROADCAST, 1, 1, 1), "---+-+---------------");
  assert_false(seen.hasCosts);
  setenv("TUTTI_TUNER_ALLOW_LL128", "1", 1);
  assert_string_equal(answerable(TUTTI_ALL_REDUCE, 1, 0, 0), "++++++---------------");
  assert_string_equal(answerable(TUTTI_REDUCE, 1, 0, 0), "---+++---------------");
  setenv("TUTTI_TUNER_ALLOW_LL128", "yes", 1);
  warnings = 0;
  assert_string_equal(answerable(TUTTI_REDUCE, 1, 0, 0), "---+-+---------------");
  assert_int_equal(warnings, 1);
  unsetenv("TUTTI_TUNER_ALLOW_LL128");
}

static int ask_v1(void) {
  int algorithm = -1, protocol = -1, channels = 0;
  ncclTunerPlugin_v1.getCollInfo(TUTTI_ALL_REDUCE, 8, 0, 1, 1, &algorithm, &protocol, &channels);
  return algorithm;
}

TEST(version_1_keeps_the_first_communicator_until_the_last_ends) {
  script = want;
  wanted_algorithm = TUTTI_ALGO_NVLS_TREE;
  wanted_protocol = TUTTI_ANY;
  warnings = 0;
  ncclTunerPlugin_v1.init(16, 2, count_warning);
  assert_int_equal(ask_v1(), TUTTI_ALGO_NVLS_TREE);
  for (int i = 0; i < 2; i++) ncclTunerPlugin_v1.init(8, 1, count_warning);
  for (int i = 0; i < 2; i++) ncclTunerPlugin_v1.destroy();
  assert_int_equal(ask_v1(), -1);
  assert_true(seen.tuner->ranks == 16 && running == 1 && warnings == 1);
  ncclTunerPlugin_v1.destroy();
  assert_int_equal(running, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_available_cells_change_and_never_to_a_negative_cost),
      cmocka_unit_test(one_cell_is_preferred_and_avoided_ones_keep_their_order),
      cmocka_unit_test(a_winner_that_the_edits_have_made_costs_nothing),
      cmocka_unit_test(a_host_that_would_not_check_the_channels_gets_no_more_than_it_surely_has),
      cmocka_unit_test(unknown_collectives_and_a_refused_start_change_nothing),
      cmocka_unit_test(old_hosts_get_only_what_they_can_run),
      cmocka_unit_test(version_1_keeps_the_first_communicator_until_the_last_ends),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
