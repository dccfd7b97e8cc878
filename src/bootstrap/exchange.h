// Blocking exchanges over the control tree, for setting up. They end at the bootstrap's deadline, or at its first
// error. Threads: the one that runs the init job.
#pragma once
#include "bootstrap/bootstrap.h"

// Every rank gives `bytes`, and gets everyone's in rank order. `all` holds this rank's part already.
MUST_USE enum status exchange_all(struct bootstrap *bootstrap, void *all, size_t bytes);

// Under the service lock. `sender` is a rank or from_root(index).
MUST_USE enum status exchange_receive(struct bootstrap *bootstrap, int sender, void *out, size_t bytes);
