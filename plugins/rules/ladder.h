// Finds a value's place among sorted rungs. A table on a logarithmic scale narrows the search to a few of them.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct ladder {
  size_t *rungs;  // owned; rising, from 0
  size_t count;
  uint32_t *hints;  // owned; for each grade, the first of `window` rungs that hold the answer
  size_t window;
  int64_t first_grade, last_grade;
  int shift;
};

// Takes over `values`, which are in any order, may repeat, and include 0. False if memory runs out; destroy the ladder
// either way.
bool ladder_create(size_t *values, size_t count, struct ladder *out);
void ladder_destroy(struct ladder *ladder);

// The leading bits of a double rise with its logarithm.
static inline int64_t ladder_grade(size_t value, int shift) {
  double real = (double)(int64_t)(value >> 1);
  int64_t bits;
  memcpy(&bits, &real, sizeof bits);
  return bits >> shift;
}

// The last rung that is not above `value`. Values come in any order, so no branch here depends on them.
static inline size_t ladder_find(const struct ladder *ladder, size_t value) {
  if (ladder->count == 1) return 0;
  int64_t grade = ladder_grade(value, ladder->shift);
  grade = grade < ladder->first_grade ? ladder->first_grade : grade;
  grade = grade > ladder->last_grade ? ladder->last_grade : grade;
  size_t first = ladder->hints[grade - ladder->first_grade], left = ladder->window;
  for (; left > 8; left -= left / 2) first += left / 2 & -(size_t)(ladder->rungs[first + left / 2] <= value);
  // Unlike the steps of a bisection, these loads need not wait for each other.
  size_t place = first;
  for (size_t i = 1; i < left; i++) place += ladder->rungs[first + i] <= value;
  return place;
}
