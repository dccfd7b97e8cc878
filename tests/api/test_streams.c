// Host streams and their events.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/heap.h"
#include "support/rank.h"
#include "support/testing.h"
#include "support/trial.h"

enum { LARGE = 300000 };  // ints: more than any link holds

static cudaStream_t new_stream(void) {
  cudaStream_t stream;
  CHECK_OK(tuttiStreamCreate(&stream));
  return stream;
}

static tuttiEvent_t new_event(cudaStream_t stream) {
  tuttiEvent_t event;
  CHECK_OK(tuttiEventRecord(stream, &event));
  return event;
}

static void finish(cudaStream_t stream) {
  CHECK_OK(tuttiStreamSynchronize(stream));
  CHECK_OK(tuttiStreamDestroy(stream));
}

static ncclResult_t sum(int *values, size_t count, ncclComm_t comm, cudaStream_t stream) {
  return ncclAllReduce(values, values, count, ncclInt, ncclSum, comm, stream);
}

static void run_everywhere(void (*body)(struct rank *self)) { FOR_EACH_LAYOUT(hosts) run_job(FAULT_JOB(hosts, body)); }

static void returns_at_once(struct rank *self) {
  cudaStream_t stream = new_stream();
  int value = 1;
  tuttiCallInfo_t call = TUTTI_CALL_INFO_INITIALIZER;
  tuttiEvent_t before = new_event(stream);
  if (self->rank != 0) job_barrier(0, self->ranks);
  CHECK_OK(sum(&value, 1, self->comm, stream));
  tuttiEvent_t summed = new_event(stream);
  CHECK_OK(ncclBroadcast(&value, &value, 1, ncclInt, 1, self->comm, stream));
  if (self->rank == 0) {
    CHECK_OK(tuttiEventWait(before, 0));
    CHECK(tuttiStreamQuery(stream) == ncclInProgress && tuttiEventWait(summed, 20) == ncclInProgress);
    CHECK(tuttiEventGetCall(summed, &call) == ncclInProgress);
    CHECK_FAILS(tuttiCommGetLastCall(self->comm, &call), ncclInvalidUsage, "has calls queued");
    job_barrier(0, self->ranks);
  }
  finish(stream);
  CHECK(value == self->ranks);
  CHECK_OK(tuttiEventWait(summed, -1));
  CHECK_OK(tuttiEventGetCall(summed, &call));
  CHECK(strcmp(call.collective, "AllReduce") == 0 && call.number == 1 && call.bytes == sizeof value);
  CHECK_OK(tuttiCommGetLastCall(self->comm, &call));
  CHECK(strcmp(call.collective, "Broadcast") == 0);
  CHECK_FAILS(tuttiEventGetCall(before, &call), ncclInvalidUsage, "no call before it");
  CHECK_OK(tuttiEventDestroy(before));
  CHECK_OK(tuttiEventDestroy(summed));
}

TEST(calls_return_at_once_and_events_tell_when_they_end) { run_everywhere(returns_at_once); }

// Each call reads what the one before it wrote, on another communicator or in another queue.
static void chain(struct rank *self) {
  static int values[LARGE], passed[LARGE];
  ncclComm_t other;
  CHECK_OK(ncclCommSplit(self->comm, 0, self->rank, &other, NULL));
  cudaStream_t stream = new_stream();
  for (int i = 0; i < LARGE; i++) values[i] = i % 100;
  int factor = 1;
  for (int round = 0; round < 3; round++, factor *= self->ranks * self->ranks) {
    CHECK_OK(sum(values, LARGE, self->comm, stream));
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclSend(values, LARGE, ncclInt, (self->rank + round) % self->ranks, self->comm, stream));
    CHECK_OK(
        ncclRecv(passed, LARGE, ncclInt, (self->rank + 3 * self->ranks - round) % self->ranks, self->comm, stream));
    CHECK_OK(ncclGroupEnd());
    CHECK_OK(ncclAllReduce(passed, values, LARGE, ncclInt, ncclSum, other, stream));
  }
  CHECK_OK(tuttiStreamDestroy(stream));
  CHECK_OK(ncclCommDestroy(other));  // waits for its calls
  for (int i = 0; i < LARGE; i++) CHECK(values[i] == i % 100 * factor);
}

