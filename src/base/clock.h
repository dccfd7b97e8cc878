// Monotonic time.
// Threads: any.
#pragma once
#include <stdint.h>
#include <time.h>

#define MICROSECOND_NS INT64_C(1000)
#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS INT64_C(1000000000)
#define NEVER_NS (INT64_MAX / 4)  // as a time or a duration; small enough to add to

static inline int64_t clock_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static inline double clock_seconds(int64_t ns) { return (double)ns / SECOND_NS; }

static inline struct timespec clock_timespec(int64_t ns) {
  return (struct timespec){.tv_sec = ns / SECOND_NS, .tv_nsec = ns % SECOND_NS};
}

// A signal may cut the sleep short.
static inline void clock_sleep(int64_t ns) {
  struct timespec span = clock_timespec(ns);
  nanosleep(&span, NULL);
}
