// This module reads the traces of each communicator side by side, holding one call of each rank at a time, and passes
// the calls to the analyses.
#pragma once
#include "cli/trace/inputs.h"

// Completes the diagnosis. Also writes the timeline, unless that is NULL.
void walk_traces(struct trace_inputs *inputs, FILE *timeline, struct diagnosis *diagnosis);
