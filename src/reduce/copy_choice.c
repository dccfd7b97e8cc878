// How plain copies deal with lines that another core has read, which are slow to overwrite.
//
// Zen 5's string instruction writes whole lines without first fetching them. For a sender that is as fast as going past
// the cache when the cores share none, and twice as fast when they do. On Zen 3 it can be many times slower than
// vectors. On Zen 4 the reader stores a byte in each line, which takes the line from the sender's cache altogether. On
// Zen 3 that loses to a sender that goes past the cache. No other processor has been measured.
#include <string.h>

#include "base/arithmetic.h"
#include "base/settings.h"
#include "reduce/reduction.h"

#ifdef __x86_64__
#include <cpuid.h>

enum { LEAST_STRING_BYTES = 2048, ZEN_3_AND_4_FAMILY = 0x19 };

static void copy_as_string(void *out, const void *in, size_t bytes) {
  if (bytes < LEAST_STRING_BYTES) {
    memcpy(out, in, bytes);
  } else {
    __asm__ volatile("rep movsb" : "+D"(out), "+S"(in), "+c"(bytes) : : "memory");
  }
}

static const char *fastest_copy(void) {
  unsigned version = 0, unused;
  __get_cpuid(1, &version, &unused, &unused, &unused);
  unsigned family = (version >> 8 & 0xf) + (version >> 20 & 0xff);
  if (!__builtin_cpu_is("amd") || family < ZEN_3_AND_4_FAMILY) return "vector";
  if (family > ZEN_3_AND_4_FAMILY) return "string";
  return __builtin_cpu_supports("avx512f") ? "marking" : "vector";
}
#else
#define copy_as_string copy_plainly
static const char *fastest_copy(void) { return "vector"; }
#endif

static void copy_and_mark(void *out, void *slot, size_t bytes) {
  char *to = out, *from = slot;
  size_t at = 0;
  for (; at + CACHE_LINE_BYTES <= bytes; at += CACHE_LINE_BYTES) {
    memcpy(to + at, from + at, CACHE_LINE_BYTES);
    *(volatile char *)(from + at) = 0;
  }
  if (at < bytes) memcpy(to + at, from + at, bytes - at);
}

enum status kernels_choose_copy(struct kernels *kernels) {
  const char *wanted = setting_text(SETTING_TUTTI_COPY);
  if (wanted == NULL) wanted = fastest_copy();
  if (name_matches(wanted, strlen(wanted), "string")) {
    kernels->copies_as_string = true;
    kernels->copy = copy_as_string;
  } else if (name_matches(wanted, strlen(wanted), "marking")) {
    kernels->copy_and_mark = copy_and_mark;
  } else if (!name_matches(wanted, strlen(wanted), "vector")) {
    return FAIL(STATUS_USAGE, "%s must be string, vector or marking", QUOTE(TUTTI_COPY));
  }
  return STATUS_OK;
}
