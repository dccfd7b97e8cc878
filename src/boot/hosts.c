#include "boot/hosts.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/machine.h"
#include "base/settings.h"
#include "base/socket.h"
#include "boot/connection.h"
#include "boot/exchange.h"
#include "boot/join.h"

// What each rank tells all the others.
struct card {
  struct contact contact;
  uint64_t machine, node, host;  // equal `host`s are worth trying to share memory
  struct cpu_allowance cpus;
  int32_t pid, least_crowding;
  char name[HOST_NAME_BYTES];
};
_Static_assert(sizeof(struct card) == 288, "wire format");

struct keyed_rank {
  uint64_t key;
  int rank;
};

struct survey {
  struct member *member;
  struct card *cards;
  struct keyed_rank *sorted;
  int32_t *leaders;  // by rank, the lowest rank of its host
};

static void write_card(const struct member *member, bool may_share, int least_crowding, struct card *card) {
  const struct peer *self = &member->peers[member->rank];
  const char *forced = setting_text(SETTING_NCCL_HOSTID);
  *card = (struct card){self->contact, machine_identity(), .pid = self->pid, .least_crowding = least_crowding};
  card->node = forced != NULL ? hash_text(0, forced) : self->contact.locality;
  card->host = may_share ? hash_mix(card->node + 1, self->contact.locality) : self->contact.token;
  machine_cpu_allowance(&card->cpus);
  memcpy(card->name, self->host, sizeof card->name);
}

static void learn_peers(struct member *member, struct card *cards) {
  service_lock();
  for (int rank = 0; rank < member->ranks; rank++) {
    cards[rank].name[HOST_NAME_BYTES - 1] = '\0';
    memcpy(member->peers[rank].host, cards[rank].name, HOST_NAME_BYTES);
    member->peers[rank].contact = cards[rank].contact;
    member->peers[rank].pid = cards[rank].pid;
  }
  service_unlock();
}

static int compare_keyed(const void *left, const void *right) {
  const struct keyed_rank *a = left, *b = right;
  return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->rank - b->rank;
}

static void sort_ranks(const struct survey *survey) {
  qsort(survey->sorted, (size_t)survey->member->ranks, sizeof *survey->sorted, compare_keyed);
}

// The end of the run of equal keys that starts at `first`.
static int run_end(const struct survey *survey, int first) {
  int end = first + 1;
  while (end < survey->member->ranks && survey->sorted[end].key == survey->sorted[first].key) end++;
  return end;
}

static void count_nodes(const struct survey *survey, struct hosts *hosts) {
  int ranks = hosts->fewest_per_node = survey->member->ranks;
  for (int rank = 0; rank < ranks; rank++) survey->sorted[rank] = (struct keyed_rank){survey->cards[rank].node, rank};
  sort_ranks(survey);
  for (int first = 0, end; first < ranks; first = end, hosts->nodes++) {
    end = run_end(survey, first);
    hosts->fewest_per_node = min_int(hosts->fewest_per_node, end - first);
    hosts->most_per_node = max_int(hosts->most_per_node, end - first);
  }
}

static void measure_crowding(const struct survey *survey, struct hosts *hosts) {
  int ranks = survey->member->ranks;
  for (int rank = 0; rank < ranks; rank++)
    survey->sorted[rank] = (struct keyed_rank){survey->cards[rank].machine, rank};
  sort_ranks(survey);
  for (int first = 0, end; first < ranks; first = end) {
    end = run_end(survey, first);
    struct cpu_allowance cpus = {0};
    int crowding = 1;
    for (int i = first; i < end; i++) {
      cpu_allowance_merge(&cpus, &survey->cards[survey->sorted[i].rank].cpus);
      crowding = max_int(crowding, survey->cards[survey->sorted[i].rank].least_crowding);
    }
    crowding = max_int(crowding, (int)divide_up((size_t)(end - first), (size_t)cpu_allowance_count(&cpus)));
    hosts->worst_crowding = max_int(hosts->worst_crowding, crowding);
    if (survey->sorted[first].key != survey->cards[survey->member->rank].machine) continue;
    hosts->crowding = crowding;
    hosts->machine_ranks = end - first;
  }
}

// Under the service lock. *fd is -1 if the connection has failed.
static enum status await_arena_socket(struct member *member, int peer, bool dials, int *fd) {
  struct connection *connection = NULL;
  if (dials) TRY(member_reach(member, peer, PURPOSE_ARENA, &connection));
  for (;;) {
    if (member->connections[PURPOSE_ARENA] != NULL) connection = member->connections[PURPOSE_ARENA][peer];
    if (connection != NULL && connection->phase >= OPEN) break;
    TRY(member_await(member, peer));
  }
  *fd = connection->watcher.fd;
  return STATUS_OK;
}

