// This module reads a log of NCCL, RCCL or Tutti, and adds the calls in its TUNING lines to the findings.
#pragma once
#include "cli/trace/findings.h"
#include "cli/trace/reader.h"

// Fails if nothing in the file comes from such a library.
MUST_USE enum status log_file_read(struct reader *reader, const char *path, struct findings *findings);
