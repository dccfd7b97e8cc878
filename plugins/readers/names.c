#include "plugins/readers/names.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/types.h"

enum { LONGEST_NAME = 32 };

_Static_assert((int)FILE_TYPES == DATATYPES && (int)FILE_OPS == REDOPS, "each type and operator has a spelling");

const char *const file_collective_names[] = {"broadcast", "reduce",   "allgather", "reducescatter",
                                             "allreduce", "alltoall", "alltoallv", "gather",
                                             "scatter",   "sendrecv", "hypercube"};
const char *const file_algorithm_names[] = {"tree",      "ring", "collnet_direct", "collnet_chain", "nvls",
                                            "nvls_tree", "pat"};
const char *const file_protocol_names[] = {"ll", "ll128", "simple"};
const char *const file_type_names[] = {"int8", "uint8", "int32",  "uint32",   "int64",  "uint64",
                                       "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2"};
const char *const file_op_names[] = {"sum", "prod", "max", "min", "avg", "mulsum"};

bool name_is(const char *text, const char *names) {
  // The hyphen of -1 or -inf is a sign.
  if (*text == '\0' || *text == ' ' || *text == '_' || *text == '-') return false;
  char letters[LONGEST_NAME];
  size_t count = 0;
  for (; *text != '\0'; text++) {
    if (*text == ' ' || *text == '_' || *text == '-') continue;
    if (count == sizeof letters) return false;
    letters[count++] = *text;
  }
  for (; *names != '\0'; names += strcspn(names, " "), names += *names == ' ') {
    if (name_matches(letters, count, names)) return true;
  }
  return false;
}

bool name_find(const char *text, const char *const *names, int count, int *out) {
  for (*out = 0; *out < count; ++*out) {
    if (name_is(text, names[*out])) return true;
  }
  *out = TUTTI_ANY;
  return false;
}

const char *name_of_type(const char *text) {
  static const char *const others[FILE_TYPES] = {
      [TYPE_F16] = "float16 fp16", [TYPE_F32] = "float32 fp32", [TYPE_F64] = "float64", [TYPE_BF16] = "bf16"};
  for (size_t type = 0; type < COUNT_OF(others); type++) {
    if (others[type] != NULL && name_is(text, others[type])) return file_type_names[type];
  }
  return text;
}
