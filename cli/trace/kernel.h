// This module tells what a GPU kernel of NCCL or RCCL ran. Their names mislead: NCCL launches the kernel named RING_LL
// for every protocol and most algorithms, and RCCL has one kernel for everything.
#pragma once
#include <stdbool.h>
#include <stdint.h>

// What can be believed of a launch. Names are interned.
struct kernel {
  const char *collective;  // NULL if the name does not tell
  const char *algorithm;   // the same
  int threads, blocks;     // 0 if not known
  bool may_be_ring;
  bool has_old_name;  // from before NCCL 2.19
};

// False if the kernel is not NCCL's or RCCL's. Sets only what the name tells, and leaves the padding alone.
bool kernel_read_name(const char *name, struct kernel *out);

// For NVIDIA's library alone: the protocol that the size of the blocks shows, or NULL if several have that size.
// `bytes` is 0 if not known.
const char *kernel_protocol(const struct kernel *kernel, uint64_t bytes);

// The usual spelling of the collective that `text` starts with, in any case and with any underscores, or NULL.
const char *collective_spelled(const char *text);
