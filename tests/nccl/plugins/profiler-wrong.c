// A profiler that is wrong on purpose, which the tests in NCCL must not pass. It is Tutti's, but takes every protocol
// for LL, as the names of NCCL's kernels suggest.
#include <dlfcn.h>

#include "tutti/profiler_abi.h"

static const tuttiProfilerV4 *right;
tuttiProfilerV4 ncclProfiler_v4;

static int start(void *context, void **handle, tuttiProfilerEvent *event) {
  if (event->typeV4 == tuttiProfileColl) event->coll.proto = "LL";
  return right->startEvent(context, handle, event);
}

__attribute__((constructor)) static void load(void) {
  right = dlsym(dlopen("libnccl-profiler-tutti.so", RTLD_NOW), "ncclProfiler_v4");
  ncclProfiler_v4 = *right;
  ncclProfiler_v4.startEvent = start;
}
