// Compiles only if our declarations agree with the toolkit's. Running it compares the versions in the symbols.
#include <stdio.h>
#include <stdlib.h>

#if __has_include(<cuda.h>)
#include <cuda.h>

#include "fake_gpus/driver/simulated.h"

#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
CUDA_CONSTANTS(SAME_VALUE)
CUDA_RUNTIME_CONSTANTS(SAME_VALUE)

#define SAME_TYPE(name, version, ...) \
  _Static_assert(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)), #name);
CUDA_LIBRARY_FUNCTIONS(SAME_TYPE)
CUDA_PROGRAM_FUNCTIONS(SAME_TYPE)
CUDA_RUNTIME_FUNCTIONS(SAME_TYPE)

static int differs(const char *ours, const char *theirs) {
  if (strcmp(ours, theirs) == 0) return 0;
  printf("cuda.h has %s where we have %s\n", theirs, ours);
  return 1;
}

#define QUOTE(symbol) #symbol
#define SAME_SYMBOL(name, version, ...) faults += differs(#name #version, QUOTE(name));

int main(void) {
  int faults = (uintptr_t)CU_STREAM_LEGACY != 1 || (uintptr_t)CU_STREAM_PER_THREAD != CUDA_DEFAULT_STREAMS - 1;
  CUDA_LIBRARY_FUNCTIONS(SAME_SYMBOL)
  CUDA_PROGRAM_FUNCTIONS(SAME_SYMBOL)
  CUDA_RUNTIME_FUNCTIONS(SAME_SYMBOL)
  printf("%d differences from the cuda.h of version %d\n", faults, CUDA_VERSION);
  return faults == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
#else
#include "support/skips.h"

enum { SKIPPED = 77 };

int main(void) {
  return skip_is_expected("cuda-toolkit: there is no cuda.h; set CUDAToolkit_ROOT") ? SKIPPED : EXIT_FAILURE;
}
#endif
