// The choice between writing through the cache and past it, on made-up times.
#include "support/testing.h"
#include "transport/shm/store_policy.h"

// Returns how many of a period's frames went past the cache. Every third is interrupted.
static int run_period(struct store_policy *policy, int64_t through_ns, int64_t past_ns) {
  int bypassed = 0;
  for (int frame = 0; frame < STORE_POLICY_PERIOD; frame++) {
    bool bypasses = store_policy_bypasses_cache(policy);
    int64_t ns = (bypasses ? past_ns : through_ns) + (frame % 3 == 0 ? 100000 : 0);
    store_policy_note(policy, store_policy_is_timing(policy) ? ns : 0, STORE_POLICY_LEAST_BYTES);
    bypassed += bypasses;
  }
  return bypassed;
}

TEST(it_follows_the_faster_way_within_a_period) {
  struct store_policy policy = {0};
  assert_int_equal(run_period(&policy, 1700, 2700), STORE_POLICY_TRIALS);
  assert_int_equal(run_period(&policy, 6900, 2700), STORE_POLICY_PERIOD - STORE_POLICY_TRIALS);
  assert_int_equal(run_period(&policy, 6900, 2700), STORE_POLICY_PERIOD - STORE_POLICY_TRIALS);
  assert_int_equal(run_period(&policy, 1700, 2700), STORE_POLICY_TRIALS);
}

TEST(a_close_call_goes_to_the_cache) {
  assert_int_equal(run_period(&(struct store_policy){0}, 2900, 2700), STORE_POLICY_TRIALS);
  assert_int_equal(run_period(&(struct store_policy){0}, 4800, 2700), STORE_POLICY_TRIALS);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(it_follows_the_faster_way_within_a_period),
                                     cmocka_unit_test(a_close_call_goes_to_the_cache)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
