// This module finds the first rule that matches a call, without a scan and without allocating. The index owns a copy of
// what it needs from the rules.
// Threads: once built, an index is only read.
#pragma once
#include <stdint.h>

#include "plugins/readers/rule_file.h"
#include "plugins/rules/size_index.h"
#include "tutti/plugin.h"

// Rules of one collective and one numPipeOps. Their bounds cut the sizes into spans, and each span lists the rules that
// cover it in the file's order, less those that an earlier one always beats.
struct rule_set {
  struct size_index spans;
  struct candidate *candidates;  // owned; `stride` for each span, whose list ends at the place LIST_END
  size_t stride;
};

struct rule_index {
  struct {
    struct size_index pipe_ops;  // with 0 for any
    struct rule_set *sets;       // owned; one for each of those
  } collectives[TUTTI_COLLECTIVES];
  size_t rules;  // that apply to the communicator
};

enum { NO_RULE = -1 };

// Leaves out rules for other rank and node counts. False if memory runs out; destroy the index either way.
bool rule_index_create(const struct rules *rules, size_t ranks, size_t nodes, struct rule_index *out);
void rule_index_destroy(struct rule_index *index);

// Applies the first rule that matches and whose choice can run. Returns its place among the rules, or NO_RULE.
int rule_index_apply(const struct rule_index *index, tuttiTunerCall *call);