TEST(a_stream_orders_calls_across_communicators) { run_everywhere(chain); }

static void facing_sends(struct rank *self) {
  static int sent[LARGE], received[LARGE];
  cudaStream_t sending = new_stream();
  for (int i = 0; i < LARGE; i++) sent[i] = i + self->rank;
  CHECK_OK(ncclSend(sent, LARGE, ncclInt, !self->rank, self->comm, sending));
  CHECK_OK(ncclRecv(received, LARGE, ncclInt, !self->rank, self->comm, TUTTI_NO_STREAM));
  for (int i = 0; i < LARGE; i++) CHECK(received[i] == i + !self->rank);
  finish(sending);
}

TEST(large_sends_may_face_each_other) {
  run_job(FAULT_JOB("aa", facing_sends));
  run_job(FAULT_JOB("ab", facing_sends));
}

// Ranks queue different calls, so only the order of issue can pair them.
static void mixed(struct rank *self) {
  enum { CALLS = 300 };
  cudaStream_t streams[] = {new_stream(), new_stream(), NULL};
  int values[CALLS];
  uint64_t own_seed = (uint64_t)self->rank, shared_seed = 9;
  for (int i = 0; i < CALLS; i++) {
    cudaStream_t stream = streams[random_below(&own_seed, 3)];
    values[i] = i;
    CHECK_OK(sum(&values[i], 1, self->comm, stream));
    CHECK(stream != NULL || values[i] == i * self->ranks);
    if (i % 30 != 0) continue;
    struct trial trial = trial_random(&shared_seed, self->ranks, 5000);
    trial_run(self->comm, &trial);
  }
  finish(streams[0]);
  finish(streams[1]);
  for (int i = 0; i < CALLS; i++) CHECK(values[i] == i * self->ranks);
}

TEST(collectives_keep_their_order_whatever_their_streams) {
  run_everywhere(mixed);
  run_job(&(struct job){3, mixed, .as_threads = true});
}

static void one_thread(struct rank *self) {
  (void)self;
  enum { RANKS = 4 };
  ncclComm_t comms[RANKS];
  cudaStream_t streams[RANKS];
  int values[RANKS];
  CHECK_OK(ncclCommInitAll(comms, RANKS, NULL));
  for (int rank = 0; rank < RANKS; rank++) {
    values[rank] = rank;
    CHECK_OK(sum(&values[rank], 1, comms[rank], streams[rank] = new_stream()));
  }
  CHECK_OK(ncclGroupStart());
  for (int rank = 0; rank < RANKS; rank++) CHECK_OK(sum(&values[rank], 1, comms[rank], streams[0]));
  CHECK_OK(ncclGroupEnd());
  for (int rank = 0; rank < RANKS; rank++) finish(streams[rank]);
  for (int rank = 0; rank < RANKS; rank++) {
    CHECK(values[rank] == 6 * RANKS);
    CHECK_OK(ncclCommDestroy(comms[rank]));
  }
}

TEST(one_thread_drives_many_ranks_with_or_without_a_group) { run_job(FAULT_JOB("a", one_thread)); }

