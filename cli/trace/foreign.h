// Other tools record less than Tutti's traces do. This module makes up for that where the times allow it, so that the
// ranks' records of one call can be compared.
#pragma once
#include "cli/trace/rank_file.h"

// Gives a communicator to each foreign trace that has none. They share one if they make the same collectives, and each
// at the same time. Returns how many stay alone. The files' offsets must be set.
size_t foreign_assign_comms(struct rank_file *files, size_t count);

// The files are of one communicator. Where their profilers started at different calls, numbers them from the first
// call that all have.
void foreign_align(struct rank_file *files, size_t count);
