#include "base/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/arithmetic.h"
#include "base/conf_file.h"
#include "base/hash.h"
#include "base/interface.h"
#include "base/settings.h"
#include "base/types.h"

// Derived ports lie below Linux's ephemeral range, where no outgoing connection can be holding them.
enum { FIRST_PORT = 20000, PORTS = 9000, TORCHRUN_PORT = 29500 };

// Innermost first: torchrun and mpirun are often started by srun. PMI's variables alone come last, since srun may set
// them too and tells more.
const struct launcher launchers[LAUNCHERS] = {
    {"RANK and WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK", .local_ranks = "LOCAL_WORLD_SIZE"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     .local_ranks = "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", .needs_local_ranks = true},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", .is_slurm = true},
    {"Slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", .is_slurm = true},
    {"PMI", "PMI_RANK", "PMI_SIZE", .local_rank = "PMI_RANK"},
};

static const char *variable(const char *name) {
  const char *text = name != NULL ? getenv(name) : NULL;
  return text != NULL && text[0] != '\0' ? text : NULL;
}

static enum status read_number(const char *name, int least, int most, int *out) {
  long long value;
  if (!parse_integer(variable(name), 10, &value) || value < least || value > most) {
    return FAIL(STATUS_USAGE, "%s is not a whole number from %d to %d", setting_quote(name).text, least, most);
  }
  *out = (int)value;
  return STATUS_OK;
}

// A batch script has Slurm's variables too, but is one process and no job step.
static bool is_batch_script(void) {
  const char *kind = variable("ENVIRONMENT");
  return kind != NULL && strcmp(kind, "BATCH") == 0 && variable("SLURM_STEP_ID") == NULL;
}

static bool has_started_us(const struct launcher *launcher) {
  return variable(launcher->rank) != NULL && variable(launcher->ranks) != NULL &&
         !(launcher->needs_local_ranks && variable(launcher->local_ranks) == NULL) &&
         !(launcher->is_slurm && is_batch_script());
}

static const struct launcher *find_launcher(const struct launcher *first) {
  while (first < launchers + LAUNCHERS && !has_started_us(first)) first++;
  return first < launchers + LAUNCHERS ? first : NULL;
}

bool launch_is_sole_rank(void) {
  const char *ranks = variable("WORLD_SIZE");
  return variable(LAUNCH_SOLE_RANK) != NULL && ranks != NULL && strcmp(ranks, "1") == 0;
}

static const struct launcher *find_innermost(void) {
  const struct launcher *inner = launch_is_sole_rank() ? find_launcher(launchers + 1) : NULL;
  return inner != NULL ? inner : find_launcher(launchers);
}

enum status launch_read(struct launch *out) {
  conf_files_load();
  *out = (struct launch){0};
  const struct launcher *launcher = find_innermost();
  if (launcher != NULL) {
    out->launcher = launcher->name;
    out->is_slurm_step = launcher->is_slurm;
    int local_ranks = 1;
    TRY(read_number(launcher->ranks, 1, MAX_RANKS, &out->ranks));
    TRY(read_number(launcher->rank, 0, out->ranks - 1, &out->rank));
    if (variable(launcher->local_ranks) != NULL) TRY(read_number(launcher->local_ranks, 1, MAX_RANKS, &local_ranks));
    const char *nodes = launcher->is_slurm ? variable("SLURM_STEP_NUM_NODES") : NULL;
    out->is_all_local = local_ranks == out->ranks || (nodes != NULL && strcmp(nodes, "1") == 0);
    return STATUS_OK;
  }
  if (variable("RANK") != NULL) return FAIL(STATUS_USAGE, "RANK is set but WORLD_SIZE is not");
  if (variable("WORLD_SIZE") != NULL) return FAIL(STATUS_USAGE, "WORLD_SIZE is set but RANK is not");
  return STATUS_OK;
}

static uint64_t job_identity(const struct launch *launch) {
  static const char *const names[] = {"SLURM_JOB_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
                                      "TORCHELASTIC_RUN_ID"};
  uint64_t job = 0;
  for (size_t i = 0; i < COUNT_OF(names); i++)
    job = hash_text(job, variable(names[i]) != NULL ? variable(names[i]) : "");
  // Under mpirun, only the ranks on other nodes are in a step.
  if (launch->is_slurm_step && variable("SLURM_STEP_ID") != NULL) job = hash_text(job, variable("SLURM_STEP_ID"));
  // MPICH names no job, but the ranks of a node talk to one proxy.
  long long fd;
  struct ucred proxy;
  if (launch->is_all_local && variable("PMI_FD") != NULL && parse_integer(variable("PMI_FD"), 10, &fd) &&
      getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &proxy, &(socklen_t){sizeof proxy}) == 0) {
    job = hash_mix(job, (uint64_t)proxy.pid);
  }
  return job;
}

// The first of a list such as `gpu[03-07,11]-ib,login2`.
static void first_host(const char *list, char *out, size_t size) {
  size_t used = 0;
  for (; *list != '\0' && *list != ',' && used + 1 < size; list++) {
    if (*list != '[') {
      out[used++] = *list;
      continue;
    }
    for (list++; *list >= '0' && *list <= '9' && used + 1 < size; list++) out[used++] = *list;
    list += strcspn(list, "]");
    if (*list == '\0') break;
  }
  out[used] = '\0';
}

static void set_address(struct rendezvous *out, const char *origin, const char *host, int port) {
  bool needs_brackets = strchr(host, ':') != NULL && host[0] != '[';
  snprintf(out->address, sizeof out->address, needs_brackets ? "[%s]:%d" : "%s:%d", host, port);
  out->origin = origin;
}

enum status launch_rendezvous(const struct launch *launch, struct rendezvous *out) {
  *out = (struct rendezvous){.origin = "NCCL_COMM_ID"};
  if (variable("NCCL_COMM_ID") != NULL) {
    snprintf(out->address, sizeof out->address, "%s", variable("NCCL_COMM_ID"));
    return STATUS_OK;
  }
  if (variable("MASTER_ADDR") != NULL) {
    int taken = TORCHRUN_PORT;
    if (variable("MASTER_PORT") != NULL) TRY(read_number("MASTER_PORT", 1, UINT16_MAX, &taken));
    // Never that port, and not the next one either, which is where people put a second torchrun.
    set_address(out, "MASTER_ADDR", variable("MASTER_ADDR"), FIRST_PORT + taken % PORTS);
    return STATUS_OK;
  }
  out->job = job_identity(launch);
  int port = FIRST_PORT + (int)(out->job % PORTS);
  bool is_step = launch->is_slurm_step && variable("SLURM_STEP_NODELIST") != NULL;
  const char *list = is_step                                  ? "SLURM_STEP_NODELIST"
                     : variable("SLURM_JOB_NODELIST") != NULL ? "SLURM_JOB_NODELIST"
                                                              : "SLURM_NODELIST";
  char host[256];
  if (launch->is_all_local) {
    union address loopback = interface_loopback();
    set_address(out, NULL, address_format(&loopback).text, port);
  } else if (variable(list) != NULL) {
    first_host(variable(list), host, sizeof host);
    set_address(out, list, host, port);
  } else {
    return FAIL(STATUS_USAGE,
                "rank %d of %d (from %s) cannot tell where rank 0 is; set NCCL_COMM_ID=host:port, or MASTER_ADDR=host, "
                "to rank 0's machine on every rank",
                launch->rank, launch->ranks, launch->launcher);
  }
  return STATUS_OK;
}
