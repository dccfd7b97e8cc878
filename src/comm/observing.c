#include "comm/observing.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/settings.h"
#include "bootstrap/hosts.h"
#include "engine/observer.h"
#include "plugin/library.h"

static void warn_of_trace(const char *message) { NOTICE("%s", message); }

// Processes under one kernel share the monotonic clock, unless a time namespace shifts it.
static uint64_t clock_identity(void) {
  struct stat namespace = {0};
  stat("/proc/self/ns/time", &namespace);
  return hash_mix(machine_identity(), namespace.st_ino);
}

static void start_profiler(struct comm *comm, const char *comm_name) {
  const char *name = setting_text(SETTING_NCCL_PROFILER_PLUGIN);
  if (name != NULL && strcasecmp(name, "none") == 0) return;
  void *library;
  struct profiler *profiler = &comm->observer->profiler;
  enum status status = plugin_open("profiler", name, &library);
  if (status == STATUS_ARGUMENT && name == NULL) return;
  if (status == STATUS_OK) {
    plugin_log_aloud(true);
    status = profiler_start(
        library, &(struct profiler_comm){comm->id, comm_name, comm->hosts->nodes, comm->ranks, comm->rank}, profiler);
    plugin_log_aloud(false);
  }
  if (status == STATUS_OK) {
    INFO(LOG_INIT, "PROFILER/Plugin: Loaded %s (v%d)", profiler->name, profiler->version);
  } else {
    NOTICE("the job runs without the profiler plugin %.160s: %s", name != NULL ? name : "libnccl-profiler.so",
           status_message());
  }
}

enum status observing_start(struct comm *comm) {
  if ((comm->observer = calloc(1, sizeof *comm->observer)) == NULL) return FAIL_NO_MEMORY("a communicator");
  const char *name = comm->config.name[0] != '\0' ? comm->config.name : NULL;
  const char *folder = setting_text(SETTING_TUTTI_TRACE);
  if (folder != NULL) {
    comm->observer->trace =
        trace_open(&(struct trace_owner){folder, comm->id, name, comm->rank, comm->ranks, comm->hosts->nodes,
                                         .clock = clock_identity(), .warn = warn_of_trace});
  }
  start_profiler(comm, name);
  if (comm->observer->trace == NULL && comm->observer->profiler.version == 0) observing_stop(comm);
  return STATUS_OK;
}

void observing_stop(struct comm *comm) {
  if (comm->observer == NULL) return;
  trace_close(comm->observer->trace);
  profiler_stop(&comm->observer->profiler);
  free(comm->observer);
  comm->observer = NULL;
}
