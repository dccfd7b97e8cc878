// tutti trace needs little memory, and can do nothing useful without it.
#pragma once
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

static inline void *or_exit(void *allocated) {
  if (allocated != NULL) return allocated;
  complain("out of memory");
  exit(EXIT_FAILURE);
}

static inline void *copy_or_exit(const void *original, size_t bytes) {
  return memcpy(or_exit(malloc(bytes)), original, bytes);
}

// Makes room for one more in an array that has only ever grown this way.
static inline void *grow_or_exit(void *array, size_t count, size_t size) {
  return (count & (count - 1)) == 0 ? or_exit(realloc(array, (count > 0 ? 2 * count : 1) * size)) : array;
}
