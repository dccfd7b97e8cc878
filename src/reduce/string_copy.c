// Whether plain copies use the processor's string instruction.
//
// Zen 5 writes whole cache lines with it, without first fetching them from the core that has read them. For a sender
// that is as fast as going past the cache when the cores share none, and twice as fast when they do. On Zen 3 it can be
// many times slower than vectors, and no other processor has been measured.
#include <string.h>

#include "base/settings.h"
#include "reduce/reduction.h"

#ifdef __x86_64__
#include <cpuid.h>

enum { LEAST_STRING_BYTES = 2048, ZEN_5_FAMILY = 0x1a };

static void copy_as_string(void *out, const void *in, size_t bytes) {
  if (bytes < LEAST_STRING_BYTES) {
    memcpy(out, in, bytes);
  } else {
    __asm__ volatile("rep movsb" : "+D"(out), "+S"(in), "+c"(bytes) : : "memory");
  }
}

static bool is_string_faster(void) {
  unsigned version = 0, unused;
  __get_cpuid(1, &version, &unused, &unused, &unused);
  return __builtin_cpu_is("amd") && (version >> 8 & 0xf) + (version >> 20 & 0xff) >= ZEN_5_FAMILY;
}
#else
#define copy_as_string copy_plainly
static bool is_string_faster(void) { return false; }
#endif

enum status kernels_choose_copy(struct kernels *kernels) {
  const char *wanted = setting_text(SETTING_TUTTI_COPY);
  kernels->copies_as_string = wanted == NULL ? is_string_faster() : name_matches(wanted, strlen(wanted), "string");
  if (kernels->copies_as_string) kernels->copy = copy_as_string;
  if (wanted == NULL || kernels->copies_as_string || name_matches(wanted, strlen(wanted), "vector")) return STATUS_OK;
  return FAIL(STATUS_USAGE, "%s must be string or vector", QUOTE(TUTTI_COPY));
}
