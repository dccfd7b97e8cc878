// Device code, which cannot run here. Programs register their kernels as they load, and a launch ends the process with
// the kernel's name. An error would not do: few programs check a launch, and they would pass without computing
// anything.
#include <pthread.h>
#include <stdlib.h>

#include "fake_gpus/runtime/runtime.h"

// The code that nvcc generates calls these by NVIDIA's names.
// NOLINTBEGIN(bugprone-reserved-identifier)

struct kernel {
  const void *function;  // the host's stub, by which launches name it
  const char *name;      // mangled; in the module's memory
  struct kernel *next;
};

// One compiled file.
struct module {
  struct kernel *kernels;
  const char *managed_variable;  // the name of one, or NULL
  struct module *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct module *modules;

EXPORT struct module *__cudaRegisterFatBinary(void) {
  struct module *module = calloc(1, sizeof *module);
  if (module == NULL) return NULL;
  pthread_mutex_lock(&mutex);
  module->next = modules;
  modules = module;
  pthread_mutex_unlock(&mutex);
  return module;
}

EXPORT void __cudaUnregisterFatBinary(struct module *module) {
  if (module == NULL) return;
  pthread_mutex_lock(&mutex);
  struct module **at = &modules;
  while (*at != module) at = &(*at)->next;
  *at = module->next;
  pthread_mutex_unlock(&mutex);
  for (struct kernel *kernel; (kernel = module->kernels) != NULL; free(kernel)) module->kernels = kernel->next;
  free(module);
}

EXPORT void __cudaRegisterFunction(struct module *module, const void *function, const char *name) {
  struct kernel *kernel = module != NULL ? malloc(sizeof *kernel) : NULL;
  if (kernel == NULL) return;
  pthread_mutex_lock(&mutex);
  *kernel = (struct kernel){function, name, module->kernels};
  module->kernels = kernel;
  pthread_mutex_unlock(&mutex);
}

EXPORT void __cudaRegisterManagedVar(struct module *module, void **host_pointer, const char *name) {
  (void)host_pointer;
  if (module != NULL) module->managed_variable = name;
}

// Other variables are reached only through functions that are not supported.
EXPORT void __cudaRegisterVar(void) {}
EXPORT void __cudaRegisterHostVar(void) {}
EXPORT void __cudaRegisterUnifiedTable(void) {}
EXPORT void __cudaRegisterFatBinaryEnd(void) {}

// Called at the first use of a __managed__ variable, whose initial value is in the device code.
EXPORT char __cudaInitModule(const struct module *module) {
  const char *name = module != NULL ? module->managed_variable : NULL;
  simulated_log("cannot load the __managed__ variable %s: fake GPUs run no device code", name != NULL ? name : "");
  simulated_exit();
}

static const char *find_name(const void *function) {
  const char *name = NULL;
  pthread_mutex_lock(&mutex);
  for (const struct module *module = modules; module != NULL; module = module->next) {
    for (const struct kernel *kernel = module->kernels; kernel != NULL; kernel = kernel->next) {
      if (kernel->function == function) name = kernel->name;
    }
  }
  pthread_mutex_unlock(&mutex);
  return name;
}

static _Noreturn void refuse_launch(const void *function) {
  const char *name = find_name(function), *readable = NULL;
  char *(*demangle)(const char *name, char *buffer, size_t *bytes, int *status);
  const char *missing = NULL;
  cuda_bind_symbol(dlopen("libstdc++.so.6", RTLD_LAZY), "__cxa_demangle", (void *)&demangle, &missing);
  if (name != NULL && strncmp(name, "_Z", 2) == 0 && demangle != NULL) readable = demangle(name, NULL, NULL, NULL);
  simulated_log("cannot launch the kernel %.1500s: fake GPUs run no kernels, and skipping it would give wrong results",
                readable != NULL ? readable
                : name != NULL   ? name
                                 : "(which has no name)");
  simulated_exit();
}

// The configuration between <<< and >>> is never needed.
EXPORT unsigned __cudaPushCallConfiguration(void) { return CUDA_SUCCESS; }
EXPORT unsigned __cudaPopCallConfiguration(void) { return CUDA_SUCCESS; }

// A kernel's handle is its stub.
RUNTIME_API(cudaGetKernel, GIVE(kernel, function), const void **kernel, const void *function)
EXPORT unsigned __cudaGetKernel(const void **kernel, const void *function) { return GIVE(kernel, function); }

#define LAUNCH(name, ...)                                        \
  EXPORT unsigned name(__VA_ARGS__) { refuse_launch(function); } \
  EXPORT unsigned name##_ptsz(__VA_ARGS__) { refuse_launch(function); }
LAUNCH(__cudaLaunchKernel, const void *function)
LAUNCH(cudaLaunchKernel, const void *function)
LAUNCH(cudaLaunchCooperativeKernel, const void *function)
LAUNCH(cudaLaunchKernelExC, __attribute__((unused)) const void *configuration, const void *function)

// Each element of the list starts with its function.
EXPORT unsigned cudaLaunchCooperativeKernelMultiDevice(const void *const *launches) { refuse_launch(*launches); }

// NOLINTEND(bugprone-reserved-identifier)
