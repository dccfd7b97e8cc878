// The order in which kernels visit memory. They advance through two halves together, so that the processor prefetches
// both and has more lines on their way from another core. Between distant cores of Zen 3 that saves a sixth.
#pragma once
#include "base/arithmetic.h"
#include "reduce/vector_types.h"

LANEWISE size_t whole_vectors(size_t bytes) { return bytes - bytes % VECTOR_BYTES; }

// Whole lines, or 0 where the prefetcher has no room to get going. Halves that lie about a multiple of a page apart
// would compete for the same sets of the cache.
LANEWISE size_t interleaved_half(size_t bytes) {
  const size_t page = 4096, near = 4 * (size_t)CACHE_LINE_BYTES;
  if (bytes < 2 * page) return 0;
  size_t half = bytes / 2 - bytes / 2 % CACHE_LINE_BYTES;
  return (half + near) % page < 2 * near ? half - 2 * near - CACHE_LINE_BYTES : half;
}

// Runs the statement once for each offset `at` of a vector below `whole`.
#define FOR_EACH_VECTOR(at, whole, ...)                                                                    \
  {                                                                                                        \
    size_t end_ = (whole), half_ = interleaved_half(end_);                                                 \
    for (size_t line_ = 0; line_ < half_; line_ += CACHE_LINE_BYTES) {                                     \
      _Pragma("GCC unroll 8") for (size_t i_ = 0; i_ < 2 * (size_t)CACHE_LINE_BYTES; i_ += VECTOR_BYTES) { \
        size_t at = line_ + i_ / CACHE_LINE_BYTES * half_ + i_ % CACHE_LINE_BYTES;                         \
        __VA_ARGS__;                                                                                       \
      }                                                                                                    \
    }                                                                                                      \
    _Pragma("GCC unroll 2") for (size_t at = 2 * half_; at < end_; at += VECTOR_BYTES) __VA_ARGS__;        \
  }
