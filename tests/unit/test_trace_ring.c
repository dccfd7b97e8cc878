// A trace whose writer cannot go on does not stop the job.
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>

#include "support/job.h"
#include "support/testing.h"
#include "trace/trace.h"

static sem_t may_go_on;

// The writer warns once its file is too large.
static void block_writer(const char *message) {
  CHECK(strstr(message, "File too large") != NULL);
  while (sem_wait(&may_go_on) != 0) continue;
}

static void outrun_the_writer(struct rank *self) {
  signal(SIGXFSZ, SIG_IGN);
  CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 16, 1 << 16}) == 0 && sem_init(&may_go_on, 0, 0) == 0);
  struct trace *trace = trace_open(&(struct trace_owner){self->context, .ranks = 1, .nodes = 1, .warn = block_writer});
  CHECK(trace != NULL);
  int dropped = 0;
  for (uint64_t number = 1; dropped < 10000; number++) {
    CHECK(number < 1000000);
    uint64_t ticket = trace_begin(trace, &(struct trace_call){"AllReduce", "RING", "model", .bytes = 4}, number, 0);
    trace_end(trace, ticket, &(struct trace_outcome){"LL", "shm", .end_ns = 1});
    dropped += ticket == 0;
  }
  sem_post(&may_go_on);
  trace_close(trace);
}

// It would time out if each dropped call waited.
TEST(calls_wait_for_a_stuck_writer_once_and_are_then_dropped) {
  char folder[] = "/tmp/tutti-trace-XXXXXX";
  assert_int_equal(setenv("FOLDER", mkdtemp(folder), 1), 0);
  run_job(&(struct job){1, outrun_the_writer, folder, .joins_itself = true});
  assert_int_equal(system("rm -r $FOLDER"), 0);  // NOLINT(cert-env33-c)
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(calls_wait_for_a_stuck_writer_once_and_are_then_dropped)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
