// A test that skips for the reason in its argument, for unit/test_skips.py.
#include "support/testing.h"

static const char *reason;

TEST(skips) { skip_because(reason); }

int main(int argc, char **argv) {
  reason = argv[argc - 1];
  const struct CMUnitTest tests[] = {cmocka_unit_test(skips)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
