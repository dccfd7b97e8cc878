// The scalar kernels agree with an independent account of the types, and the vector kernels with the scalar ones.
#include <stdlib.h>

#include "cli/bench/elements.h"
#include "reduce/reduction.h"
#include "support/testing.h"

enum { COUNT = 1 << 16, SLACK = 64 };
static _Alignas(64) char a[8 * COUNT + SLACK], b[sizeof a], got[sizeof a], wanted[sizeof a];

static const struct kernels *best;

// Every pair of 8-bit values, every 16-bit value against a random one, and for wider types random and special values.
static void fill(enum datatype type, uint64_t seed) {
  static const double special[] = {
      0, -0.0, 1, -1, 0x1p-149, 0x1p-1074, 0x1p127, 0x1p1023, __builtin_inf(), -__builtin_inf(), __builtin_nan("")};
  ncclDataType_t public = (ncclDataType_t)type;
  for (size_t i = 0; i < COUNT; i++) {
    uint64_t values[2] = {next_random(&seed), next_random(&seed)};
    if (element_bytes(public) <= 2) values[0] = i;
    if (element_bytes(public) == 1) values[1] = i >> 8;
    if (element_bytes(public) > 1 && i % 3 == 0)
      values[1] = values[0] ^ (values[1] & values[1] >> 9 & 0x80ff8000007f80ff);  // close
    for (int side = element_bytes(public) == 2; element_bytes(public) > 1 && datatype_is_float(type) && side < 2;
         side++) {
      if (random_below(&seed, 8) == 0)
        values[side] = element_encode(public, special[random_below(&seed, sizeof special / sizeof *special)]);
    }
    element_store(public, a, i, values[0]);
    element_store(public, b, i, values[1]);
  }
}

TEST(scalar_kernels_follow_the_definitions) {
  for (enum datatype type = 0; type < DATATYPES; type++) {
    ncclDataType_t public = (ncclDataType_t)type;
    fill(type, type);
    for (int op = 0; op < COMBINERS; op++) {
      scalar_kernels.types[type].combine[op](got, a, b, COUNT * element_bytes(public));
      for (size_t i = 0; i < COUNT; i++) {
        uint64_t x = element_load(public, a, i), y = element_load(public, b, i);
        if (element_load(public, got, i) == element_combine(public, (ncclRedOp_t)op, x, y)) continue;
        fail_msg("%s of %s %#lx and %#lx gave %#lx", redop_names[op], datatype_traits[type].name, x, y,
                 element_load(public, got, i));
      }
    }
    scalar_kernels.types[type].scale(got, a, b + 8 * 301, COUNT * element_bytes(public));
    for (size_t i = 0; i < COUNT; i++) {
      assert_int_equal(element_load(public, got, i), element_combine(public, ncclProd, element_load(public, a, i),
                                                                     element_load(public, b + 8 * 301, 0)));
    }
  }
}

TEST(known_values) {
  static const struct {
    enum datatype type;
    enum redop op;
    uint64_t a, b, result;
  } cases[] = {
      {TYPE_F16, REDOP_SUM, 0x6800, 0x3c00, 0x6800},              // 2048 + 1 ties to even
      {TYPE_F16, REDOP_SUM, 0x7bff, 0x7bff, 0x7c00},              // overflows to infinity
      {TYPE_BF16, REDOP_SUM, 0x4381, 0x3f80, 0x4382},             // 258 + 1 ties to even
      {TYPE_E4M3, REDOP_SUM, 0x7e, 0x7e, 0x7e},                   // 448 + 448 saturates
      {TYPE_E4M3, REDOP_PROD, 0x40, 0x44, 0x4c},                  // 2 * 3
      {TYPE_E5M2, REDOP_PROD, 0xfb, 0x40, 0xfb},                  // -57344 * 2 saturates
      {TYPE_F32, REDOP_MAX, 0xffc00000, 0xbf800000, 0xbf800000},  // a NaN loses
      {TYPE_I8, REDOP_MIN, 0x80, 0x01, 0x80},
      {TYPE_U8, REDOP_MIN, 0x80, 0x01, 0x01},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    ncclDataType_t public = (ncclDataType_t)cases[i].type;
    element_store(public, a, 0, cases[i].a);
    element_store(public, b, 0, cases[i].b);
    scalar_kernels.types[cases[i].type].combine[cases[i].op](got, a, b, element_bytes(public));
    assert_int_equal(element_load(public, got, 0), cases[i].result);
  }
}

static void compare_range(enum datatype type, size_t offset, size_t bytes) {
  const struct type_kernels *scalar = &scalar_kernels.types[type], *vector = &best->types[type];
  for (int op = 0; op <= COMBINERS; op++) {
    memcpy(got, a, offset + bytes + SLACK);
    memcpy(wanted, a, offset + bytes + SLACK);
    if (op < COMBINERS) {
      scalar->combine[op](wanted + offset, a + offset, b, bytes);
      vector->combine[op](got + offset, got + offset, b, bytes);
    } else {
      scalar->scale(wanted + offset, a + offset, b + 8 * (bytes % 1000), bytes);
      vector->scale(got + offset, got + offset, b + 8 * (bytes % 1000), bytes);
    }
    if (memcmp(got, wanted, offset + bytes + SLACK) != 0)
      fail_msg("kernel %d of %s differs on %zu bytes", op, datatype_traits[type].name, bytes);
  }
}

TEST(vector_kernels_match_the_scalar_ones) {
  if (best == &scalar_kernels) skip();
  for (enum datatype type = 0; type < DATATYPES; type++) {
    size_t element = datatype_traits[type].bytes;
    for (uint64_t seed = 0; seed < 3; seed++) {
      fill(type, seed);
      compare_range(type, 0, COUNT * element);
    }
    for (size_t count = 0; count < 300; count++) compare_range(type, count % 7 * element, count * element);
  }
}

TEST(copies_touch_exactly_their_bytes) {
  fill(TYPE_U64, 5);
  for (size_t bytes = 0; bytes < 5000; bytes += 1 + bytes / 50) {
    for (int streams = 0; streams < 2; streams++) {
      size_t offset = bytes % 67;
      memset(got, 0, 6000);
      memset(wanted, 0, 6000);
      memcpy(wanted + offset, a + 3, bytes);
      (streams ? best->copy_streaming : best->copy)(got + offset, a + 3, bytes);
      best->finish_streaming();
      assert_memory_equal(got, wanted, 6000);
    }
  }
}

int main(void) {
  unsetenv("TUTTI_SIMD");
  if (kernels_choose(&best) != STATUS_OK) return 1;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(scalar_kernels_follow_the_definitions), cmocka_unit_test(known_values),
      cmocka_unit_test(vector_kernels_match_the_scalar_ones), cmocka_unit_test(copies_touch_exactly_their_bytes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
