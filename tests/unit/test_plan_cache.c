// The cache of plans: what one lookup finds, what a new epoch changes, and what eviction must keep.
#include "plan/cache.h"
#include "support/testing.h"

static struct plan_cache cache;

static int create(void **state) {
  (void)state;
  static const int starts[] = {0, 4}, by_host[] = {0, 1, 2, 3};
  cache = (struct plan_cache){0};
  assert_int_equal(plan_cache_create(&cache, 1, &(struct topology){{4, 1, .starts = starts}, .oversubscription = 1},
                                     by_host, SIZE_MAX),
                   STATUS_OK);
  struct tuning_config *config = &cache.chooser.tuning_config;
  *config = (struct tuning_config){.fewest_channels = 1, .most_channels = MAX_CHANNELS};
  assert_int_equal(cell_filter_parse(NULL, FILTER_ALGORITHMS, &config->algorithms), STATUS_OK);
  assert_int_equal(cell_filter_parse(NULL, FILTER_PROTOCOLS, &config->protocols), STATUS_OK);
  return 0;
}

static int destroy(void **state) {
  (void)state;
  plan_cache_destroy(&cache);
  return 0;
}

static struct plan *find(enum collective collective, size_t count, enum datatype type, int root) {
  struct plan_key key = plan_key_of(collective, count, type, root);
  struct cached_plan *found = NULL;
  assert_int_equal(plan_cache_find(&cache, &key, &found), STATUS_OK);
  assert_true(found->plan.collective == collective && found->plan.type == type && found->plan.root == root);
  assert_int_equal(found->plan.bytes, count * datatype_traits[type].bytes);
  return &found->plan;
}

TEST(a_repeated_call_finds_its_plan_and_no_other_call_does) {
  const struct plan *first = find(COLLECTIVE_BROADCAST, 100, TYPE_I32, 0);
  assert_ptr_not_equal(find(COLLECTIVE_BROADCAST, 100, TYPE_I32, 1), first);
  assert_ptr_not_equal(find(COLLECTIVE_BROADCAST, 100, TYPE_F32, 0), first);
  assert_ptr_not_equal(find(COLLECTIVE_REDUCE, 100, TYPE_I32, 0), first);
  assert_ptr_equal(find(COLLECTIVE_BROADCAST, 100, TYPE_I32, 0), first);
  assert_int_equal(cache.count, 4);
}

TEST(a_new_epoch_chooses_anew_with_another_signature) {
  struct plan *old = find(COLLECTIVE_ALL_REDUCE, 2, TYPE_F32, 0);
  plan_pin(old);
  plan_cache_begin_epoch(&cache);
  const struct plan *fresh = find(COLLECTIVE_ALL_REDUCE, 2, TYPE_F32, 0);
  assert_true(fresh != old && fresh->schedule == old->schedule);
  assert_false(signature_equal(fresh->signature, old->signature));
}

TEST(the_cache_stays_small_and_keeps_the_plans_that_are_in_use) {
  struct plan *pinned = find(COLLECTIVE_ALL_GATHER, 7, TYPE_I32, 0);
  plan_pin(pinned);
  for (size_t count = 1; count < 5000; count++) {
    find(COLLECTIVE_ALL_REDUCE, count, TYPE_F32, 0);
    assert_true(cache.count <= 300);
  }
  assert_ptr_equal(find(COLLECTIVE_ALL_GATHER, 7, TYPE_I32, 0), pinned);
  plan_unpin(pinned);
  plan_cache_begin_epoch(&cache);
  assert_int_equal(cache.count, 0);
}

#define CACHE_TEST(name) cmocka_unit_test_setup_teardown(name, create, destroy)

int main(void) {
  const struct CMUnitTest tests[] = {CACHE_TEST(a_repeated_call_finds_its_plan_and_no_other_call_does),
                                     CACHE_TEST(a_new_epoch_chooses_anew_with_another_signature),
                                     CACHE_TEST(the_cache_stays_small_and_keeps_the_plans_that_are_in_use)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
