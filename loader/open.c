// This file finds a collective library and fills the caller's table with its functions. include/tutti/loader.h has the
// contract.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier): for projects that compile this file themselves
#endif
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "tutti/loader.h"

struct search {
  tuttiLoader_t *loader;
  int min_version;
  tuttiLoaderStatus_t status;
};

static void say(struct search *search, const char *format, ...) {
  char *message = search->status.message;
  size_t used = strlen(message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + used, sizeof search->status.message - used, format, arguments);
  va_end(arguments);
}

#if defined(TUTTI_LOADER_DISABLED) || !defined(__linux__)

tuttiLoaderFunction_t tuttiLoaderFind(const tuttiLoader_t *loader, const char *name) {
  (void)loader;
  (void)name;
  return NULL;
}

static bool find_library(struct search *search, const char *library) {
  (void)library;
#ifdef __linux__
  say(search, "\n  this program was built with TUTTI_LOADER=OFF");
#else
  say(search, "\n  NCCL, RCCL and Tutti exist only for Linux");
#endif
  return false;
}

#else
#include <dlfcn.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// The names without a number come with development packages, and with installations that have only those.
static const char *const system_names[] = {"libnccl.so.2", "libnccl.so",    "librccl.so.1",
                                           "librccl.so",   "libtutti.so.0", "libtutti.so"};

static const struct symbol {
  const char *name;
  size_t offset;
  bool is_required;
} symbols[] = {
#define REQUIRED(result, name, ...) {"nccl" #name, offsetof(tuttiLoader_t, name), true},
#define OPTIONAL(result, name, ...) {"nccl" #name, offsetof(tuttiLoader_t, name), false},
    {"ncclAllToAll", offsetof(tuttiLoader_t, AlltoAll), false},  // RCCL's spelling
    TUTTI_CCL_FUNCTIONS(REQUIRED, OPTIONAL)};

tuttiLoaderFunction_t tuttiLoaderFind(const tuttiLoader_t *loader, const char *name) {
  void *address = loader->handle != NULL ? dlsym(loader->handle, name) : NULL;
  tuttiLoaderFunction_t function;
  memcpy(&function, &address, sizeof function);
  return function;
}

static void say_version(struct search *search, int version) {
  int scale = version < 10000 ? 1000 : 10000;  // releases before 2.9 had one digit for the minor number
  say(search, "%d.%d.%d", version / scale, version % scale / 100, version % 100);
}

static bool has_good_version(struct search *search) {
  tuttiLoader_t *loader = search->loader;
  if (loader->GetVersion == NULL || loader->GetVersion(&loader->version) != tuttiCclSuccess) {
    say(search, loader->GetVersion == NULL ? "it has no ncclGetVersion" : "its ncclGetVersion fails");
    return false;
  }
  bool is_too_new = loader->version >= TUTTI_CCL_VERSION(3, 0, 0);
  if (loader->version >= search->min_version && !is_too_new) return true;
  say(search, "version ");
  say_version(search, loader->version);
  say(search, is_too_new ? " is too new; only version 2 is known" : " is older than ");
  if (!is_too_new) say_version(search, search->min_version);
  return false;
}

// Fills the table, or says why not and gives the handle back.
static bool adopt(struct search *search, void *handle, const char *name) {
  tuttiLoader_t *loader = search->loader;
  *loader = (tuttiLoader_t){.handle = handle};
  bool is_missing[COUNT_OF(symbols)];
  for (size_t i = 0; i < COUNT_OF(symbols); i++) {
    void *address = dlsym(handle, symbols[i].name);
    if (address != NULL) memcpy((char *)loader + symbols[i].offset, &address, sizeof address);
    is_missing[i] = address == NULL && symbols[i].is_required;
  }
  Dl_info file;
  bool has_file = loader->GetVersion != NULL && dladdr(dlsym(handle, "ncclGetVersion"), &file) != 0;
  snprintf(loader->path, sizeof loader->path, "%s", has_file ? file.dli_fname : name);

  say(search, "\n  %s: ", loader->path);
  bool is_current = has_good_version(search), is_whole = true;
  for (size_t i = 0; i < COUNT_OF(symbols) && is_current; i++) {
    if (is_missing[i]) say(search, is_whole ? "it lacks %s" : ", %s", symbols[i].name);
    is_whole &= !is_missing[i];
  }
  if (!is_current || !is_whole) {
    dlclose(handle);
    return false;
  }
  search->status.message[0] = '\0';
  say(search, "using %s, version ", loader->path);
  say_version(search, loader->version);
  return true;
}