static void death(struct rank *self) {
  ncclComm_t alone;
  CHECK_OK(ncclCommSplit(self->comm, self->rank, 0, &alone, NULL));
  cudaStream_t stream = new_stream();
  int values[] = {1, 1, 1}, copy = 0;
  CHECK_OK(sum(&values[0], 1, self->comm, stream));
  tuttiEvent_t good = new_event(stream);
  CHECK_OK(tuttiEventWait(good, -1));
  if (self->rank != 1) {
    CHECK_OK(sum(&values[1], 1, self->comm, stream));
    CHECK_OK(sum(&values[2], 1, self->comm, stream));
    CHECK_OK(ncclAllReduce(&values[2], &copy, 1, ncclInt, ncclSum, alone, stream));
  }
  tuttiEvent_t bad = new_event(stream);
  job_barrier(0, self->ranks);
  if (self->rank == 1) job_kill_self(1);
  CHECK_FAILS(tuttiEventWait(bad, -1), ncclRemoteError, rank_text(1, ""));
  // The death may come before the progress thread has started the call, which then has no number.
  CHECK_FAILS(tuttiStreamSynchronize(stream), ncclRemoteError, "AllReduce");
  CHECK(strstr(ncclGetLastError(NULL), "call 2, AllReduce") ||
        strstr(ncclGetLastError(NULL), "cannot start AllReduce"));
  CHECK_OK(tuttiEventWait(good, 0));
  CHECK(await_error(self->comm) == ncclRemoteError);
  // What came after the failure has not run, and its communicator says so.
  CHECK(copy == 0);
  CHECK_FAILS(await_error(alone), ncclRemoteError, "an earlier call on the stream has failed");
  CHECK_OK(ncclCommDestroy(alone));
  CHECK_OK(tuttiEventDestroy(good));
  CHECK_OK(tuttiEventDestroy(bad));
  CHECK_OK(tuttiStreamDestroy(stream));
}

TEST(a_death_reaches_the_waiters_and_stops_the_stream) { run_everywhere(death); }

static void disagreement(struct rank *self) {
  cudaStream_t stream = new_stream();
  int values[2] = {0};
  CHECK_OK(sum(values, self->rank == 0 ? 2 : 1, self->comm, stream));
  CHECK_FAILS(tuttiStreamSynchronize(stream), ncclInvalidUsage, "ranks disagree on call 1");
  CHECK_OK(tuttiStreamDestroy(stream));
}

TEST(a_disagreement_reaches_the_waiters) { run_job(FAULT_JOB("aa", disagreement)); }

enum { BY_ABORT, BY_REVOKE, BY_ABORT_DURING_DESTROY, BY_TIMEOUT };

static void *interrupt(void *comm) {
  sleep_us(30000);
  CHECK_OK(job_variant == BY_REVOKE ? ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT) : ncclCommAbort(comm));
  return NULL;
}

static void interrupted(struct rank *self) {
  if (self->rank == 0) {
    cudaStream_t stream = new_stream();
    int value = 0;
    pthread_t thread;
    // As each call is failed, its stream reaches one in another queue.
    CHECK_OK(sum(&value, 1, self->comm, stream));
    for (int i = 0; i < 2; i++) CHECK_OK(ncclSend(&value, 1, ncclInt, 1, self->comm, stream));
    CHECK_OK(ncclRecv(&value, 1, ncclInt, 1, self->comm, stream));
    CHECK_OK(sum(&value, 1, self->comm, stream));
    if (job_variant == BY_TIMEOUT) {
      CHECK_FAILS(tuttiStreamSynchronize(stream), ncclTimeout, "rank 0 has waited");
    } else {
      CHECK(pthread_create(&thread, NULL, interrupt, self->comm) == 0);
      if (job_variant == BY_ABORT_DURING_DESTROY) ncclCommDestroy(self->comm);
      CHECK_FAILS(tuttiStreamSynchronize(stream), ncclInvalidUsage, job_variant == BY_REVOKE ? "revoked" : "aborted");
      pthread_join(thread, NULL);
      if (job_variant != BY_REVOKE) self->comm = NULL;
    }
    CHECK_OK(tuttiStreamDestroy(stream));
  }
  job_barrier(0, self->ranks);
}

TEST(abort_revoke_and_timeout_end_the_wait) {
  for (int variant = BY_ABORT; variant < BY_TIMEOUT; variant++)
    run_job(FAULT_JOB("aa", interrupted, .variant = variant));
  run_job(FAULT_JOB("ab", interrupted, .variant = BY_TIMEOUT, .settings = SETTINGS_OF("TUTTI_TIMEOUT=0.2")));
}

