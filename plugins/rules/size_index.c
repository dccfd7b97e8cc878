#include "plugins/rules/size_index.h"

#include <stdlib.h>

enum { BUCKETS_PER_BOUND = 4 };

static int by_size(const void *a, const void *b) {
  size_t x = *(const size_t *)a, y = *(const size_t *)b;
  return (x > y) - (x < y);
}

// The finest scale that the table has room for. It starts at the first bound whose bucket is not that of 0.
static size_t choose_scale(struct size_index *index) {
  size_t lowest = 0;
  while (lowest + 1 < index->count && size_bucket(index->bounds[lowest], 0) == 0) lowest++;
  for (;; index->shift++) {
    index->first_bucket = size_bucket(index->bounds[lowest], index->shift);
    index->last_bucket = size_bucket(index->bounds[index->count - 1], index->shift);
    size_t buckets = (size_t)(index->last_bucket - index->first_bucket) + 1;
    if (buckets <= BUCKETS_PER_BOUND * index->count) return buckets;
  }
}

bool size_index_create(size_t *values, size_t count, struct size_index *out) {
  *out = (struct size_index){values, .count = 1, .search_width = 1};
  qsort(values, count, sizeof *values, by_size);
  for (size_t i = 1; i < count; i++) {
    if (values[i] != values[out->count - 1]) values[out->count++] = values[i];
  }
  size_t buckets = choose_scale(out);
  if ((out->hints = calloc(buckets, sizeof *out->hints)) == NULL) return false;
  // A value's bound has the value's bucket, or is the last before those that do.
  for (size_t i = 0, last = 0; i < buckets; i++) {
    out->hints[i] = (uint32_t)last;
    while (last + 1 < out->count && size_bucket(values[last + 1], out->shift) <= out->first_bucket + (int64_t)i) last++;
    if (last - out->hints[i] + 1 > out->search_width) out->search_width = last - out->hints[i] + 1;
  }
  for (size_t i = 0; i < buckets; i++) {
    if (out->hints[i] > out->count - out->search_width) out->hints[i] = (uint32_t)(out->count - out->search_width);
  }
  return true;
}

void size_index_destroy(struct size_index *index) {
  free(index->bounds);
  free(index->hints);
}
