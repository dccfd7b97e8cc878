// Integer helpers that C lacks.
// Threads: any.
#pragma once
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, field) ((type *)(void *)((char *)(pointer)-offsetof(type, field)))

enum { CACHE_LINE_BYTES = 64 };

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }
static inline size_t divide_up(size_t a, size_t b) { return a / b + (a % b != 0); }

// `unit` is a power of two.
static inline size_t round_up(size_t a, size_t unit) { return (a + unit - 1) & ~(unit - 1); }

// For -n <= a < 2n.
static inline int wrap(int a, int n) { return a < 0 ? a + n : a >= n ? a - n : a; }

// For n >= 1.
static inline int floor_log2(int n) { return 31 - __builtin_clz((unsigned)n); }
static inline int ceil_log2(int n) { return n > 1 ? floor_log2(n - 1) + 1 : 0; }
