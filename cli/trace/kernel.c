#include "cli/trace/kernel.h"

#include <ctype.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/types.h"
#include "cli/names.h"

static bool starts_with_word(const char *text, const char *word) {
  for (; *word != '\0'; word++, text++) {
    text += strspn(text, "_");
    if (tolower((unsigned char)*text) != tolower((unsigned char)*word)) return false;
  }
  return true;
}

const char *collective_spelled(const char *text) {
  const char *best = starts_with_word(text, "SendRecv") ? "SendRecv" : NULL;
  for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
    const char *name = collective_traits[collective].name;
    if (name != NULL && starts_with_word(text, name) && (best == NULL || strlen(name) > strlen(best))) best = name;
  }
  return best != NULL ? text_intern(best) : NULL;
}

// The function's own name, without a return type, a namespace or mangling.
static const char *find_function(const char *name) {
  if (strncmp(name, "_Z", 2) == 0) return name + 2 + strspn(name + 2, "0123456789");
  const char *start = name + strcspn(name, "(<");
  while (start > name && start[-1] != ' ' && start[-1] != ':') start--;
  return start;
}

// The forms are ncclDevKernel_AllReduce_Sum_f32_RING_LL, ncclKernel_AllReduce_RING_LL_Sum_float,
// ncclAllReduceRingLLKernel_sum_f32 and ncclSymkDevKernel_AllReduce_AGxLL_R; and for RCCL, ncclDevKernel_Generic,
// rccl_main_kernel, rcclGenericKernel and mscclKernel_Sum_float_LL.
bool kernel_read_name(const char *name, struct kernel *out) {
  if (strstr(name, "ccl") == NULL) return false;
  name = find_function(name);
  bool is_nccl = strncmp(name, "nccl", 4) == 0;
  if (!is_nccl && strncmp(name, "rccl", 4) != 0 && strncmp(name, "msccl", 5) != 0) return false;
  name = strndupa(name, min_size(strcspn(name, "(<"), 256));
  const char *rest = strstr(name, "Kernel_");
  out->collective = is_nccl ? collective_spelled(name + 4) : NULL;
  if (is_nccl && out->collective == NULL && rest != NULL) out->collective = collective_spelled(rest + 6);
  if (out->collective == NULL || strcmp(out->collective, "SendRecv") == 0) return true;
  out->has_old_name = strstr(name, "DevKernel") == NULL;
  if (strncmp(name, "ncclSym", 7) == 0) {
    out->algorithm = text_intern("SYMMETRIC");
  } else if (strcasestr(name, "ring") != NULL) {
    out->may_be_ring = true;
    // Each algorithm had a kernel of its own then, and the two rooted collectives have no other.
    if (out->has_old_name || strcmp(out->collective, "Broadcast") == 0 || strcmp(out->collective, "Reduce") == 0)
      out->algorithm = text_intern("RING");
  }
  for (int row = 0; row < TABLE_ROWS && !out->may_be_ring && strncmp(name, "ncclSym", 7) != 0; row++) {
    if (strcasestr(name, row_names[row]) != NULL) out->algorithm = text_intern(row_names[row]);
  }
  return true;
}

// NCCL starts a ring from 512 threads for LL and Simple, or 640 for LL128. It halves that for small calls while it is a
// multiple of 128, and adds a warp for Simple. The smallest blocks are then raised to 96 threads, and in later releases
// to 128, where LL and Simple meet; Simple gets that small only below 8 KiB. The other algorithms use 640, except that
// before 2.22 a tree had 512 for LL.
const char *kernel_protocol(const struct kernel *kernel, uint64_t bytes) {
  if (!kernel->may_be_ring) {
    bool is_tree = kernel->algorithm != NULL && strcmp(kernel->algorithm, "TREE") == 0;
    return is_tree && kernel->threads == 512 ? "LL" : NULL;
  }
  bool is_tiny = bytes < 8192;
  switch (kernel->threads) {
    case 544:
    case 288:
    case 160: return "SIMPLE";
    case 320: return "LL128";
    case 512:
    case 256:
    case 64: return "LL";
    case 128: return kernel->has_old_name || !is_tiny ? "LL" : NULL;
    case 96: return !is_tiny ? "LL" : NULL;
    default: return NULL;
  }
}
