// Turns a bootstrap that has joined its control network into a working communicator.
#pragma once
#include "comm/comm.h"

// What a rank reads from its own settings.
struct own_settings {
  struct tuning_config tuning_config;
  bool may_share_memory;
  int staging_mib;
};

// Also fills in the communicator's kernels and time limits.
MUST_USE enum status setup_read_settings(struct comm *comm, struct own_settings *out);

// Collective and blocking.
MUST_USE enum status setup_finish(struct comm *comm, const struct own_settings *own, int least_oversubscription);
