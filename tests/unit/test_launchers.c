// What Tutti makes of each launcher's variables. The integration tests run the launchers themselves.
#include <stdio.h>
#include <stdlib.h>

#include "base/launcher.h"
#include "support/testing.h"

#define STEP "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 SLURM_NTASKS=16 SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-8] "

// Returns "launcher rank/ranks host:port", or the error.
static const char *reading(const char *variables) {
  static char words[512], result[512];
  clearenv();
  setenv("NCCL_CONF_FILE", "/dev/null", 1);
  snprintf(words, sizeof words, "%s", variables);
  for (char *word = strtok(words, " "); word != NULL; word = strtok(NULL, " ")) putenv(word);
  struct launch launch;
  struct rendezvous rendezvous;
  if (launch_read(&launch) != STATUS_OK) return status_message();
  if (launch.launcher == NULL) return "no launcher";
  if (launch_rendezvous(&launch, &rendezvous) != STATUS_OK) return status_message();
  snprintf(result, sizeof result, "%s %d/%d %s", launch.launcher, launch.rank, launch.ranks, rendezvous.address);
  return result;
}

TEST(the_innermost_launcher_counts) {
  assert_contains(reading(STEP), "Slurm 2/4 n1:");
  assert_contains(reading(STEP "RANK=5 WORLD_SIZE=8"), "RANK and WORLD_SIZE 5/8 n1:");
  assert_contains(reading(STEP "WORLD_SIZE=16"), "Slurm 2/4");
  assert_contains(reading(STEP "OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=10"), "Open MPI 9/10 n1:");
  assert_contains(reading(STEP "PMI_RANK=9 PMI_SIZE=10 MPI_LOCALNRANKS=2 SLURM_STEP_NODELIST=n5"), "MPICH 9/10 n1:");
  assert_contains(reading(STEP "PMI_RANK=2 PMI_SIZE=4 SLURM_STEP_NODELIST=n[5-6]"), "Slurm 2/4 n5:");
  assert_contains(reading("PMI_RANK=2 PMI_SIZE=4 MASTER_ADDR=a"), "PMI 2/4 a:");
  assert_string_equal(reading("ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=16"), "no launcher");
  assert_string_equal(reading("RANK= WORLD_SIZE="), "no launcher");
}

TEST(where_the_root_is) {
  assert_contains(reading(STEP "MASTER_ADDR=b NCCL_COMM_ID=a:1"), " a:1");
  assert_contains(reading(STEP "MASTER_ADDR=b"), " b:22500");
  assert_contains(reading(STEP "MASTER_ADDR=fd00::1 MASTER_PORT=29501"), " [fd00::1]:22501");
  assert_contains(reading(STEP "SLURM_STEP_NODELIST=gpu[003-007,011]-ib,login2"), " gpu003-ib:");
  assert_contains(reading(STEP "SLURM_STEP_NODELIST=r[2,4]n[08-12]"), " r2n08:");
  assert_contains(reading(STEP "SLURM_STEP_NODELIST=login2,gpu[1-2]"), " login2:");
  assert_contains(reading(STEP "SLURM_STEP_NUM_NODES=1"), " 127.0.0.1:");
  assert_contains(reading("RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2"), " 127.0.0.1:");
  assert_contains(reading("RANK=1 WORLD_SIZE=2"), "set NCCL_COMM_ID=host:port, or MASTER_ADDR=host");
}

TEST(the_port_is_never_torchruns) {
  for (int port = 1; port <= UINT16_MAX; port += 7) {
    char variables[80];
    snprintf(variables, sizeof variables, "RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=%d", port);
    long own = strtol(strchr(reading(variables), ':') + 1, NULL, 10);
    assert_true(own > 1023 && own < 32768 && labs(own - port) > 100);
  }
}

TEST(steps_of_one_job_get_their_own_ports) {
  char first[80];
  snprintf(first, sizeof first, "%s", reading(STEP "SLURM_STEP_ID=0"));
  assert_string_equal(reading(STEP "SLURM_STEP_ID=0"), first);
  assert_string_not_equal(reading(STEP "SLURM_STEP_ID=1"), first);
}

TEST(malformed_variables_are_named) {
  assert_contains(reading("RANK=2 WORLD_SIZE=2"), "RANK=2 (from the environment) is not a whole number from 0 to 1");
  assert_contains(reading("RANK=0 WORLD_SIZE=two"), "WORLD_SIZE=two (from");
  assert_contains(reading("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=70000"), "MASTER_PORT=70000 (from");
  assert_string_equal(reading("RANK=0"), "RANK is set but WORLD_SIZE is not");
  assert_string_equal(reading("WORLD_SIZE=2"), "WORLD_SIZE is set but RANK is not");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_innermost_launcher_counts), cmocka_unit_test(where_the_root_is),
      cmocka_unit_test(the_port_is_never_torchruns),   cmocka_unit_test(steps_of_one_job_get_their_own_ports),
      cmocka_unit_test(malformed_variables_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
