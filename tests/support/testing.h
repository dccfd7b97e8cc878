// What every test in C includes: cmocka with the headers that it needs first, assertions on text, and seeded numbers.
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
// clang-format off
#include <cmocka.h>
// clang-format on

#include "support/skips.h"

// Ends the test. It fails unless tests/expected-skips.txt declares the reason. cmocka's skip() would bypass that list.
#define skip_because(reason) (skip_is_expected(reason) ? _skip(__FILE__, __LINE__) : fail())
#undef skip

#define assert_contains(text, part)                                                    \
  do {                                                                                 \
    const char *text_ = (text);                                                        \
    if (strstr(text_, part) == NULL) fail_msg("\"%s\" is not in \"%s\"", part, text_); \
  } while (0)

#define assert_lacks(text, part)                                                   \
  do {                                                                             \
    const char *text_ = (text);                                                    \
    if (strstr(text_, part) != NULL) fail_msg("\"%s\" is in \"%s\"", part, text_); \
  } while (0)

#define TEST(name) static void name(void **state __attribute__((unused)))

// SplitMix64: the same numbers on every machine.
static inline uint64_t next_random(uint64_t *seed) {
  uint64_t x = *seed += UINT64_C(0x9e3779b97f4a7c15);
  x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
  return x ^ x >> 31;
}

static inline int random_below(uint64_t *seed, int limit) { return (int)(next_random(seed) % (uint64_t)limit); }
