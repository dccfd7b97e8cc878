// Ends an example at its first failure, with the library's explanation.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <tutti/nccl.h>

static inline void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "%s\n", ncclGetLastError(NULL));
  exit(1);
}
