// Helpers for sorting.
#pragma once

// In a comparison for qsort or tsearch: returns the order of the two values, unless they are equal.
#define ORDER_BY(a, b)                         \
  do {                                         \
    if ((a) != (b)) return (a) < (b) ? -1 : 1; \
  } while (0)

static inline int order_doubles(const void *a, const void *b) {
  ORDER_BY(*(const double *)a, *(const double *)b);
  return 0;
}
