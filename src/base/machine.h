// Facts about the machine that this thread runs on.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { CPU_MASK_WORDS = 16 };

// The processors that a thread may use.
struct cpu_allowance {
  uint64_t mask[CPU_MASK_WORDS];
  uint32_t quota;  // whole processors allowed by the control group; 0 for no limit
  uint32_t reserved;
};

void machine_cpu_allowance(struct cpu_allowance *out);

// Makes `total` cover `one` as well. Start from a zeroed total.
void cpu_allowance_merge(struct cpu_allowance *total, const struct cpu_allowance *one);
int cpu_allowance_count(const struct cpu_allowance *allowance);

// The lowest processor of the last-level cache, and of the NUMA node, that has all the allowed ones; -1 if none has.
// `cpus_folder` is sysfs's, which tests make up.
#define SYSFS_CPUS "/sys/devices/system/cpu"
int machine_cache_of(const char *cpus_folder, const struct cpu_allowance *allowance);
int machine_numa_node_of(const char *cpus_folder, const struct cpu_allowance *allowance);

size_t machine_last_level_cache_bytes(void);

// Equal for processes under one running kernel.
uint64_t machine_identity(void);

// Equal for processes that can reach each other's abstract sockets and belong to one user.
uint64_t machine_locality(void);
