// Makes the parts of a communicator whose rank has joined its control network: the ranks find their hosts, connect
// their shared memory, load plugins and agree on how algorithms are chosen. Threads: the one that runs the init job,
// and at the end the one that closes the handle.
#pragma once
#include "comm/comm.h"
#include "reduce/reduction.h"
#include "tune/choice.h"

// What a rank reads from its own settings.
struct own_settings {
  struct tuning_config tuning_config;
  struct kernels kernels;
  int64_t warning_ns, timeout_ns;
  bool may_share_memory;
  int staging_mib, zcopy_kib;
  int64_t cuda_hold_ns;
};

MUST_USE enum status setup_read_settings(const struct comm_config *config, struct own_settings *out);

// Collective and blocking. `parent` may be NULL.
MUST_USE enum status setup_finish(struct comm *comm, const struct own_settings *own, const struct comm *parent);

// Destroys whichever parts setup_finish has made.
void setup_undo(struct comm *comm);
