#include "plugins/rules/ladder.h"

#include <stdlib.h>

enum { GRADES_PER_RUNG = 4 };

static int by_size(const void *a, const void *b) {
  size_t x = *(const size_t *)a, y = *(const size_t *)b;
  return (x > y) - (x < y);
}

// The finest scale that the table has room for. It starts at the first rung whose grade is not that of 0.
static size_t choose_scale(struct ladder *ladder) {
  size_t lowest = 0;
  while (lowest + 1 < ladder->count && ladder_grade(ladder->rungs[lowest], 0) == 0) lowest++;
  for (;; ladder->shift++) {
    ladder->first_grade = ladder_grade(ladder->rungs[lowest], ladder->shift);
    ladder->last_grade = ladder_grade(ladder->rungs[ladder->count - 1], ladder->shift);
    size_t grades = (size_t)(ladder->last_grade - ladder->first_grade) + 1;
    if (grades <= GRADES_PER_RUNG * ladder->count) return grades;
  }
}

bool ladder_create(size_t *values, size_t count, struct ladder *out) {
  *out = (struct ladder){values, .count = 1, .window = 1};
  qsort(values, count, sizeof *values, by_size);
  for (size_t i = 1; i < count; i++) {
    if (values[i] != values[out->count - 1]) values[out->count++] = values[i];
  }
  size_t grades = choose_scale(out);
  if ((out->hints = calloc(grades, sizeof *out->hints)) == NULL) return false;
  // A value's rung has the value's grade, or is the last before those that do.
  for (size_t i = 0, last = 0; i < grades; i++) {
    out->hints[i] = (uint32_t)last;
    while (last + 1 < out->count && ladder_grade(values[last + 1], out->shift) <= out->first_grade + (int64_t)i) last++;
    if (last - out->hints[i] + 1 > out->window) out->window = last - out->hints[i] + 1;
  }
  for (size_t i = 0; i < grades; i++) {
    if (out->hints[i] > out->count - out->window) out->hints[i] = (uint32_t)(out->count - out->window);
  }
  return true;
}

void ladder_destroy(struct ladder *ladder) {
  free(ladder->rungs);
  free(ladder->hints);
}
