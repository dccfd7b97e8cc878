// This module suggests --fake-gpus after a job has failed, if the job needs the CUDA runtime and the machine has no
// driver.
#pragma once
#include <stdbool.h>

// `has_loaded_runtime` is what the job's processes have reported. One that lacks the runtime's library, or has it
// linked in, reports nothing, so the programs that `command` names are searched too.
void cuda_hint(char *const *command, bool has_loaded_runtime);
