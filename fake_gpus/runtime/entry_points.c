// The driver's functions, for programs that find them through the runtime. PyTorch does.
#include "base/arithmetic.h"
#include "fake_gpus/runtime/runtime.h"

enum lookup { FOUND, NOT_FOUND };

#define ENTRY(name, version, ...) {#name, (void (*)(void))name##version},
static const struct {
  const char *name;
  void (*function)(void);
} entries[] = {CUDA_LIBRARY_FUNCTIONS(ENTRY) CUDA_PROGRAM_FUNCTIONS(ENTRY) CUDA_RUNTIME_FUNCTIONS(ENTRY)};

// As in CUDA, a function that the driver lacks is NULL and no error.
static unsigned look_up(const char *name, void (**function)(void), unsigned *outcome) {
  if (name == NULL || function == NULL) return CUDA_ERROR_INVALID_VALUE;
  *function = NULL;
  for (size_t i = 0; i < COUNT_OF(entries); i++) {
    if (strcmp(entries[i].name, name) == 0) *function = entries[i].function;
  }
  if (outcome != NULL) *outcome = *function != NULL ? FOUND : NOT_FOUND;
  return CUDA_SUCCESS;
}

#define UNUSED __attribute__((unused))
#define LOOKUP(api, ...)                                                                                     \
  RUNTIME_API(api, look_up(name, function, outcome), const char *name, void (**function)(void), __VA_ARGS__, \
              unsigned *outcome)
LOOKUP(cudaGetDriverEntryPoint, UNUSED unsigned long long flags)
LOOKUP(cudaGetDriverEntryPoint_ptsz, UNUSED unsigned long long flags)
LOOKUP(cudaGetDriverEntryPointByVersion, UNUSED unsigned version, UNUSED unsigned long long flags)
LOOKUP(cudaGetDriverEntryPointByVersion_ptsz, UNUSED unsigned version, UNUSED unsigned long long flags)
