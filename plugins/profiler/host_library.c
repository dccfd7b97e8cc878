#include "plugins/profiler/host_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

enum {
  HIP_WALL_CLOCK_RATE = 10017,  // hipDeviceAttributeWallClockRate, in kHz
  MI300_TICKS_PER_MS = 100000,
  FIRST_WITH_ALLGATHERV = 22902,
  FIRST_TO_REPORT_WINDOWS = 23100,
};

static bool find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);
  return symbol != NULL;
}

// As NCCL reads it, whose configuration files have been put into the environment by now.
static bool is_turned_off(const char *setting) {
  const char *value = getenv(setting);
  return value != NULL && *value != '\0' && strtoll(value, NULL, 0) == 0;
}

// RCCL reports the GPU's wall clock as it is, where NCCL's counts nanoseconds.
static uint64_t wall_clock_rate(void *rccl) {
  int (*get_device)(int *device), (*get_attribute)(int *value, int attribute, int device);
  int device, rate = 0;
  bool is_known = find(rccl, "hipGetDevice", (void *)&get_device) &&
                  find(rccl, "hipDeviceGetAttribute", (void *)&get_attribute) && get_device(&device) == 0 &&
                  get_attribute(&rate, HIP_WALL_CLOCK_RATE, device) == 0;
  return is_known && rate > 0 ? (uint64_t)rate : MI300_TICKS_PER_MS;
}

static void examine(void *library, const Dl_info *file, int interface, struct host_library *out) {
  int (*get_version)(int *version), version = 0;
  Dl_info tutti;
  out->is_tutti = dladdr(dlsym(library, "tuttiGetVersion"), &tutti) != 0 && tutti.dli_fbase == file->dli_fbase;
  if (out->is_tutti) return;
  bool is_rccl = strstr(basename(file->dli_fname), "rccl") != NULL || dlsym(library, "hipDeviceGetAttribute") != NULL;
  if (find(library, "ncclGetVersion", (void *)&get_version) && get_version(&version) == 0) {
    snprintf(out->name, sizeof out->name, "%s %d.%d.%d", is_rccl ? "RCCL" : "NCCL", version / 10000,
             version / 100 % 100, version % 100);
  }
  out->may_hide_broadcasts =
      (version == 0 || version >= FIRST_WITH_ALLGATHERV) && !is_turned_off("NCCL_ALLGATHERV_ENABLE");
  out->may_hide_windows = !is_rccl && version < FIRST_TO_REPORT_WINDOWS && !is_turned_off("NCCL_WIN_ENABLE");
  // Version 4 has no events for the program's calls, only for launches.
  if (interface == 4 && out->may_hide_windows) out->unseen_gaps |= 1U << GAP_WINDOWS;
  if (!is_rccl) return;
  out->ticks_per_ms = wall_clock_rate(library);
  if (!is_turned_off("RCCL_MSCCL_ENABLE") || !is_turned_off("RCCL_MSCCLPP_ENABLE")) out->unseen_gaps |= 1U << GAP_MSCCL;
}

struct host_library host_library_identify(tuttiProfilerLogger logger, int version) {
  struct host_library found = {.ticks_per_ms = MILLISECOND_NS};
  void *address;
  Dl_info file;
  memcpy((void *)&address, (const void *)&logger, sizeof address);
  if (logger == NULL || dladdr(address, &file) == 0) return found;
  void *library = dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == NULL) library = dlopen(NULL, RTLD_LAZY);  // it is linked into the program
  examine(library, &file, version, &found);
  dlclose(library);
  return found;
}

unsigned host_library_gaps(const struct host_library *library, const char *collective) {
  if (strcmp(collective, "Broadcast") == 0) return library->may_hide_broadcasts ? 1U << GAP_BROADCASTS : 0;
  return library->may_hide_windows ? 1U << GAP_WINDOWS : 0;
}

uint64_t host_library_nanoseconds(const struct host_library *library, uint64_t ticks) {
  uint64_t rate = library->ticks_per_ms;
  return rate == MILLISECOND_NS ? ticks : ticks / rate * MILLISECOND_NS + ticks % rate * MILLISECOND_NS / rate;
}
