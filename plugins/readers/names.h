// This module holds the spellings that rule files, results and nccl-tests use for the names in base/types.h, and
// matches them as people write them. Its tables are constant, and are in the order of NCCL's numbers.
#pragma once
#include <stdbool.h>

#include "tutti/plugin.h"

// The collectives that a tuner is asked about come first. The others are only benchmarked.
enum { FILE_COLLECTIVES = TUTTI_COLLECTIVES + 6, FILE_TYPES = 12, FILE_OPS = 6 };

extern const char *const file_collective_names[FILE_COLLECTIVES];
extern const char *const file_algorithm_names[TUTTI_ALGOS];
extern const char *const file_protocol_names[TUTTI_PROTOS];
extern const char *const file_type_names[FILE_TYPES];
extern const char *const file_op_names[FILE_OPS];

// `names` are spellings separated by spaces. Letter case does not count, nor do spaces, underscores and hyphens after
// the text's first character.
bool name_is(const char *text, const char *names);

// Sets *out to the place of `text` among `names`, or else to TUTTI_ANY and returns false.
bool name_find(const char *text, const char *const *names, int count, int *out);

// Returns nccl-tests' name for a type that has another, such as "float" for fp32, and otherwise `text`.
const char *name_of_type(const char *text);
