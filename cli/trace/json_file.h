// This module finds out which tool wrote a JSON file. It reads those of torch.profiler and NCCL Inspector whole, and of
// Tutti's own only the heading.
#pragma once
#include "cli/trace/diagnosis.h"
#include "cli/trace/rank_file.h"

// Whether the reader shows the start of JSON that is no log.
bool json_file_is_likely(const struct reader *reader);

// Takes over the reader, which `file` has. If the file is one of Tutti's, sets *is_tutti and leaves it open after its
// heading; otherwise fills the recording. STATUS_ARGUMENT means that it is neither, and STATUS_IN_PROGRESS that it ends
// before that can be told.
MUST_USE enum status json_file_read(struct rank_file *file, bool *is_tutti, struct recording *recording,
                                    struct warnings *warnings);
