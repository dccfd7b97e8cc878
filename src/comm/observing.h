// Starts the trace and the profiler plugin that the settings ask for. A job goes on without either if it fails to
// start. Threads: the one that runs the init job, and at the end the one that closes the handle.
#pragma once
#include "comm/comm.h"

// Leaves `observer` NULL if nobody watches.
MUST_USE enum status observing_start(struct comm *comm);
void observing_stop(struct comm *comm);
