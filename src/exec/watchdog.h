// Finds out why a call is stuck: a rank that it needs has gone, the ranks disagree without ever seeing each other's
// frames, their sends wait for each other, or somebody is late. The first three are errors; the last is a warning until
// TUTTI_TIMEOUT.
#pragma once
#include "comm/comm.h"

// The engine's on_stall, with the communicator as its context.
stall_fn watchdog_examine;
