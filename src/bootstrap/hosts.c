#include "bootstrap/hosts.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/machine.h"
#include "base/settings.h"
#include "base/socket.h"
#include "bootstrap/connection.h"
#include "bootstrap/exchange.h"
#include "bootstrap/join.h"

// What each rank tells all the others.
struct rank_info {
  struct contact contact;
  uint64_t machine, node, host;  // equal `host`s are worth trying to share memory
  struct cpu_allowance cpus;
  int32_t pid, least_oversubscription, stated_oversubscription;
  int32_t reserved;
  struct domains domains;  // -1 where the rank may run in several
  struct link_rate link_rate;
  char name[HOST_NAME_BYTES];
};
_Static_assert(sizeof(struct rank_info) == 328, "wire format");

struct keyed_rank {
  uint64_t key;
  int rank;
  struct domains domains;  // which order the ranks of one key
};

struct discovery {
  struct bootstrap *bootstrap;
  struct rank_info *infos;
  struct keyed_rank *sorted;
  int32_t *leaders;  // by rank, the lowest rank of its host
};

static enum status write_rank_info(const struct bootstrap *bootstrap, bool may_share, int least_oversubscription,
                                   struct rank_info *rank_info) {
  const struct peer *self = &bootstrap->peers[bootstrap->rank];
  const char *forced = setting_text(SETTING_NCCL_HOSTID);
  *rank_info = (struct rank_info){self->contact, machine_identity(), .pid = self->pid,
                                  .least_oversubscription = least_oversubscription};
  rank_info->node = forced != NULL ? hash_text(0, forced) : self->contact.locality;
  rank_info->host = may_share ? hash_mix(rank_info->node + 1, self->contact.locality) : self->contact.token;
  machine_cpu_allowance(&rank_info->cpus);
  memcpy(rank_info->name, self->host, sizeof rank_info->name);
  int32_t *ids = rank_info->domains.ids;
  TRY(setting_integer(SETTING_TUTTI_CACHE_DOMAIN, &ids[LEVEL_CACHE]));
  if (ids[LEVEL_CACHE] < 0) ids[LEVEL_CACHE] = machine_cache_of(SYSFS_CPUS, &rank_info->cpus);
  ids[LEVEL_NUMA] = machine_numa_node_of(SYSFS_CPUS, &rank_info->cpus);
  TRY(setting_integer(SETTING_TUTTI_RANKS_PER_CORE, &rank_info->stated_oversubscription));
  return link_rate_find(&self->contact.address, &rank_info->link_rate);
}

static void learn_peers(struct bootstrap *bootstrap, struct rank_info *infos) {
  service_lock();
  for (int rank = 0; rank < bootstrap->ranks; rank++) {
    infos[rank].name[HOST_NAME_BYTES - 1] = '\0';
    memcpy(bootstrap->peers[rank].host, infos[rank].name, HOST_NAME_BYTES);
    bootstrap->peers[rank].contact = infos[rank].contact;
    bootstrap->peers[rank].pid = infos[rank].pid;
  }
  service_unlock();
}

static int compare_keyed(const void *left, const void *right) {
  const struct keyed_rank *a = left, *b = right;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  for (int level = LEVEL_NUMA; level >= LEVEL_CACHE; level--) {
    if (a->domains.ids[level] != b->domains.ids[level]) return a->domains.ids[level] < b->domains.ids[level] ? -1 : 1;
  }
  return a->rank - b->rank;
}

static void sort_ranks(const struct discovery *discovery) {
  qsort(discovery->sorted, (size_t)discovery->bootstrap->ranks, sizeof *discovery->sorted, compare_keyed);
}

// The end of the run of equal keys that starts at `first`.
static int run_end(const struct discovery *discovery, int first) {
  int end = first + 1;
  while (end < discovery->bootstrap->ranks && discovery->sorted[end].key == discovery->sorted[first].key) end++;
  return end;
}

static void count_nodes(const struct discovery *discovery, struct hosts *hosts) {
  int ranks = hosts->fewest_per_node = discovery->bootstrap->ranks;
  for (int rank = 0; rank < ranks; rank++)
    discovery->sorted[rank] = (struct keyed_rank){discovery->infos[rank].node, .rank = rank};
  sort_ranks(discovery);
  for (int first = 0, end; first < ranks; first = end, hosts->nodes++) {
    end = run_end(discovery, first);
    hosts->fewest_per_node = min_int(hosts->fewest_per_node, end - first);
    hosts->most_per_node = max_int(hosts->most_per_node, end - first);
  }
}

