#include "comm/setup.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/machine.h"
#include "base/settings.h"
#include "base/socket.h"
#include "bootstrap/exchange.h"
#include "bootstrap/hosts.h"
#include "comm/observing.h"
#include "exec/executor.h"
#include "plugin/library.h"
#include "tutti/tutti.h"

enum tuner_state { TUNER_ABSENT, TUNER_RUNNING, TUNER_FAILED };

// What the ranks agree on last. Exchanging it also makes sure that everyone is ready.
struct agreed_settings {
  struct tuning_config tuning_config;
  int32_t tuner_state;
  char tuner_name[64], tuner_error[512];
};

// The tighter of two settings; the communicator's own limit applies where the one for CTAs is unset.
static void read_limit(enum setting channels, enum setting ctas, int configured, int (*tighter)(int, int),
                       int32_t *limit) {
  int values[2] = {setting_nccl_integer(channels), setting_nccl_integer(ctas)};
  if (values[1] <= 0) values[1] = configured;
  for (int i = 0; i < 2; i++) *limit = values[i] > 0 ? min_int(tighter(*limit, values[i]), MAX_CHANNELS) : *limit;
}

static enum status read_filter(enum setting setting, enum filter_kind kind, struct cell_filter *out) {
  enum status status = cell_filter_parse(setting_text(setting), kind, out);
  if (status != STATUS_OK) status_prefix("%s", setting_quote(setting_traits[setting].name).text);
  return status;
}

enum status setup_read_settings(const struct comm_config *config, struct own_settings *out) {
  struct tuning_config *tuning_config = &out->tuning_config;
  *tuning_config = (struct tuning_config){.fewest_channels = 1, .most_channels = MAX_CHANNELS};
  TRY(read_filter(SETTING_NCCL_ALGO, FILTER_ALGORITHMS, &tuning_config->algorithms));
  TRY(read_filter(SETTING_NCCL_PROTO, FILTER_PROTOCOLS, &tuning_config->protocols));
  read_limit(SETTING_NCCL_MIN_NCHANNELS, SETTING_NCCL_MIN_CTAS, config->fewest_channels, max_int,
             &tuning_config->fewest_channels);
  read_limit(SETTING_NCCL_MAX_NCHANNELS, SETTING_NCCL_MAX_CTAS, config->most_channels, min_int,
             &tuning_config->most_channels);
  TRY(setting_integer(SETTING_TUTTI_DETERMINISTIC, &tuning_config->is_deterministic));
  TRY(setting_integer(SETTING_TUTTI_CUDA_STAGING_MIB, &out->staging_mib));
  TRY(setting_integer(SETTING_TUTTI_ZERO_COPY_KIB, &out->zcopy_kib));
  TRY(setting_duration(SETTING_TUTTI_CUDA_HOLD, &out->cuda_hold_ns));
  TRY(socket_read_settings());
  out->may_share_memory = !setting_nccl_integer(SETTING_NCCL_SHM_DISABLE);
  TRY(setting_duration(SETTING_TUTTI_STALL_WARNING, &out->warning_ns));
  TRY(setting_duration(SETTING_TUTTI_TIMEOUT, &out->timeout_ns));
  const struct kernels *kernels;
  TRY(kernels_choose(&kernels));
  out->kernels = *kernels;
  return kernels_choose_copy(&out->kernels);
}

static enum status create_executor(struct comm *comm, const struct own_settings *own) {
  const struct hosts *hosts = comm->hosts;
  // Each rank's input and output share the cache. Large machines have several, so the share has a floor.
  size_t cache_share = machine_last_level_cache_bytes() / (2 * (size_t)min_int(hosts->machine_ranks, 8));
  struct executor_setup setup = {
      .handle = comm->handle,
      .bootstrap = comm->bootstrap,
      .links = comm->links,
      .kernels = own->kernels,
      .observer = comm->observer,
      .topology = {{comm->ranks, hosts->count, hosts->starts, hosts->domains},
                   hosts->worst_oversubscription,
                   hosts->link_rate.mbits},
      .by_host = hosts->by_host,
      .uncached_bytes = cache_share,
      .zcopy_bytes = (size_t)own->zcopy_kib << 10,
      .is_oversubscribed = hosts->oversubscription > 1,
      .is_non_blocking = comm->config.is_non_blocking,
      .warning_ns = own->warning_ns,
      .timeout_ns = own->timeout_ns,
      .context = comm->context,
      .staging_bytes = (size_t)own->staging_mib << 20,
      .cuda_hold_ns = own->cuda_hold_ns,
  };
  return executor_create(&setup, &comm->executor);
}

