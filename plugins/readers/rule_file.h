// This module reads the rule files of NCCL's example tuner and of RCCL. The caller owns the rules. A row is:
//   collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks[,numPipeOps[,regBuff]]
#pragma once
#include "plugins/readers/csv.h"

// TUTTI_ANY in a condition matches everything, and in a choice leaves it to the host.
struct rule {
  int collective;
  size_t min_bytes, max_bytes;  // both inclusive
  int algorithm, protocol, channels;
  int nodes, ranks, pipe_ops, reg_buff;
  int line;
};

struct rules {
  struct rule *items;  // owned
  size_t count, room;
};

// The file that NCCL_TUNER_CONFIG_FILE names, or else nccl_tuner.conf if there is one, as in NCCL's example. Or NULL.
const char *rule_file_path(void);

// Skips bad rows with a warning. False, after a warning and with no rules, if the file cannot be read at all.
bool rule_file_read(const char *path, struct warner warner, struct rules *out);

// False if memory runs out.
bool rules_append(struct rules *rules, const struct rule *rule);
void rules_destroy(struct rules *rules);