// A rank that cannot reach the lowest of its likely neighbours becomes a host of its own.
static enum status agree_on_leaders(const struct survey *survey) {
  struct member *member = survey->member;
  const struct card *cards = survey->cards, *own = &cards[member->rank];
  int leader = 0, fd = -1;
  while (cards[leader].host != own->host) leader++;
  service_lock();
  enum status status = leader != member->rank ? await_arena_socket(member, leader, true, &fd) : STATUS_OK;
  service_unlock();
  survey->leaders[member->rank] = fd >= 0 && socket_peer_is_same_user(fd) ? leader : member->rank;
  TRY(status);
  TRY(exchange_all(member, survey->leaders, sizeof *survey->leaders));
  for (int rank = 0; rank < member->ranks; rank++) {
    if (cards[rank].machine != own->machine || survey->leaders[rank] == survey->leaders[member->rank]) continue;
    INFO(LOG_INIT | LOG_SHM, "rank %d and rank %d are on one machine but %s; they use TCP", member->rank, rank,
         cards[rank].contact.locality != own->contact.locality ? "cannot share memory (another container or user)"
         : cards[rank].host != own->host                       ? "NCCL_HOSTID or NCCL_SHM_DISABLE keeps them apart"
                                                               : "cannot hand each other shared memory");
    break;
  }
  return STATUS_OK;
}

static void group_by_host(const struct survey *survey, struct hosts *hosts) {
  int ranks = survey->member->ranks;
  for (int rank = 0; rank < ranks; rank++)
    survey->sorted[rank] = (struct keyed_rank){(uint64_t)survey->leaders[rank], rank};
  sort_ranks(survey);
  for (int i = 0; i < ranks; i++) hosts->by_host[i] = survey->sorted[i].rank;
  for (int first = 0, end; first < ranks; first = end) {
    hosts->starts[++hosts->count] = end = run_end(survey, first);
    if (survey->sorted[first].key == (uint64_t)survey->leaders[survey->member->rank]) {
      hosts->neighbours = (struct neighbourhood){end - first, &hosts->by_host[first]};
    }
  }
}

// Under the service lock.
static enum status hand_over(struct member *member, struct neighbourhood neighbours, struct arena **arena) {
  size_t bytes = fabric_arena_bytes(neighbours.count);
  int leader = neighbours.ranks[0], fd = -1, passed = -1;
  if (member->rank == leader) {
    TRY(arena_create(bytes, arena));
    for (int i = 1; i < neighbours.count; i++) {
      TRY(await_arena_socket(member, neighbours.ranks[i], false, &fd));
      TRY(socket_send_descriptor(fd, arena_descriptor(*arena)));
      member_hang_up(member, neighbours.ranks[i], PURPOSE_ARENA);
    }
    return STATUS_OK;
  }
  // The leader closes the socket once it has sent, which the service reports.
  while (member->connections[PURPOSE_ARENA][leader]->phase != ENDED) TRY(member_await(member, leader));
  TRY(socket_receive_descriptor(member->connections[PURPOSE_ARENA][leader]->watcher.fd, &passed));
  while (passed < 0) TRY(member_await(member, leader));  // the leader has failed, and the reason is on its way
  return arena_adopt(passed, bytes, arena);
}

static enum status discover(const struct survey *survey, struct hosts *hosts, struct arena **arena) {
  struct member *member = survey->member;
  TRY(exchange_all(member, survey->cards, sizeof *survey->cards));
  learn_peers(member, survey->cards);
  join_finish(member);
  count_nodes(survey, hosts);
  measure_crowding(survey, hosts);
  TRY(agree_on_leaders(survey));
  group_by_host(survey, hosts);
  service_lock();
  enum status status = hosts->neighbours.count > 1 ? hand_over(member, hosts->neighbours, arena) : STATUS_OK;
  for (int rank = 0; rank < member->ranks; rank++) member_hang_up(member, rank, PURPOSE_ARENA);
  service_unlock();
  return status;
}

enum status hosts_discover(struct member *member, bool may_share, int least_crowding, struct hosts *out,
                           struct arena **arena) {
  size_t ranks = (size_t)member->ranks;
  struct survey survey = {member, calloc(ranks, sizeof(struct card)), calloc(ranks, sizeof(struct keyed_rank)),
                          calloc(ranks, sizeof(int32_t))};
  *out = (struct hosts){.starts = calloc(ranks + 1, sizeof(int)), .by_host = calloc(ranks, sizeof(int))};
  *arena = NULL;
  enum status status;
  if (survey.cards && survey.sorted && survey.leaders && out->starts && out->by_host) {
    write_card(member, may_share, least_crowding, &survey.cards[member->rank]);
    status = discover(&survey, out, arena);
  } else {
    status = FAIL_NO_MEMORY("the table of ranks");
  }
  if (status != STATUS_OK) {
    arena_release(*arena);
    *arena = NULL;
  }
  free(survey.cards);
  free(survey.sorted);
  free(survey.leaders);
  return status;
}

void hosts_destroy(struct hosts *hosts) {
  free(hosts->starts);
  free(hosts->by_host);
}
