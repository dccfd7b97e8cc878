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
  bool has_avx2 = __builtin_cpu_supports("avx2") && (features & bit_F16C);
  bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq");
  // Processors older than VBMI2 lower their clock for 512-bit vectors, which would slow the program around the call.
  bool prefers_avx512 = has_avx512 && __builtin_cpu_supports("avx512vbmi2");
  if (prefers_avx512) out[count++] = &avx512_kernels;
  if (has_avx2) out[count++] = &avx2_kernels;
  if (has_avx512 && !prefers_avx512) out[count++] = &avx512_kernels;
#else
  out[count++] = &neon_kernels;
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
