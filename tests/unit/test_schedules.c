// Every schedule passes the verifier, and the verifier catches each kind of mistake.
#include <stdlib.h>

#include "sched/schedule.h"
#include "sched/verify.h"
#include "support/testing.h"

enum { MOST_RANKS = 260 };
static struct program programs[MOST_RANKS];

static void generate_all(enum schedule schedule, enum collective collective, const struct shape *shape, int root) {
  for (int rank = 0; rank < shape->ranks; rank++) {
    schedule_generate(schedule, &(struct request){collective, *shape, rank, root}, &programs[rank]);
  }
}

static int verify_everything(const struct shape *shape, int root_step) {
  int proofs = 0;
  for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
    for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
      if (!schedule_serves(schedule, collective, shape) || collective_is_p2p(collective)) continue;
      int roots = collective_traits[collective].rooted ? shape->ranks : 1;
      for (int root = roots - 1; root >= 0; root -= root_step, proofs++) {
        generate_all(schedule, collective, shape, root);
        struct schedule_needs found;
        if (verify_programs(collective, shape, root, programs, &found) == STATUS_OK) {
          if (collective_traits[collective].reduces && schedule_reduces_in_rank_order(schedule))
            assert_true(found.reduces_in_rank_order);
          for (int in_place = 0; in_place < 2 && shape->ranks <= ZCOPY_PROOF_RANKS; in_place++) {
            if (schedule_allows_zcopy(schedule, collective, in_place) && !found.zcopy_is_safe[in_place])
              fail_msg("%s %s, %d ranks, in place %d: zero-copy is not safe", schedule_name(schedule),
                       collective_traits[collective].name, shape->ranks, in_place);
          }
          if (schedule == SCHEDULE_RING && collective == COLLECTIVE_ALL_REDUCE)
            assert_false(found.reduces_in_rank_order);
          continue;
        }
        fail_msg("%s %s, %d ranks on %d hosts, root %d: %s", schedule_name(schedule),
                 collective_traits[collective].name, shape->ranks, shape->hosts, root, status_message());
      }
    }
  }
  return proofs;
}

TEST(one_host_up_to_130_ranks) {
  for (int ranks = 1; ranks <= 130; ranks++) {
    assert_true(verify_everything(&(struct shape){ranks, 1, .starts = (int[]){0, ranks}}, ranks <= 17 ? 1 : 37) >= 8);
  }
}

TEST(fingerprints_above_the_exact_limit) {
  assert_true(verify_everything(&(struct shape){MOST_RANKS, 1, .starts = (int[]){0, MOST_RANKS}}, 101) >= 8);
}

TEST(even_and_uneven_hosts) {
  uint64_t seed = 1;
  for (int round = 0; round < 150; round++) {
    int starts[17] = {0}, hosts = 2 + round % 15, most = 1 + random_below(&seed, 8);
    for (int host = 0; host < hosts; host++) {
      starts[host + 1] = starts[host] + (round % 4 == 0 ? most : 1 + random_below(&seed, most));
    }
    assert_true(verify_everything(&(struct shape){starts[hosts], hosts, .starts = starts}, 1 + starts[hosts] / 6) >= 8);
  }
}

TEST(nested_domains) {
  for (int i = 0; i < 3 * 3 * 3 * 4; i++) {
    int cache = 1 + i / 27, node = cache * (1 + i % 3), host = node * (1 + i / 3 % 3), hosts = 1 + i / 9 % 3;
    struct domains domains[108];
    for (int rank = 0; rank < hosts * host; rank++)
      domains[rank] = (struct domains){{rank % host / cache, rank % host / node}};
    // Every fifth shape lacks its last rank, so that its groups are uneven.
    int ranks = hosts * host - (i % 5 == 0 && host > 1), starts[] = {0, host, 2 * host, 3 * host};
    starts[hosts] = ranks;
    assert_true(verify_everything(&(struct shape){ranks, hosts, starts, domains}, 1 + ranks / 2) >= 8);
  }
}

static const struct shape four = {4, 1, .starts = (const int[]){0, 4}};

static void expect_rejection(enum collective collective, const char *cause) {
  assert_int_equal(verify_programs(collective, &four, 0, programs, NULL), STATUS_INTERNAL);
  assert_contains(status_message(), cause);
}

