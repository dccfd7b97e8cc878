// The choice between writing through the cache and past it, on made-up times.
#include "link/pace.h"
#include "support/testing.h"

// Returns how many of a period's frames went past the cache. Every third is interrupted.
static int run_period(struct pace *pace, int64_t through_ns, int64_t past_ns) {
  int bypassed = 0;
  for (int frame = 0; frame < PACE_PERIOD; frame++) {
    bool bypasses = pace_bypasses_cache(pace);
    int64_t ns = (bypasses ? past_ns : through_ns) + (frame % 3 == 0 ? 100000 : 0);
    pace_note(pace, pace_is_timing(pace) ? ns : 0, PACE_LEAST_BYTES);
    bypassed += bypasses;
  }
  return bypassed;
}

TEST(it_follows_the_faster_way_within_a_period) {
  struct pace pace = {0};
  assert_int_equal(run_period(&pace, 1700, 2700), PACE_TRIALS);
  assert_int_equal(run_period(&pace, 6900, 2700), PACE_PERIOD - PACE_TRIALS);
  assert_int_equal(run_period(&pace, 6900, 2700), PACE_PERIOD - PACE_TRIALS);
  assert_int_equal(run_period(&pace, 1700, 2700), PACE_TRIALS);
}

TEST(a_close_call_goes_to_the_cache) { assert_int_equal(run_period(&(struct pace){0}, 2900, 2700), PACE_TRIALS); }

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(it_follows_the_faster_way_within_a_period),
                                     cmocka_unit_test(a_close_call_goes_to_the_cache)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
