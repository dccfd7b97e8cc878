// Gives a communicator the trace and the profiler plugin that the settings ask for. Neither can fail the communicator.
#pragma once
#include "comm/comm.h"

// Comes before the tuner's init, as in NCCL: a library that is both learns its rank here.
void observing_start(struct comm *comm);

// Accepts a communicator for which nothing was started.
void observing_stop(struct comm *comm);
