// This module takes the kernels of NCCL from the SQLite export of Nsight Systems.
#pragma once
#include "cli/trace/recording.h"

bool nsight_file_is_likely(const struct reader *reader);

// SQLite cannot read a pipe or a gzipped file, so what the reader shows is then copied to a temporary file.
// STATUS_ARGUMENT means that it is some other database.
MUST_USE enum status nsight_file_read(const char *path, struct reader *reader, struct recording *out);
