// Reads NCCL's configuration structs, of any release.
// Threads: any.
#pragma once
#include "comm/comm.h"
#include "tune/choice.h"

// *out holds the defaults: zeroes, or the parent's. NULL keeps them. Settings win over both.
MUST_USE enum status config_read(const ncclConfig_t *config, struct comm_config *out);

MUST_USE enum status config_read_call(const ncclCollConfig_t *config, enum collective collective,
                                      struct call_config *out);
