// Every schedule in the catalogue runs on real buffers, even one that the cost model would never choose.
#include "comm/comm.h"
#include "exec/executor.h"
#include "support/testing.h"
#include "support/trial.h"

static const enum collective collectives[TRIAL_KINDS] = {
    [BROADCAST] = COLLECTIVE_BROADCAST,   [REDUCE] = COLLECTIVE_REDUCE,
    [ALL_GATHER] = COLLECTIVE_ALL_GATHER, [REDUCE_SCATTER] = COLLECTIVE_REDUCE_SCATTER,
    [ALL_REDUCE] = COLLECTIVE_ALL_REDUCE, [ALL_TO_ALL] = COLLECTIVE_ALL_TO_ALL,
    [GATHER] = COLLECTIVE_GATHER,         [SCATTER] = COLLECTIVE_SCATTER};

// Hides the other schedules from the chooser. Returns false if this one does not serve the collective here.
static bool force(ncclComm_t handle, enum collective collective, enum schedule schedule) {
  struct comm *comm;
  CHECK(handle_hold(handle, HOLD_DRIVING, &comm) == STATUS_OK);
  struct chooser *chooser = executor_chooser(comm->executor);
  struct workload *workloads = chooser->cost_model.workloads[collective];
  for (enum schedule other = 0; other < SCHEDULES; other++) workloads[other].is_served &= other == schedule;
  chooser->tuning_config.is_deterministic = schedule_reduces_in_rank_order(schedule);
  handle_release(handle, HOLD_DRIVING);
  return workloads[schedule].is_served;
}

static void run_schedule(struct rank *self) {
  uint64_t seed = (uint64_t)job_variant;
  for (enum pattern_kind kind = 0; kind < (enum pattern_kind)TRIAL_KINDS; kind++) {
    if (!force(self->comm, collectives[kind], (enum schedule)job_variant)) continue;
    for (int round = 0; round < 12; round++) {
      struct trial trial = trial_random(&seed, self->ranks, 200000);
      trial.kind = kind;
      trial_run(self->comm, &trial);
    }
    if (self->rank == 0) puts("ran");
  }
}

TEST(each_gives_the_right_results) {
  static const char *const layouts[] = {"a", "aaaaa", "abaab", "abcabc", "aaaabaaaaa"};
  for (int schedule = 0; schedule < SCHEDULES; schedule++) {
    int runs = 0;
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
      runs += count_of(run_job(&(struct job){.hosts = layouts[i], .body = run_schedule, .variant = schedule}), "ran");
    if (runs == 0) fail_msg("%s serves none of these jobs", schedule_name((enum schedule)schedule));
  }
}

static void reduce_in_many_frames(struct rank *self) {
  enum { COUNT = 60000 };
  static float input[COUNT], output[COUNT];
  CHECK(force(self->comm, COLLECTIVE_ALL_REDUCE, SCHEDULE_LEADERS));
  for (int round = 0; round < 100; round++) {
    for (int i = 0; i < COUNT; i += 997) input[i] = (float)(round + i);
    CHECK_OK(ncclAllReduce(input, output, COUNT, ncclFloat, ncclSum, self->comm, NULL));
    for (int i = 0; i < COUNT; i += 997) CHECK(output[i] == input[i] * (float)self->ranks);
  }
}

// A leader often finds its neighbour's frame half written. The short form of the step then finishes what the general
// form began, and the next step, over TCP, must start afresh.
TEST(a_step_may_change_its_form_while_its_frame_arrives) {
  for (int run = 0; run < 3; run++)
    run_job(&(struct job){.hosts = "bbaac", .body = reduce_in_many_frames, .settings = SETTINGS_OF("NCCL_PROTO=LL")});
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_gives_the_right_results),
                                     cmocka_unit_test(a_step_may_change_its_form_while_its_frame_arrives)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
