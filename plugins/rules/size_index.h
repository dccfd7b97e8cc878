// This module finds which of several sorted bounds is the last at or below a value. A table of buckets on a logarithmic
// scale narrows the search to a few bounds. The index owns its arrays.
// Threads: once built, an index is only read.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct size_index {
  size_t *bounds;  // owned; rising, from 0
  size_t count;
  uint32_t *hints;      // owned; for each bucket, the first of the bounds that may be the answer
  size_t search_width;  // how many bounds from a hint on may be the answer
  int64_t first_bucket, last_bucket;
  int shift;
};

// Takes over `values`, which are in any order, may repeat, and include 0. False if memory runs out; destroy the index
// either way.
bool size_index_create(size_t *values, size_t count, struct size_index *out);
void size_index_destroy(struct size_index *index);

// The leading bits of a double rise with its logarithm.
static inline int64_t size_bucket(size_t value, int shift) {
  double real = (double)(int64_t)(value >> 1);
  int64_t bits;
  memcpy(&bits, &real, sizeof bits);
  return bits >> shift;
}

// The last bound that is not above `value`. Values come in any order, so no branch here depends on them.
static inline size_t size_index_find(const struct size_index *index, size_t value) {
  if (index->count == 1) return 0;
  int64_t bucket = size_bucket(value, index->shift);
  bucket = bucket < index->first_bucket ? index->first_bucket : bucket;
  bucket = bucket > index->last_bucket ? index->last_bucket : bucket;
  size_t first = index->hints[bucket - index->first_bucket], left = index->search_width;
  for (; left > 8; left -= left / 2) first += left / 2 & -(size_t)(index->bounds[first + left / 2] <= value);
  // Unlike the steps of a bisection, these loads need not wait for each other.
  size_t place = first;
  for (size_t i = 1; i < left; i++) place += index->bounds[first + i] <= value;
  return place;
}
