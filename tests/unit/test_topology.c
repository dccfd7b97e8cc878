// Caches, NUMA nodes and the link's rate: how they are found, and what the model makes of them.
#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/machine.h"
#include "comm/comm.h"
#include "exec/executor.h"
#include "sched/crossings.h"
#include "support/testing.h"
#include "support/trial.h"

static struct cpu_allowance cpus(int first, int second) {
  struct cpu_allowance allowance = {0};
  allowance.mask[first / 64] |= UINT64_C(1) << first % 64;
  allowance.mask[second / 64] |= UINT64_C(1) << second % 64;
  return allowance;
}

TEST(domains_are_read_from_sysfs) {
  char folder[] = "/tmp/tutti-sysfs-XXXXXX";
  assert_int_equal(setenv("CPUS", mkdtemp(folder), 1), 0);
  // Two nodes of two caches. The second thread of core N is processor N + 64. Processor 9 has no entries.
  assert_int_equal(  // NOLINTNEXTLINE(cert-env33-c)
      system("cd $CPUS; for cpu in 0 1 2 3 4 5 6 7; do a=$((cpu / 2 * 2)) b=$((cpu / 4 * 4));"
             "mkdir -p cpu$cpu/cache/index3 cpu$cpu/node$((cpu / 4));"
             "echo $a-$((a + 1)),$((a + 64))-$((a + 65)) > cpu$cpu/cache/index3/shared_cpu_list;"
             "echo $b-$((b + 3)),$((b + 64))-$((b + 67)) > cpu$cpu/node$((cpu / 4))/cpulist; done"),
      0);
  static const int cases[][4] = {{0, 0, 0, 0},  {3, 67, 2, 0},  {6, 7, 6, 4},
                                 {5, 6, -1, 4}, {3, 4, -1, -1}, {9, 9, -1, -1}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct cpu_allowance allowance = cpus(cases[i][0], cases[i][1]);
    assert_int_equal(machine_cache_of(folder, &allowance), cases[i][2]);
    assert_int_equal(machine_numa_node_of(folder, &allowance), cases[i][3]);
  }
  assert_int_equal(system("rm -r $CPUS"), 0);  // NOLINT(cert-env33-c)
}

// Requires that the chosen schedule brings at most `most` buffers into each group at the level.
static void check_choice(const struct rank *self, enum collective collective, size_t bytes, enum level level,
                         float most) {
  struct comm *comm;
  CHECK(handle_hold(self->comm, HOLD_DRIVING, &comm) == STATUS_OK);
  struct chooser *chooser = executor_chooser(comm->executor);
  const struct shape *shape = &chooser->cost_model.topology.shape;
  struct options options;
  size_t parts = collective_has_parts(collective) ? (size_t)self->ranks : 1;
  CHECK(chooser_list_options(chooser, &(struct tuner_query){.collective = collective, .bytes = bytes / parts},
                             &options) == STATUS_OK);
  struct crossings crossings =
      crossings_count(options.best.schedule, collective, shape, shape_group_of(shape, level, self->rank));
  if (crossings.in > most + 0.001F || crossings.out > most + 0.001F) {
    check_failed(__FILE__, __LINE__, "%s by %s: %g in, %g out", collective_traits[collective].name,
                 schedule_name(options.best.schedule), crossings.in, crossings.out);
  }
  handle_release(self->comm, HOLD_DRIVING);
}

// The variant is the level.
static void cross_once(struct rank *self) {
  size_t bytes = job_variant == LEVEL_HOST ? 256 << 10 : 16 << 20;
  for (enum collective collective = 0; collective < TUNED_COLLECTIVES; collective++)
    check_choice(self, collective, bytes, (enum level)job_variant, collective == COLLECTIVE_ALL_REDUCE ? 1.9F : 1);
  uint64_t seed = 1;
  for (int round = 0; round < 30; round++) {
    struct trial trial = trial_random(&seed, self->ranks, 200000);
    trial_run(self->comm, &trial);
  }
}

static void deal_out_caches(int rank) { setenv("TUTTI_CACHE_DOMAIN", (char[]){(char)('0' + rank % 3), '\0'}, 1); }

TEST(data_enters_a_cache_once_however_the_ranks_are_numbered) {
  const char *log = run_job(&(struct job){12, cross_once, .variant = LEVEL_CACHE, .prepare = deal_out_caches,
                                          .settings = SETTINGS_OF("TUTTI_RANKS_PER_CORE=1", "NCCL_DEBUG=INFO")});
  assert_int_equal(count_of(log, "caches 3, ranks per core 1"), 12);
}

// The slowest rank's rate counts, and a rank that states none follows the others.
static void state_rates(int rank) {
  if (rank > 0) setenv("TUTTI_LINK_MBITS", rank == 2 ? "250" : "1000", 1);
}

TEST(data_crosses_a_slow_link_once) {
  static const char *const layouts[] = {"abcde", "abcabc"};
  for (size_t i = 0; i < COUNT_OF(layouts); i++) {
    const char *log = run_job(&(struct job){.hosts = layouts[i],
                                            .body = cross_once,
                                            .variant = LEVEL_HOST,
                                            .prepare = state_rates,
                                            .settings = SETTINGS_OF("TUTTI_RANKS_PER_CORE=1", "NCCL_DEBUG=INFO")});
    assert_int_equal(count_of(log, "Link rate of rank 2: 250 Mbit/s, from TUTTI_LINK_MBITS"), strlen(layouts[i]));
  }
}

static void refuse_setting(struct rank *self) {
  CHECK_FAILS(ncclCommInitRank(&self->comm, self->ranks, self->id, self->rank), ncclInvalidUsage, self->context);
}

TEST(values_that_make_no_sense_are_refused) {
  static const char *const settings[] = {
      "TUTTI_LINK_MBITS=0",       "TUTTI_LINK_MBITS=10G",    "TUTTI_LINK_MBITS=-5",       "TUTTI_RANKS_PER_CORE=0",
      "TUTTI_RANKS_PER_CORE=1.5", "TUTTI_CACHE_DOMAIN=left", "TUTTI_TCP_CONGESTION=quick"};
  for (size_t i = 0; i < COUNT_OF(settings); i++)
    run_job(&(struct job){2, refuse_setting, settings[i], .joins_itself = true, .settings = SETTINGS_OF(settings[i])});
}

static void expect_congestion_control(struct rank *self) {
  float value = 1;
  CHECK_OK(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, self->comm, NULL));
  int sockets = 0;
  for (int fd = 3; fd < 100; fd++) {
    char name[16] = "";
    int listens = 1;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0 || listens) continue;
    if (getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name}) != 0) continue;
    CHECK(self->context != NULL ? strcmp(name, self->context) == 0 : strncmp(name, "bbr", 3) != 0);
    sockets++;
  }
  CHECK(sockets > 0);
}

TEST(sockets_use_the_congestion_control_that_is_named_and_otherwise_not_bbr) {
  run_job(&(struct job){2, expect_congestion_control, .hosts = "ab"});
  run_job(&(struct job){2, expect_congestion_control, "reno", .hosts = "ab",
                        .settings = SETTINGS_OF("TUTTI_TCP_CONGESTION=reno")});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(domains_are_read_from_sysfs),
      cmocka_unit_test(data_enters_a_cache_once_however_the_ranks_are_numbered),
      cmocka_unit_test(data_crosses_a_slow_link_once),
      cmocka_unit_test(sockets_use_the_congestion_control_that_is_named_and_otherwise_not_bbr),
      cmocka_unit_test(values_that_make_no_sense_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
