// The comparison of the kernels, as the only program on an emulated processor with AVX-512.
#include "unit/kernel_comparison.h"

enum { CONSOLE_PORT = 0xe9, POWER_PORT = 0x8900 };  // Bochs's own

void *memcpy(void *restrict out, const void *restrict in, size_t bytes) {  // NOLINT(readability-inconsistent-*)
  void *to = out;
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(in), "+c"(bytes) : : "memory");
  return out;
}

void *memset(void *out, int value, size_t bytes) {  // NOLINT(readability-inconsistent-*)
  void *to = out;
  __asm__ volatile("rep stosb" : "+D"(to), "+c"(bytes) : "a"(value) : "memory");
  return out;
}

int memcmp(const void *left, const void *right, size_t bytes) {  // NOLINT(readability-inconsistent-*)
  const unsigned char *x = left, *y = right;
  for (size_t i = 0; i < bytes; i++) {
    if (x[i] != y[i]) return x[i] - y[i];
  }
  return 0;
}

static void write_port(uint16_t port, const char *text) {
  for (; *text != '\0'; text++) __asm__ volatile("outb %0, %1" : : "a"(*text), "d"(port));
}

static void say(const char *text) { write_port(CONSOLE_PORT, text); }

// Bochs 2.7 rounds ties away from zero in converting to half precision, at every width. So float16 is compared with the
// AVX2 kernels, which a real processor compares with the scalar ones.
static void compare_avx512(void) {
  int matches = 0;
  for (enum datatype type = 0; type < DATATYPES; type++) {
    struct comparison comparison = {&avx512_kernels, type == TYPE_F16 ? &avx2_kernels : &scalar_kernels, type,
                                    .whole_vectors_only = type == TYPE_F16};
    compare_kernels(&comparison, 1);
    matches += !comparison.differs;
    if (!comparison.differs) continue;
    say(" (differs in ");
    say(datatype_traits[type].name);
    say(")");
  }
  if (matches == DATATYPES) say(" (matches)");
}

void bare_main(void) {
  const struct kernels *tables[MAX_KERNEL_TABLES];
  __builtin_cpu_init();
  int count = kernels_available(tables);
  say("\nresult:");
  for (int i = 0; i < count; i++) {
    say(" ");
    say(tables[i]->name);
    if (tables[i] == &avx512_kernels) compare_avx512();
  }
  say("\n");
  write_port(POWER_PORT, "Shutdown");
}
