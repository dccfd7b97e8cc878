#include "base/machine.h"

#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/hash.h"

// The rest of the first line that starts with `prefix`; empty if there is none.
static void read_line(const char *path, const char *prefix, char *out, size_t size) {
  out[0] = '\0';
  FILE *file = fopen(path, "re");
  if (file == NULL) return;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, file) != NULL) {
    if (strncmp(line, prefix, strlen(prefix)) != 0) continue;
    const char *rest = line + strlen(prefix);
    snprintf(out, size, "%.*s", (int)strcspn(rest, "\n"), rest);
    break;
  }
  fclose(file);
}

static uint32_t whole_cpus(const char *quota_text, const char *period_text) {
  long quota = strtol(quota_text, NULL, 10), period = strtol(period_text, NULL, 10);
  return quota > 0 && period > 0 ? (uint32_t)divide_up((size_t)quota, (size_t)period) : 0;
}

// The tightest limit on this control group and its ancestors.
static uint32_t read_quota(void) {
  char group[PATH_MAX / 2], path[PATH_MAX], text[64], period[64];
  read_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "", text, sizeof text);
  read_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "", period, sizeof period);
  uint32_t tightest = whole_cpus(text, period);
  read_line("/proc/self/cgroup", "0::", group, sizeof group);
  for (;;) {
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group);
    read_line(path, "", text, sizeof text);
    uint32_t quota = whole_cpus(text, text + strcspn(text, " "));
    if (quota != 0 && (tightest == 0 || quota < tightest)) tightest = quota;
    char *slash = strrchr(group, '/');
    if (slash == NULL) return tightest;
    *slash = '\0';
  }
}

void machine_cpu_allowance(struct cpu_allowance *out) {
  *out = (struct cpu_allowance){.quota = read_quota()};
  _Static_assert(sizeof out->mask == sizeof(cpu_set_t), "the mask is a cpu_set_t");
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) memset(&allowed, 0xff, sizeof allowed);
  memcpy(out->mask, &allowed, sizeof out->mask);
}

void cpu_allowance_merge(struct cpu_allowance *total, const struct cpu_allowance *one) {
  for (int word = 0; word < CPU_MASK_WORDS; word++) total->mask[word] |= one->mask[word];
  if (one->quota > total->quota) total->quota = one->quota;
}

int cpu_allowance_count(const struct cpu_allowance *allowance) {
  int count = 0;
  for (int word = 0; word < CPU_MASK_WORDS; word++) count += __builtin_popcountll(allowance->mask[word]);
  return max_int(1, allowance->quota != 0 ? min_int(count, (int)allowance->quota) : count);
}

static bool allows(const struct cpu_allowance *allowance, long cpu) {
  return allowance->mask[cpu / 64] >> cpu % 64 & 1;
}

// `pattern` matches a file in a processor's folder, which lists processors as in `0-7,64-71`.
static int find_domain(const char *cpus_folder, const char *pattern, const struct cpu_allowance *allowance) {
  enum { CPUS = CPU_MASK_WORDS * 64 };
  int first = 0;
  while (first < CPUS - 1 && !allows(allowance, first)) first++;
  char path[PATH_MAX], list[PATH_MAX];
  snprintf(path, sizeof path, "%s/cpu%d/%s", cpus_folder, first, pattern);
  glob_t found;
  if (glob(path, 0, NULL, &found) != 0) return -1;
  read_line(found.gl_pathv[0], "", list, sizeof list);
  globfree(&found);
  struct cpu_allowance outside = *allowance;
  for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
    long cpu = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : cpu;
    for (; cpu <= last && cpu < CPUS; cpu++) outside.mask[cpu / 64] &= ~(UINT64_C(1) << cpu % 64);
  }
  for (int word = 0; word < CPU_MASK_WORDS; word++) {
    if (outside.mask[word] != 0) return -1;
  }
  return (int)strtol(list, NULL, 10);
}

int machine_cache_of(const char *cpus_folder, const struct cpu_allowance *allowance) {
  return find_domain(cpus_folder, "cache/index3/shared_cpu_list", allowance);
}

int machine_numa_node_of(const char *cpus_folder, const struct cpu_allowance *allowance) {
  return find_domain(cpus_folder, "node[0-9]*/cpulist", allowance);
}

size_t machine_last_level_cache_bytes(void) {
  // sysfs gives the cache that one core can use; sysconf gives the whole socket's on AMD.
  for (int index = 3; index >= 2; index--) {
    char path[64], text[32];
    snprintf(path, sizeof path, SYSFS_CPUS "/cpu0/cache/index%d/size", index);
    read_line(path, "", text, sizeof text);
    size_t kibibytes = strtoul(text, NULL, 10);
    if (kibibytes > 0) return kibibytes << 10;
  }
  return (size_t)32 << 20;
}

uint64_t machine_identity(void) {
  char boot[64];
  read_line("/proc/sys/kernel/random/boot_id", "", boot, sizeof boot);
  if (boot[0] == '\0') gethostname(boot, sizeof boot - 1);
  boot[sizeof boot - 1] = '\0';
  return hash_text(0, boot);
}

uint64_t machine_locality(void) {
  struct stat network = {0};
  stat("/proc/thread-self/ns/net", &network);
  return hash_mix(hash_mix(machine_identity(), geteuid()), network.st_ino);
}
