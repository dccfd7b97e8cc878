// The few of cmocka's names that test_cuda.c and the job runner use, for machines with a GPU that do not have it and
// cannot install it. Each test runs in a child process, which a failure ends.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define fail_msg(...) (printf(__VA_ARGS__), printf(", at %s:%d\n", __FILE__, __LINE__), exit(EXIT_FAILURE))
#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s is false", #condition))
#define assert_false(condition) assert_true(!(condition))
#define assert_int_equal(a, b) assert_true((a) == (b))

struct CMUnitTest {
  const char *name;
  void (*function)(void **state);
};

#define cmocka_unit_test(function) \
  { #function, function }
#define cmocka_run_group_tests(tests, setup, teardown) run_each(tests, sizeof(tests) / sizeof *(tests))

// Returns the number of failures.
static inline int run_each(const struct CMUnitTest *tests, size_t count) {
  int failures = 0;
  for (const struct CMUnitTest *test = tests; test < tests + count; test++) {
    fflush(stdout);
    pid_t pid = fork();
    if (pid == 0) {
      test->function(NULL);
      exit(EXIT_SUCCESS);
    }
    int how = -1;
    if (pid > 0) waitpid(pid, &how, 0);
    printf("%-7s%s\n", how == 0 ? "ok" : "FAILED", test->name);
    failures += how != 0;
  }
  return failures;
}