static bool has_own_allocator(void) {
  void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  bool differs = libc == NULL || dlsym(libc, "malloc") != dlsym(RTLD_DEFAULT, "malloc");
  if (libc != NULL) dlclose(libc);
  return differs;
}

// NVIDIA's library calls some of its own exports, and would get those of a library that the program links. Deep
// binding prevents that, but would also pair libc's free with a replacement's malloc, and the sanitizers forbid it.
static bool try_file(struct search *search, const char *name) {
  bool has_rival = dlsym(RTLD_DEFAULT, "ncclGetVersion") != NULL, binds_deeply = false;
  void *handle = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
  if (handle != NULL) return adopt(search, handle, name);
  int flags = RTLD_NOW | RTLD_LOCAL;
#ifdef RTLD_DEEPBIND
  binds_deeply = has_rival && !has_own_allocator();
  if (binds_deeply) flags |= RTLD_DEEPBIND;
#endif
  handle = dlopen(name, flags);
  if (handle == NULL) {
    const char *error = dlerror();
    bool names_file = strncmp(error, name, strlen(name)) == 0 && error[strlen(name)] == ':';
    say(search, "\n  %s%s%s", names_file ? "" : name, names_file ? "" : ": ", error);
    return false;
  }
  if (!adopt(search, handle, name)) return false;
  if (has_rival && !binds_deeply) say(search, "; its calls to itself may reach the library that the program links");
  return true;
}

// The object that gives the program's own code its ncclGetVersion, which may be the program, or NULL.
static void *open_linked_library(void) {
  Dl_info file;
  void *address = dlsym(RTLD_DEFAULT, "ncclGetVersion");
  if (address == NULL || dladdr(address, &file) == 0) return NULL;
  void *handle = dlopen(file.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  return handle != NULL ? handle : dlopen(NULL, RTLD_NOW);
}

static bool find_library(struct search *search, const char *library) {
  if (library != NULL && library[0] != '\0') return try_file(search, library);

  void *linked = open_linked_library();
  if (linked != NULL && adopt(search, linked, "the program")) return true;
  bool has_one = linked != NULL;
  // One that was opened privately, as Python does, shows only by its name.
  void *previous = NULL;
  for (size_t i = 0; i < COUNT_OF(system_names); i++) {
    void *handle = dlopen(system_names[i], RTLD_NOW | RTLD_NOLOAD);
    if (handle == NULL) continue;
    has_one = true;
    if (handle == linked || handle == previous) {
      dlclose(handle);
    } else if (adopt(search, previous = handle, system_names[i])) {
      return true;
    }
  }
  if (has_one) {
    say(search, "\n  no other was tried, because the process has already loaded that; name one to load it as well");
    return false;
  }
  say(search, "\n  the process has loaded none");
  for (size_t i = 0; i < COUNT_OF(system_names); i++) {
    if (try_file(search, system_names[i])) return true;
  }
  return false;
}
#endif

tuttiLoaderCode_t tuttiLoaderOpen(tuttiLoader_t *loader, const char *library, int minVersion,
                                  tuttiLoaderStatus_t *status) {
  struct search search = {loader,
                          minVersion > TUTTI_CCL_OLDEST_VERSION ? minVersion : TUTTI_CCL_OLDEST_VERSION,
                          {tuttiLoaderOk, "collectives are not available:"}};
  if (!find_library(&search, library)) {
    *loader = (tuttiLoader_t){0};
    search.status.code = tuttiLoaderNotAvailable;
  }
  if (status != NULL) *status = search.status;
  return search.status.code;
}
