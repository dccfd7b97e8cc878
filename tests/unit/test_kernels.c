// The scalar kernels agree with an independent account of the types, and the vector kernels with the scalar ones.
#include <stdlib.h>

#include "cli/bench/elements.h"
#include "reduce/reduction.h"
#include "support/testing.h"
#include "unit/kernel_comparison.h"

static const struct kernels *tables[MAX_KERNEL_TABLES];
static int table_count;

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
    if (datatype_is_float(type)) continue;
    memcpy(got, a, sizeof a);
    scalar_kernels.divide(type, got, 7, COUNT * element_bytes(public));
    for (size_t i = 0; i < COUNT; i++)
      assert_int_equal(element_load(public, got, i), element_divide(public, element_load(public, a, i), 7));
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

TEST(vector_kernels_match_the_scalar_ones) {
  if (table_count == 1) skip_because("simd: only the scalar kernels run here");
  for (int i = 0; i < table_count - 1; i++) {
    for (enum datatype type = 0; type < DATATYPES; type++) {
      struct comparison comparison = {tables[i], &scalar_kernels, .type = type};
      compare_kernels(&comparison, 3);
      if (!comparison.differs) continue;
      fail_msg("%s kernel %d of %s differs on %zu elements, with operand %d", tables[i]->name, comparison.kernel,
               datatype_traits[type].name, comparison.count, comparison.operand);
    }
    print_message("compared %s\n", tables[i]->name);
  }
}

TEST(the_setting_names_any_available_table) {
  const struct kernels *chosen;
  for (int i = 0; i < table_count; i++) {
    setenv("TUTTI_SIMD", tables[i]->name, 1);
    assert_int_equal(kernels_choose(&chosen), STATUS_OK);
    assert_ptr_equal(chosen, tables[i]);
  }
  unsetenv("TUTTI_SIMD");
  assert_int_equal(kernels_choose(&chosen), STATUS_OK);
  assert_ptr_equal(chosen, tables[0]);
}

TEST(copies_touch_exactly_their_bytes) {
  struct kernels with_string = *tables[0];
  setenv("TUTTI_COPY", "string", 1);
  assert_true(kernels_choose_copy(&with_string) == STATUS_OK && with_string.copies_as_string);
  fill(TYPE_U64, 5);
  for (size_t bytes = 0; bytes < 5000; bytes += 1 + bytes / 50) {
    for (int i = 0; i <= 2 * table_count; i++) {
      const struct kernels *table = i < 2 * table_count ? tables[i / 2] : &with_string;
      size_t offset = bytes % 67;
      memset(got, 0, 6000);
      memset(wanted, 0, 6000);
      memcpy(wanted + offset, a + 3, bytes);
      (i % 2 ? table->copy_nontemporal : table->copy)(got + offset, a + 3, bytes);
      table->fence_nontemporal();
      assert_memory_equal(got, wanted, 6000);
    }
  }
}

// Around the sizes at which the halves of a buffer would lie a page or two apart.
TEST(a_refill_touches_exactly_its_bytes) {
  enum { PART = 20000, OUT = 1, SLOT = PART, KEPT = 2 * PART + 5 };
  fill(TYPE_U64, 6);
  for (size_t bytes = 0; bytes < PART - 100; bytes += 1 + bytes / 50) {
    for (int i = 0; i < 3 * table_count; i++) {
      bool reads = i % 3 != 0, keeps = i % 3 != 1;
      memcpy(got, a, 3 * (size_t)PART);
      memcpy(wanted, a, 3 * (size_t)PART);
      if (reads) memcpy(wanted + OUT, a + SLOT, bytes);
      if (keeps) memcpy(wanted + KEPT, b + 3, bytes);
      memcpy(wanted + SLOT, b + 3, bytes);
      tables[i / 3]->copy_and_refill(reads ? got + OUT : NULL, got + SLOT, b + 3, keeps ? got + KEPT : NULL, bytes);
      assert_memory_equal(got, wanted, 3 * (size_t)PART);
    }
  }
}

int main(void) {
  table_count = kernels_available(tables);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(scalar_kernels_follow_the_definitions), cmocka_unit_test(known_values),
      cmocka_unit_test(vector_kernels_match_the_scalar_ones),  cmocka_unit_test(the_setting_names_any_available_table),
      cmocka_unit_test(copies_touch_exactly_their_bytes),      cmocka_unit_test(a_refill_touches_exactly_its_bytes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
