// This module reads a log of NCCL, RCCL or Tutti. It adds the calls in its COLL and TUNING lines to the diagnosis, and
// the setup of each process from the other INFO lines.
#pragma once
#include "cli/trace/diagnosis.h"
#include "cli/trace/reader.h"

// Fails if nothing in the file comes from such a library.
MUST_USE enum status log_file_read(struct reader *reader, const char *path, struct diagnosis *diagnosis);

// Comes after the last log, since each rank may have a file of its own.
void log_files_end(struct diagnosis *diagnosis);