static void measure_oversubscription(const struct discovery *discovery, struct hosts *hosts) {
  int ranks = discovery->bootstrap->ranks;
  for (int rank = 0; rank < ranks; rank++)
    discovery->sorted[rank] = (struct keyed_rank){discovery->infos[rank].machine, .rank = rank};
  sort_ranks(discovery);
  for (int first = 0, end; first < ranks; first = end) {
    end = run_end(discovery, first);
    struct cpu_allowance cpus = {0};
    int oversubscription = 1;
    for (int i = first; i < end; i++) {
      cpu_allowance_merge(&cpus, &discovery->infos[discovery->sorted[i].rank].cpus);
      oversubscription = max_int(oversubscription, discovery->infos[discovery->sorted[i].rank].least_oversubscription);
    }
    oversubscription =
        max_int(oversubscription, (int)divide_up((size_t)(end - first), (size_t)cpu_allowance_count(&cpus)));
    hosts->worst_oversubscription = max_int(hosts->worst_oversubscription, oversubscription);
    if (discovery->sorted[first].key != discovery->infos[discovery->bootstrap->rank].machine) continue;
    hosts->oversubscription = oversubscription;
    hosts->machine_ranks = end - first;
  }
  int stated = 0;
  for (int rank = 0; rank < ranks; rank++) stated = max_int(stated, discovery->infos[rank].stated_oversubscription);
  if (stated > 0) hosts->worst_oversubscription = stated;
  // Spinning on a processor that is really shared would only hold up the rank that is being waited for.
  hosts->oversubscription = max_int(hosts->oversubscription, stated);
}

static void agree_on_link_rate(const struct discovery *discovery, struct hosts *hosts) {
  const struct rank_info *infos = discovery->infos;
  bool is_local = true;  // the kernel takes traffic to its own addresses through loopback
  for (int rank = 1; rank < discovery->bootstrap->ranks; rank++) {
    if (link_rate_overrides(&infos[rank].link_rate, &infos[hosts->link_rate_rank].link_rate))
      hosts->link_rate_rank = rank;
    is_local &= infos[rank].contact.locality == infos->contact.locality;
  }
  hosts->link_rate = infos[hosts->link_rate_rank].link_rate;
  if (is_local && hosts->link_rate.origin != RATE_FROM_SETTING)
    hosts->link_rate = (struct link_rate){.origin = RATE_OF_LOOPBACK};
}

// Under the service lock. *fd is -1 if the connection has failed.
static enum status await_arena_socket(struct bootstrap *bootstrap, int peer, bool dials, int *fd) {
  struct connection *connection = NULL;
  if (dials) TRY(bootstrap_reach(bootstrap, peer, PURPOSE_ARENA, &connection));
  for (;;) {
    if (bootstrap->connections[PURPOSE_ARENA] != NULL) connection = bootstrap->connections[PURPOSE_ARENA][peer];
    if (connection != NULL && connection->phase >= OPEN) break;
    TRY(bootstrap_await(bootstrap, peer));
  }
  *fd = connection->watcher.fd;
  return STATUS_OK;
}

// A rank that cannot reach the lowest of its likely neighbours becomes a host of its own.
static enum status agree_on_leaders(const struct discovery *discovery) {
  struct bootstrap *bootstrap = discovery->bootstrap;
  const struct rank_info *infos = discovery->infos, *own = &infos[bootstrap->rank];
  int leader = 0, fd = -1;
  while (infos[leader].host != own->host) leader++;
  service_lock();
  enum status status = leader != bootstrap->rank ? await_arena_socket(bootstrap, leader, true, &fd) : STATUS_OK;
  service_unlock();
  discovery->leaders[bootstrap->rank] = fd >= 0 && socket_peer_is_same_user(fd) ? leader : bootstrap->rank;
  TRY(status);
  TRY(exchange_all(bootstrap, discovery->leaders, sizeof *discovery->leaders));
  for (int rank = 0; rank < bootstrap->ranks; rank++) {
    if (infos[rank].machine != own->machine || discovery->leaders[rank] == discovery->leaders[bootstrap->rank])
      continue;
    INFO(LOG_INIT | LOG_SHM, "rank %d and rank %d are on one machine but %s; they use TCP", bootstrap->rank, rank,
         infos[rank].contact.locality != own->contact.locality ? "cannot share memory (another container or user)"
         : infos[rank].host != own->host                       ? "NCCL_HOSTID or NCCL_SHM_DISABLE keeps them apart"
                                                               : "cannot hand each other shared memory");
    break;
  }
  return STATUS_OK;
}