static void busy_neighbour(struct rank *self) {
  ncclComm_t alone;
  CHECK_OK(ncclCommSplit(self->comm, self->rank, 0, &alone, NULL));
  cudaStream_t stuck = new_stream(), busy = new_stream();
  int value = 1, other = 1;
  if (self->rank == 1) AWAIT(job_has_printed("rank 0 has waited"));
  CHECK_OK(sum(&value, 1, self->comm, stuck));
  while (tuttiStreamQuery(stuck) == ncclInProgress) {
    CHECK_OK(sum(&other, 1, alone, busy));
    CHECK_OK(tuttiStreamSynchronize(busy));
  }
  finish(stuck);
  finish(busy);
  CHECK(value == 2);
  CHECK_OK(ncclCommDestroy(alone));
}

TEST(a_busy_communicator_does_not_hide_a_stuck_one) {
  run_job(FAULT_JOB("aa", busy_neighbour, .settings = SETTINGS_OF("TUTTI_STALL_WARNING=0.1")));
}

static void misuse(struct rank *self) {
  cudaStream_t stream = new_stream(), stale = new_stream();
  tuttiEvent_t event = new_event(stream);
  int values[3] = {7, 8, 9};
  CHECK_OK(tuttiStreamDestroy(stale));
  CHECK_FAILS(sum(values, 1, self->comm, stale), ncclInvalidArgument, "has been destroyed");
  CHECK_FAILS(tuttiStreamDestroy(stale), ncclInvalidArgument, "not from tuttiStreamCreate");
  CHECK_FAILS(tuttiStreamQuery(TUTTI_NO_STREAM), ncclInvalidArgument, "not from tuttiStreamCreate");
  CHECK_FAILS(tuttiStreamSynchronize((cudaStream_t)event), ncclInvalidArgument, "not from tuttiStreamCreate");
  CHECK_FAILS(tuttiStreamCreate(NULL), ncclInvalidArgument, "stream is NULL");
  CHECK_FAILS(tuttiEventRecord(stream, NULL), ncclInvalidArgument, "event is NULL");
  CHECK_FAILS(tuttiEventGetCall(event, &(tuttiCallInfo_t){0}), ncclInvalidArgument, "INITIALIZER");
  CHECK_OK(tuttiEventDestroy(event));
  CHECK_FAILS(tuttiEventWait(event, 0), ncclInvalidArgument, "not from tuttiEventRecord");
  for (int overlaps = 0; overlaps < 2; overlaps++) {
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclSend(values, 2, ncclInt, 0, self->comm, stream));
    CHECK_OK(ncclRecv(values + overlaps, 2, ncclInt, 0, self->comm, overlaps ? stream : NULL));
    CHECK_FAILS(ncclGroupEnd(), overlaps ? ncclInvalidArgument : ncclInvalidUsage,
                overlaps ? "overlap" : "different streams");
  }
  CHECK_OK(ncclAllReduce(values, values + 1, 1, ncclInt, ncclSum, self->comm, stream));
  pid_t child = fork();
  if (child == 0) _exit(tuttiStreamSynchronize(stream) != ncclInvalidArgument);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  finish(stream);
  CHECK(values[1] == 7 && values[2] == 9);
}

TEST(misuse_is_refused_and_harms_nothing) { run_job(FAULT_JOB("a", misuse)); }

static void note_result(void *context, ncclResult_t result) { *(_Atomic int *)context = 1 + (int)result; }

