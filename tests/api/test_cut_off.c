// A host whose cable is pulled is found after TUTTI_HOST_TIMEOUT. The two hosts are network namespaces of the test's
// own.
#include <sched.h>
#include <unistd.h>

#include "support/rank.h"
#include "support/testing.h"

#define IP "PATH=$PATH:/usr/sbin:/sbin; ip "
#define ISOLATED "unshare --user --map-root-user --net "

enum { COUNTER_WIRED, COUNTER_READY, COUNTER_CUT, COUNTER_DONE };

// Ranks 0 and 1 stay in the test's namespace, and rank 2 makes the other host.
static void wire_up(int rank) {
  if (rank == 2) {
    char command[256];
    AWAIT(job_shared->pids[0] != 0);
    CHECK(unshare(CLONE_NEWNET) == 0);
    snprintf(
        command, sizeof command,
        IP
        "link add wire type veth peer name wire netns %d && ip address add 10.9.0.2/24 dev wire && ip link set wire up",
        job_shared->pids[0]);
    CHECK(system(command) == 0);
  }
  job_barrier(COUNTER_WIRED, 3);
  if (rank == 0) {
    CHECK(system(IP "address add 10.9.0.1/24 dev wire && ip link set wire up && "
                    "until ip link show wire | grep -q 'state UP'; do sleep 0.05; done") == 0);
  }
  job_barrier(COUNTER_READY, 3);
  setenv("NCCL_SOCKET_IFNAME", "wire", 1);
}

// Rank 1 makes no call, and in variant 0 nobody does.
static void lose_a_host(struct rank *self) {
  CHECK_OK(sum_ranks(self->comm, 100000));
  job_barrier(COUNTER_CUT, 3);
  if (self->rank == 2) CHECK(system(IP "link set wire down") == 0);
  job_barrier(COUNTER_CUT, 6);
  ncclResult_t result = job_variant == 0 || self->rank == 1 ? await_error(self->comm) : sum_ranks(self->comm, 100000);
  CHECK_FAILS(result, ncclRemoteError,
              self->rank == 2 ? "rank " : rank_text(2, " is cut off: its host has not answered for 1 s"));
  job_barrier(COUNTER_DONE, 3);
  if (self->rank == 0) CHECK(system(IP "link delete wire") == 0);
  if (self->rank == 2) AWAIT(job_shared->has_ended[0]);
}

static bool is_isolated;

TEST(a_host_that_is_cut_off_is_found) {
  if (!is_isolated) skip_because("namespaces: this needs user namespaces with veth devices");
  assert_int_equal(system(IP "link set lo up"), 0);
  for (int variant = 0; variant < 2; variant++) {
    run_job(FAULT_JOB("aab", lose_a_host, .variant = variant, .prepare = wire_up,
                      .settings = SETTINGS_OF("NCCL_SOCKET_FAMILY=AF_INET", "TUTTI_HOST_TIMEOUT=1")));
  }
}

// Always starts itself again in a new namespace, and makes sure that no device is up there.
int main(int argc, char **argv) {
  is_isolated = argc == 2 && strcmp(argv[1], "isolated") == 0 && system(IP "-o link | grep -q 'state UP'") != 0;
  if (argc == 1 && system(ISOLATED "sh -c '" IP "link add wire type veth'") == 0)
    execlp("sh", "sh", "-c", "exec " ISOLATED "\"$0\" isolated", argv[0], NULL);
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_host_that_is_cut_off_is_found)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