static void group_by_host(const struct discovery *discovery, struct hosts *hosts) {
  const int32_t *leaders = discovery->leaders;
  int ranks = discovery->bootstrap->ranks;
  hosts->local.list = hosts->local_list;
  for (int rank = 0; rank < ranks; rank++) {
    discovery->sorted[rank] = (struct keyed_rank){(uint64_t)leaders[rank], rank, discovery->infos[rank].domains};
    if (leaders[rank] == leaders[discovery->bootstrap->rank]) hosts->local_list[hosts->local.count++] = rank;
  }
  sort_ranks(discovery);
  for (int i = 0; i < ranks; i++) {
    hosts->by_host[i] = discovery->sorted[i].rank;
    hosts->domains[i] = discovery->sorted[i].domains;
  }
  for (int first = 0; first < ranks; first = hosts->starts[hosts->count]) {
    int end = run_end(discovery, first);
    hosts->starts[++hosts->count] = end;
  }
}

// Under the service lock.
static enum status hand_over(struct bootstrap *bootstrap, struct local_ranks local, struct arena **arena) {
  size_t bytes = shm_host_arena_bytes(local.count);
  int leader = local.list[0], fd = -1, passed = -1;
  if (bootstrap->rank == leader) {
    TRY(arena_create(bytes, arena));
    for (int i = 1; i < local.count; i++) {
      TRY(await_arena_socket(bootstrap, local.list[i], false, &fd));
      TRY(socket_send_descriptor(fd, arena_descriptor(*arena)));
      bootstrap_hang_up(bootstrap, local.list[i], PURPOSE_ARENA);
    }
    return STATUS_OK;
  }
  // The leader closes the socket once it has sent, which the service reports.
  while (bootstrap->connections[PURPOSE_ARENA][leader]->phase != ENDED) TRY(bootstrap_await(bootstrap, leader));
  TRY(socket_receive_descriptor(bootstrap->connections[PURPOSE_ARENA][leader]->watcher.fd, &passed));
  while (passed < 0) TRY(bootstrap_await(bootstrap, leader));  // the leader has failed, and the reason is on its way
  return arena_adopt(passed, bytes, arena);
}

static enum status discover(const struct discovery *discovery, struct hosts *hosts, struct arena **arena) {
  struct bootstrap *bootstrap = discovery->bootstrap;
  TRY(exchange_all(bootstrap, discovery->infos, sizeof *discovery->infos));
  learn_peers(bootstrap, discovery->infos);
  join_finish(bootstrap);
  count_nodes(discovery, hosts);
  measure_oversubscription(discovery, hosts);
  agree_on_link_rate(discovery, hosts);
  TRY(agree_on_leaders(discovery));
  group_by_host(discovery, hosts);
  service_lock();
  enum status status = hosts->local.count > 1 ? hand_over(bootstrap, hosts->local, arena) : STATUS_OK;
  for (int rank = 0; rank < bootstrap->ranks; rank++) bootstrap_hang_up(bootstrap, rank, PURPOSE_ARENA);
  service_unlock();
  return status;
}

enum status hosts_discover(struct bootstrap *bootstrap, bool may_share, int least_oversubscription, struct hosts *out,
                           struct arena **arena) {
  size_t ranks = (size_t)bootstrap->ranks;
  struct discovery discovery = {bootstrap, calloc(ranks, sizeof(struct rank_info)),
                                calloc(ranks, sizeof(struct keyed_rank)), calloc(ranks, sizeof(int32_t))};
  *out = (struct hosts){.starts = calloc(ranks + 1, sizeof(int)),
                        .by_host = calloc(ranks, sizeof(int)),
                        .domains = calloc(ranks, sizeof(struct domains)),
                        .local_list = calloc(ranks, sizeof(int))};
  *arena = NULL;
  enum status status;
  if (discovery.infos && discovery.sorted && discovery.leaders && out->starts && out->by_host && out->domains &&
      out->local_list) {
    status = write_rank_info(bootstrap, may_share, least_oversubscription, &discovery.infos[bootstrap->rank]);
    if (status == STATUS_OK) status = discover(&discovery, out, arena);
  } else {
    status = FAIL_NO_MEMORY("the table of ranks");
  }
  if (status != STATUS_OK) {
    arena_release(*arena);
    *arena = NULL;
  }
  free(discovery.infos);
  free(discovery.sorted);
  free(discovery.leaders);
  return status;
}

void hosts_destroy(struct hosts *hosts) {
  free(hosts->starts);
  free(hosts->by_host);
  free(hosts->domains);
  free(hosts->local_list);
}
