// These sections show the processor, the limits and the plugins.
#include "base/machine.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/settings.h"
#include "cli/command.h"
#include "cli/doctor/report.h"
#include "cuda/driver.h"
#include "plugin/library.h"
#include "plugin/tuner.h"
#include "reduce/reduction.h"

// The library waits for a program to load the driver, so this does what such a program would.
static void examine_cuda(const struct doctor_report *report) {
  if (dlopen(CUDA_LIBRARY, RTLD_NOW) != NULL) {
    doctor_row(report, "CUDA", "%s", cuda_describe());
  } else {
    doctor_row(report, "CUDA", "host mode, since there is no driver: %s", dlerror());
  }
}

void examine_machine(struct doctor_report *report) {
  doctor_section(report, "Machine");
  const struct kernels *kernels;
  if (doctor_passes(report, kernels_choose(&kernels))) doctor_row(report, "vector instructions", "%s", kernels->name);
  struct cpu_allowance cpus;
  machine_cpu_allowance(&cpus);
  doctor_row(report, "processors", "%d allowed to this process", cpu_allowance_count(&cpus));
  struct rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    doctor_row(report, "descriptors", "%llu, which a root raises to %llu", (unsigned long long)limit.rlim_cur,
               (unsigned long long)limit.rlim_max);
  }
  examine_cuda(report);
  doctor_row(report, "libraries", "%s", library_folder());
}

// Only by name: opening a library would run its code.
static size_t list_plugins_in(const struct doctor_report *report, const char *folder) {
  static const char *const kinds[] = {"tuner", "profiler", "net"};
  size_t count = 0;
  for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/libnccl-%s*.so", folder, kinds[kind]);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) continue;
    for (size_t i = 0; i < found.gl_pathc; i++, count++)
      doctor_row(report, "found", "%s%s", found.gl_pathv[i],
                 kind > 1 ? " (Tutti loads only tuners and profilers)" : "");
    globfree(&found);
  }
  return count;
}

// Tutti's own folder, then those that the loader searches.
static void list_plugins(const struct doctor_report *report) {
  char real[PATH_MAX];
  size_t count = list_plugins_in(report, library_folder());
  void *program = dlopen(NULL, RTLD_NOW);
  Dl_serinfo size;
  Dl_serinfo *search = dlinfo(program, RTLD_DI_SERINFOSIZE, &size) == 0 ? malloc(size.dls_size) : NULL;
  if (search != NULL) *search = size;
  bool has_folders = search != NULL && dlinfo(program, RTLD_DI_SERINFO, search) == 0;
  const Dl_serpath *folders = has_folders ? search->dls_serpath : NULL;
  for (unsigned i = 0; has_folders && i < size.dls_cnt; i++) {
    if (realpath(folders[i].dls_name, real) == NULL) continue;
    bool is_new = strcmp(real, library_folder()) != 0;
    char other[PATH_MAX];
    for (unsigned earlier = 0; earlier < i && is_new; earlier++)
      is_new = realpath(folders[earlier].dls_name, other) == NULL || strcmp(real, other) != 0;
    if (is_new) count += list_plugins_in(report, real);
  }
  free(search);
  if (count == 0) doctor_row(report, "found", "none");
}

bool examine_plugins(struct doctor_report *report) {
  doctor_section(report, "Plugins");
  list_plugins(report);
  const char *name = setting_text(SETTING_NCCL_TUNER_PLUGIN);
  if (name != NULL && strcasecmp(name, "none") == 0) {
    doctor_row(report, "tuner in use", "none, as NCCL_TUNER_PLUGIN asks");
    return false;
  }
  void *library;
  struct tuner tuner;
  Dl_info file;
  enum status status = plugin_open("tuner", name, &library);
  if (name == NULL && status == STATUS_ARGUMENT) {
    doctor_row(report, "tuner in use", "none, so the built-in model chooses; NCCL_TUNER_PLUGIN names one");
  } else if (status == STATUS_OK && tuner_find(library, 1, NEWEST_TUNER, &tuner) == STATUS_OK) {
    doctor_row(report, "tuner in use", "%s (v%d), from %s", tuner.name, tuner.version,
               dladdr(tuner.any, &file) != 0 ? file.dli_fname : "this program");
    return true;
  } else {
    doctor_problem(report, "%s: %s", name != NULL ? QUOTE(NCCL_TUNER_PLUGIN) : "libnccl-tuner.so", status_message());
  }
  return false;
}
