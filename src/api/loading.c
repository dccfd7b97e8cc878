// What the library does as it is loaded and unloaded.
#include <stdlib.h>

#include "bootstrap/broker.h"
#include "cuda/driver.h"

// So that `tutti run` can suggest fake GPUs if the job fails. A program that links the runtime has it at the start, and
// one that opens it, as Python does, has it at the end.
__attribute__((constructor, destructor)) static void report_cuda_runtime(void) {
  if (getenv("TUTTI_SECRET") != NULL && cuda_runtime_is_loaded()) broker_note_cuda_runtime();
}