static struct tuner *tuner_of(const struct comm *comm) { return &executor_chooser(comm->executor)->tuner; }

static enum status load_tuner(struct comm *comm, const char *name) {
  void *library;
  struct tuner tuner;
  TRY(plugin_open("tuner", name, &library));
  if (tuner_find(library, 1, NEWEST_TUNER, &tuner) != STATUS_OK) return STATUS_USAGE;
  const struct hosts *hosts = comm->hosts;
  struct tuner_cluster cluster = {
      comm->id, comm->ranks, hosts->nodes, hosts->fewest_per_node, hosts->most_per_node, .logger = plugin_log};
  cost_model_describe(&cluster.constants);
  // A mistake in a rule file should not go unseen, and one rank is enough to tell of it.
  plugin_log_aloud(comm->rank == 0);
  int result = tuner_start(&tuner, &cluster);
  plugin_log_aloud(false);
  if (result != 0) return FAIL(STATUS_USAGE, "its init returned error %d", result);
  *tuner_of(comm) = tuner;
  return STATUS_OK;
}

static void offer_tuner(struct comm *comm, struct agreed_settings *own) {
  const char *name = setting_text(SETTING_NCCL_TUNER_PLUGIN);
  bool is_off = name != NULL && strcasecmp(name, "none") == 0;
  enum status status = is_off ? FAIL(STATUS_ARGUMENT, "it is turned off") : load_tuner(comm, name);
  bool is_unwanted = is_off || (name == NULL && status == STATUS_ARGUMENT);
  own->tuner_state = status == STATUS_OK ? TUNER_RUNNING : is_unwanted ? TUNER_ABSENT : TUNER_FAILED;
  if (status == STATUS_OK) {
    snprintf(own->tuner_name, sizeof own->tuner_name, "%.50s (v%d)", tuner_of(comm)->name, tuner_of(comm)->version);
  } else {
    snprintf(own->tuner_error, sizeof own->tuner_error, "NCCL_TUNER_PLUGIN=%.160s: %.330s", name != NULL ? name : "",
             status_message());
  }
}

// Ranks that chose differently would disagree on every call, so all use the plugin or none does.
static void agree_on_tuner(struct comm *comm, struct agreed_settings *all) {
  struct tuner *tuner = tuner_of(comm);
  int running = 0, culprit = 0;
  for (int rank = 0; rank < comm->ranks; rank++) {
    if (all[rank].tuner_state == TUNER_RUNNING && all->tuner_state == TUNER_RUNNING &&
        strncmp(all[rank].tuner_name, all->tuner_name, sizeof all->tuner_name) != 0) {
      all[rank].tuner_state = TUNER_FAILED;
      snprintf(all[rank].tuner_error, sizeof all->tuner_error, "it is %.63s, but on rank 0 it is %.63s",
               all[rank].tuner_name, all->tuner_name);
    }
    running += all[rank].tuner_state == TUNER_RUNNING;
    if (all[culprit].tuner_state == TUNER_RUNNING ||
        (all[rank].tuner_state == TUNER_FAILED && all[culprit].tuner_state != TUNER_FAILED))
      culprit = rank;
  }
  comm->has_tuner = running == comm->ranks;
  if (comm->has_tuner) {
    INFO(LOG_INIT | LOG_TUNING, "TUNER/Plugin: Using %s (v%d)", tuner->name, tuner->version);
    return;
  }
  all[culprit].tuner_error[sizeof all->tuner_error - 1] = '\0';
  if (comm->rank == 0 && (running > 0 || all[culprit].tuner_state == TUNER_FAILED)) {
    NOTICE("no rank uses the tuner plugin, so the default runs: on rank %d, %s", culprit, all[culprit].tuner_error);
  }
  tuner_stop(tuner);
  *tuner = (struct tuner){0};
}

