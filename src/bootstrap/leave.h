// How a rank leaves its communicator. It says goodbye, and then lingers until the other hosts have acknowledged all
// that it has sent: a socket that is closed sooner loses its data to one stray packet, or with the host's network. A
// peer that has yet to make its call is told to take that data into its own memory, so nobody waits for a peer's
// program. Threads: under the service lock.
#pragma once
#include "bootstrap/bootstrap.h"

// The part before the goodbye, for a network whose frames do not travel on those sockets: peers take the goodbye to
// mean that nothing more will come. It is called like leave_advance, which includes it.
int64_t leave_flush(struct bootstrap *bootstrap, enum absence why);

// Call until it returns 0. Otherwise that is how long to wait, without the lock, before the next call.
int64_t leave_advance(struct bootstrap *bootstrap, enum absence why);