// The copy is on a communicator of one rank, so only the wait holds it back.
static void waits_for_an_event(struct rank *self) {
  ncclComm_t alone;
  CHECK_OK(ncclCommSplit(self->comm, self->rank, 0, &alone, NULL));
  cudaStream_t summing = new_stream(), copying = new_stream();
  int value = 1, copy = 0;
  _Atomic int noted = 0;
  if (self->rank != 0) job_barrier(0, self->ranks);
  CHECK_OK(sum(&value, 1, self->comm, summing));
  tuttiEvent_t summed = new_event(summing);
  CHECK_OK(tuttiEventSetCallback(summed, note_result, (void *)&noted));
  CHECK_FAILS(tuttiEventSetCallback(summed, note_result, NULL), ncclInvalidUsage, "has a callback already");
  CHECK_OK(tuttiStreamWaitEvent(copying, summed));
  CHECK_OK(ncclBroadcast(&value, &copy, 1, ncclInt, 0, alone, copying));
  tuttiEvent_t copied = new_event(copying);
  CHECK_OK(tuttiEventDestroy(summed));
  if (self->rank == 0) {
    CHECK(tuttiEventWait(copied, 20) == ncclInProgress && noted == 0);
    job_barrier(0, self->ranks);
  }
  CHECK_OK(tuttiEventWait(copied, -1));
  CHECK(copy == self->ranks && noted == 1 + ncclSuccess && *tuttiEventGetError(copied) == '\0');
  CHECK_OK(tuttiEventDestroy(copied));

  int pair[2] = {0};
  job_barrier(1, self->ranks);
  CHECK_OK(sum(pair, 1 + (size_t)self->rank, self->comm, summing));
  tuttiEvent_t failed = new_event(summing);
  CHECK_OK(tuttiStreamWaitEvent(copying, failed));
  CHECK_FAILS(tuttiStreamSynchronize(copying), ncclInvalidUsage, "ranks disagree");
  CHECK(strstr(tuttiEventGetError(failed), "ranks disagree") != NULL);
  CHECK_OK(tuttiEventSetCallback(failed, note_result, (void *)&noted));
  CHECK(noted == 1 + ncclInvalidUsage);
  CHECK_OK(tuttiEventDestroy(failed));
  CHECK_OK(tuttiStreamDestroy(summing));
  CHECK_OK(tuttiStreamDestroy(copying));
  CHECK_OK(ncclCommDestroy(alone));
}

TEST(an_event_holds_back_other_streams_and_passes_on_its_outcome) { run_job(FAULT_JOB("aa", waits_for_an_event)); }

static void cancels(struct rank *self) {
  int value = 1;
  CHECK_FAILS(tuttiGroupCancel(), ncclInvalidUsage, "no group is open");
  for (int depth = 1; depth <= 2; depth++) {
    for (int i = 0; i < depth; i++) CHECK_OK(ncclGroupStart());
    CHECK_OK(sum(&value, 1, self->comm, NULL));
    CHECK_OK(tuttiGroupCancel());
  }
  CHECK_FAILS(ncclGroupEnd(), ncclInvalidUsage, "has cancelled the group");
  CHECK_OK(sum(&value, 1, self->comm, NULL));
  CHECK(value == self->ranks);
}

TEST(a_cancelled_group_runs_nothing) { run_job(FAULT_JOB("aa", cancels)); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(calls_return_at_once_and_events_tell_when_they_end),
      cmocka_unit_test(a_stream_orders_calls_across_communicators),
      cmocka_unit_test(large_sends_may_face_each_other),
      cmocka_unit_test(collectives_keep_their_order_whatever_their_streams),
      cmocka_unit_test(one_thread_drives_many_ranks_with_or_without_a_group),
      cmocka_unit_test(a_death_reaches_the_waiters_and_stops_the_stream),
      cmocka_unit_test(a_disagreement_reaches_the_waiters),
      cmocka_unit_test(abort_revoke_and_timeout_end_the_wait),
      cmocka_unit_test(a_busy_communicator_does_not_hide_a_stuck_one),
      cmocka_unit_test(an_event_holds_back_other_streams_and_passes_on_its_outcome),
      cmocka_unit_test(a_cancelled_group_runs_nothing),
      cmocka_unit_test(misuse_is_refused_and_harms_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