static enum status agree(struct comm *comm, const struct own_settings *own, struct agreed_settings *all) {
  all[comm->rank].tuning_config = own->tuning_config;
  offer_tuner(comm, &all[comm->rank]);
  TRY(exchange_all(comm->bootstrap, all, sizeof *all));
  for (int rank = 1, warned = comm->rank; rank < comm->ranks; rank++) {
    if (all[rank].tuning_config.is_deterministic != all->tuning_config.is_deterministic) {
      return FAIL(STATUS_USAGE, "TUTTI_DETERMINISTIC is %d on rank 0 but %d on rank %d; every rank needs the same",
                  all->tuning_config.is_deterministic, all[rank].tuning_config.is_deterministic, rank);
    }
    if (warned || memcmp(&all[rank].tuning_config, &all->tuning_config, sizeof all->tuning_config) == 0) continue;
    NOTICE("NCCL_ALGO, NCCL_PROTO or the channel limits differ between rank 0 and rank %d; all ranks follow rank 0",
           rank);
    warned = true;
  }
  executor_chooser(comm->executor)->tuning_config = all->tuning_config;
  executor_chooser(comm->executor)->speaks = comm->rank == 0;
  agree_on_tuner(comm, all);
  return STATUS_OK;
}

static void log_topology(const struct comm *comm) {
  const struct hosts *hosts = comm->hosts;
  const struct shape *shape = &executor_chooser(comm->executor)->cost_model.topology.shape;
  int groups[LEVELS] = {0};
  for (enum level level = 0; level < LEVELS; level++) {
    for (int rank = 0; rank < shape->ranks; rank += shape_group_of(shape, level, rank).count) groups[level]++;
  }
  INFO(LOG_INIT | LOG_TUNING, "Topology: hosts %d, NUMA nodes %d, caches %d, ranks per core %d", groups[LEVEL_HOST],
       groups[LEVEL_NUMA], groups[LEVEL_CACHE], hosts->worst_oversubscription);
  if (hosts->count > 1) {
    INFO(LOG_INIT | LOG_TUNING, "Link rate of rank %d: %s", hosts->link_rate_rank,
         link_rate_describe(&hosts->link_rate).text);
  }
}

enum status setup_finish(struct comm *comm, const struct own_settings *own, const struct comm *parent) {
  struct arena *arena;
  comm->rank = comm->bootstrap->rank;
  comm->ranks = comm->bootstrap->ranks;
  if ((comm->hosts = calloc(1, sizeof *comm->hosts)) == NULL) return FAIL_NO_MEMORY("a communicator");
  int least_oversubscription = parent != NULL ? parent->hosts->oversubscription : 1;
  TRY(hosts_discover(comm->bootstrap, own->may_share_memory, least_oversubscription, comm->hosts, &arena));
  comm->id = hash_mix(0, comm->bootstrap->peers[0].contact.token);
  TRY(link_table_create(comm->rank, comm->ranks, comm->hosts->local, arena, &comm->links));
  bootstrap_attach(comm->bootstrap, comm->links);
  TRY(observing_start(comm));
  TRY(create_executor(comm, own));
  struct agreed_settings *all = calloc((size_t)comm->ranks, sizeof *all);
  enum status status = all != NULL ? agree(comm, own, all) : FAIL_NO_MEMORY("the table of ranks");
  free(all);
  TRY(status);

  if (log_wants(LOG_INFO, LOG_INIT | LOG_TUNING)) log_topology(comm);
  comm->logs_calls = log_wants(LOG_INFO, LOG_COLL);
  atomic_store_explicit(&comm->is_ready, true, memory_order_release);
  INFO(LOG_INIT,
       "comm %p rank %d nranks %d nNodes %d localRanks %d kernels %s commId 0x%" PRIx64 "%s%s - Init COMPLETE",
       (void *)comm->handle, comm->rank, comm->ranks, comm->hosts->nodes, comm->hosts->local.count, own->kernels.name,
       comm->id, comm->config.name[0] != '\0' ? " name " : "", comm->config.name);
  return STATUS_OK;
}

void setup_undo(struct comm *comm) {
  int result = comm->executor != NULL ? tuner_stop(tuner_of(comm)) : 0;
  if (result != 0) WARN("the tuner plugin %s returned error %d as it ended", tuner_of(comm)->name, result);
  observing_stop(comm);
  executor_destroy(comm->executor);
  link_table_destroy(comm->links);
  if (comm->hosts != NULL) hosts_destroy(comm->hosts);
  free(comm->hosts);
}
