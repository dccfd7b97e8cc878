// Which table of kernels a communicator uses.
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/settings.h"
#include "reduce/reduction.h"

int kernels_available(const struct kernels *out[MAX_KERNEL_TABLES]) {
  int count = 0;
#ifdef __x86_64__
  unsigned a = 0, b = 0, features = 0, d = 0;
  __get_cpuid(1, &a, &b, &features, &d);
  if (__builtin_cpu_supports("avx2") && (features & bit_F16C)) out[count++] = &avx2_kernels;
#endif
  out[count++] = &scalar_kernels;
  return count;
}

enum status kernels_choose(const struct kernels **out) {
  const char *wanted = setting_text(SETTING_TUTTI_SIMD);
  const struct kernels *tables[MAX_KERNEL_TABLES];
  int count = kernels_available(tables);
  for (int i = 0; i < count; i++) {
    *out = tables[i];
    if (wanted == NULL || name_matches(wanted, strlen(wanted), tables[i]->name)) return STATUS_OK;
  }
  return FAIL(STATUS_USAGE, "%s is not available here; the best is %s, and scalar always works", QUOTE(TUTTI_SIMD),
              tables[0]->name);
}