// Mutates rank 1's program, or more.
#define MUTATE(schedule, collective, change, cause)                       \
  do {                                                                    \
    generate_all(SCHEDULE_##schedule, COLLECTIVE_##collective, &four, 0); \
    struct step *steps = programs[1].steps;                               \
    (void)steps;                                                          \
    change;                                                               \
    expect_rejection(COLLECTIVE_##collective, cause);                     \
  } while (0)

static void receive_before_sending(void) {
  for (int rank = 0; rank < four.ranks; rank++) {
    struct step first = programs[rank].steps[0];
    programs[rank].steps[0] = programs[rank].steps[1];
    programs[rank].steps[1] = first;
  }
}

static void send_more_than_a_link_holds(void) {
  for (int rank = 0; rank < four.ranks; rank++) programs[rank].steps[0].rounds = LINK_FRAMES + 1;
}

static void reverse_the_order(struct peers *from) {
  from->first += (from->count - 1) * from->gap;
  from->gap = -from->gap;
}

TEST(verifier_finds_deadlocks) {
  MUTATE(RING, ALL_REDUCE, receive_before_sending(), "deadlock");
  MUTATE(RING, ALL_REDUCE, send_more_than_a_link_holds(), "deadlock");
  MUTATE(ONE_SHOT, BROADCAST, programs[0].steps[0].rounds = 2; programs[0].steps[0].dst = BUFFER_NONE, "never read");
  MUTATE(TREE, ALL_REDUCE, programs[1].stages[1].steps = 0, "never read");
}

TEST(verifier_finds_wrong_sums) {
  MUTATE(RING, ALL_REDUCE, steps[1].src = BUFFER_NONE, "too early");
  MUTATE(RING, ALL_REDUCE, steps[2].finishes = false, "wrong value");
  MUTATE(RING, REDUCE_SCATTER, steps[0].block++, "different blocks");
  MUTATE(RING, ALL_REDUCE, steps[0].block++, "another size");
  MUTATE(RING, ALL_GATHER, steps[1].dst = BUFFER_NONE, "wrong value");
  MUTATE(ONE_SHOT, ALL_REDUCE, reverse_the_order(&steps[1].from), "wrong value");
  MUTATE(DOUBLING, ALL_REDUCE, reverse_the_order(&steps[1].from), "wrong value");
  MUTATE(ONE_SHOT, REDUCE, steps[0].rounds = 2; programs[0].steps[0].from.first = 1; programs[0].steps[0].from.gap = 0;
         programs[0].steps[0].from.count = 2, "twice");
  MUTATE(EXCHANGE, ALL_TO_ALL, steps[0].block_stride = 0, "wrong value");
}

TEST(verifier_finds_misused_memory) {
  MUTATE(DOUBLING, ALL_REDUCE, steps[2].src = BUFFER_INPUT, "in place");
  MUTATE(RING, REDUCE, steps[0].dst = BUFFER_OUTPUT, "outside the caller's buffers");
  MUTATE(RING, BROADCAST, steps[0].dst = BUFFER_SCRATCH, "no scratch");
  MUTATE(HALVING, REDUCE_SCATTER, steps[0].src = BUFFER_SCRATCH, "holds nothing");
  MUTATE(HALVING, ALL_GATHER, steps[2].blocks = 3, "wider");
  MUTATE(TREE, ALL_REDUCE, programs[1].stages[1].after = NO_STAGE, "races");
  MUTATE(RING, ALL_GATHER, programs[1].footprint.widest[MEDIUM_PAIR] = 2, "differently");
}

static struct schedule_needs needs_of(enum schedule schedule, enum collective collective) {
  struct schedule_needs found;
  generate_all(schedule, collective, &four, 0);
  assert_int_equal(verify_programs(collective, &four, 0, programs, &found), STATUS_OK);
  return found;
}

TEST(verifier_finds_blocks_that_are_overwritten_while_a_peer_may_read_them) {
  assert_false(needs_of(SCHEDULE_DOUBLING, COLLECTIVE_ALL_REDUCE).zcopy_is_safe[0]);
  assert_true(needs_of(SCHEDULE_ONE_SHOT, COLLECTIVE_ALL_REDUCE).zcopy_is_safe[0]);
  assert_false(needs_of(SCHEDULE_ONE_SHOT, COLLECTIVE_ALL_REDUCE).zcopy_is_safe[1]);
  assert_false(needs_of(SCHEDULE_EXCHANGE, COLLECTIVE_ALL_TO_ALL).zcopy_is_safe[1]);
}

TEST(hops_are_counted_from_the_programs) {
  for (int ranks = 2; ranks <= 40; ranks++) {
    struct shape shape = {ranks, 1, .starts = (int[]){0, ranks}};
#define HOPS(schedule, collective) \
  (int)schedule_critical_path(SCHEDULE_##schedule, COLLECTIVE_##collective, &shape).local_hops
    assert_int_equal(HOPS(ONE_SHOT, ALL_REDUCE), 1);
    assert_int_equal(HOPS(ONE_SHOT, BROADCAST), 1);
    assert_int_equal(HOPS(TWO_SHOT, ALL_REDUCE), 2);
    assert_int_equal(HOPS(TWO_SHOT, ALL_GATHER), 1);
    assert_int_equal(HOPS(EXCHANGE, ALL_TO_ALL), 1);
    assert_int_equal(HOPS(HALVING, ALL_REDUCE), 2 * ceil_log2(ranks));
    assert_int_equal(HOPS(HALVING, ALL_GATHER), ceil_log2(ranks));
    assert_int_equal(HOPS(DOUBLING, ALL_REDUCE), floor_log2(ranks) + (ranks & (ranks - 1) ? 2 : 0));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(one_host_up_to_130_ranks),
      cmocka_unit_test(fingerprints_above_the_exact_limit),
      cmocka_unit_test(even_and_uneven_hosts),
      cmocka_unit_test(nested_domains),
      cmocka_unit_test(verifier_finds_deadlocks),
      cmocka_unit_test(verifier_finds_wrong_sums),
      cmocka_unit_test(verifier_finds_misused_memory),
      cmocka_unit_test(hops_are_counted_from_the_programs),
      cmocka_unit_test(verifier_finds_blocks_that_are_overwritten_while_a_peer_may_read_them),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
