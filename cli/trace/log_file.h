// A log of NCCL, RCCL or Tutti, of which the TUNING lines count.
#pragma once
#include "cli/trace/findings.h"
#include "cli/trace/reader.h"

// Fails if nothing in the file comes from such a library.
MUST_USE enum status log_file_read(struct reader *reader, const char *path, struct findings *findings);
