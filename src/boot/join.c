#include "boot/join.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/interface.h"
#include "base/settings.h"
#include "boot/connection.h"
#include "boot/exchange.h"

// The root times out first, because it knows who is missing.
#define ROOT_LEAD_NS SECOND_NS

enum status job_id_fix(const char *address, const char *origin, uint64_t job, struct job_id *out) {
  *out = (struct job_id){.magic = WIRE_MAGIC, .is_fixed = true};
  enum status status = address_parse(address, &out->root.address);
  if (status != STATUS_OK) return FAIL(status, "%s: %s", setting_quote(origin).text, status_message());
  out->root.token = hash_mix(job, out->root.address.v4.sin_port);
  // Debian maps a machine's own name to 127.0.1.1, where other machines cannot reach it.
  out->is_own_name = address_is_loopback(&out->root.address) && address[0] != '[' && strncmp(address, "127.", 4) != 0 &&
                     strncmp(address, "localhost", 9) != 0;
  const char *secret = setting_text(SETTING_TUTTI_SECRET);
  if (secret != NULL) out->secret = (struct secret){{hash_text(1, secret), hash_text(2, secret)}};
  return STATUS_OK;
}

enum status job_id_create(struct job_id *out) {
  const char *fixed = setting_text(SETTING_NCCL_COMM_ID);
  if (fixed != NULL) return job_id_fix(fixed, "NCCL_COMM_ID", 0, out);
  struct interface interface;
  TRY(interface_choose(NULL, &interface));
  return root_start(&interface.address, out);
}

static enum status check_in(struct member *member, int index, const struct job_id *id, int shard, int shards) {
  const struct peer *self = &member->peers[member->rank];
  struct check_in message = {member->ranks, member->rank,    shards, shard, member->timeouts.init_ns,
                             self->contact, .pid = self->pid};
  snprintf(message.host, sizeof message.host, "%s", self->host);
  struct dial dial = {id->root, PURPOSE_CHECK_IN,     member->rank,
                      index,    .secret = id->secret, .awaits_listener = id->is_fixed};
  TRY(member_make_table(member, PURPOSE_CHECK_IN));
  struct connection **connection = &member->connections[PURPOSE_CHECK_IN][index];
  TRY(connection_dial(&member->recipient, &dial, connection));
  return connection_send(*connection, MESSAGE_CHECK_IN, &message, sizeof message);
}

static enum status await_root(struct member *member, int index, const struct job_id *id, struct contact *parent) {
  enum status status = exchange_receive(member, from_root(index), parent, sizeof *parent);
  const struct connection *connection = member->connections[PURPOSE_CHECK_IN][index];
  if (status != STATUS_TIMEOUT || connection == NULL || connection->phase == OPEN) return status;
  status_describe(HERE, connection->last_error,
                  "init timed out after %g s (TUTTI_INIT_TIMEOUT): %sno root answers at %s (tried from %s)",
                  clock_seconds(member->timeouts.init_ns), id->is_fixed ? "rank 0 never came: " : "",
                  address_format(&id->root.address).text,
                  address_format(&member->peers[member->rank].contact.address).text);
  return status;
}

static enum status meet(struct member *member, const struct job_id *ids, int id_count) {
  int rank = member->rank;
  int shards[2] = {shard_of(rank, member->ranks, id_count), shard_of(tree_parent(rank), member->ranks, id_count)};
  int roots = shards[0] == shards[1] ? 1 : 2;
  member->deadline_ns += ROOT_LEAD_NS;
  for (int i = 0; i < roots; i++) TRY(check_in(member, i, &ids[shards[i]], shards[i], id_count));
  struct contact parent;
  for (int i = 0; i < roots; i++) TRY(await_root(member, i, &ids[shards[i]], &parent));
  member->peers[tree_parent(rank)].contact = parent;
  member->deadline_ns = clock_now_ns() + member->timeouts.init_ns;
  return STATUS_OK;
}

static enum status choose_address(const struct job_id *id, union address *out) {
  struct interface interface;
  // A random id's root is on the interface that its maker chose, and every process chooses for itself.
  bool follows_root = !id->is_own_name && (id->is_fixed || address_is_loopback(&id->root.address));
  TRY(interface_choose(follows_root ? &id->root.address : NULL, &interface));
  INFO(LOG_INIT | LOG_BOOTSTRAP, "Bootstrap: Using %s:%s<0> (%s)", interface.name,
       address_format(&interface.address).text, interface.reason);
  *out = interface.address;
  return STATUS_OK;
}

static enum status start_fixed_root(struct job_id id, const union address *own) {
  if (id.secret.words[0] == 0 && id.secret.words[1] == 0 && !address_is_loopback(own)) {
    NOTICE(
        "TUTTI_SECRET is not set, so anyone who can reach %s can join this job; give every rank the same random value",
        address_format(own).text);
  }
  // Behind address translation, as with a Kubernetes service, the root's address is none of this machine's.
  if (!address_is_loopback(own) && (id.is_own_name || !interface_has_address(&id.root.address))) {
    id.root.address = (union address){
        .v6 = {.sin6_family = id.root.address.any.sa_family, .sin6_port = id.root.address.v6.sin6_port}};
  }
  return root_start_fixed(&id);
}

enum status join_by_ids(struct member *member, int rank, int ranks, const struct job_id *ids, int id_count) {
  if (ids->is_fixed) id_count = 1;
  union address address;
  uint64_t token;
  TRY(choose_address(ids, &address));
  TRY(random_fill(&token, sizeof token));
  TRY(member_enroll(member, rank, ranks, token, &ids->secret, &address));
  if (ids->is_fixed && rank == 0) TRY(start_fixed_root(*ids, &address));
  service_lock();
  enum status status = meet(member, ids, id_count);
  service_unlock();
  return status;
}

void join_finish(struct member *member) {
  service_lock();
  for (int index = 0; index < 2 && member->connections[PURPOSE_CHECK_IN] != NULL; index++) {
    struct connection *connection = member->connections[PURPOSE_CHECK_IN][index];
    enum status status = connection != NULL ? connection_send(connection, MESSAGE_GOODBYE, NULL, 0) : STATUS_OK;
    if (status != STATUS_OK) member_fail_locked(member, status);
    member_hang_up(member, index, PURPOSE_CHECK_IN);
  }
  free(member->ancestors);
  member->ancestors = NULL;
  service_unlock();
}

enum status join_from_parent(struct member *member, const struct member *parent, const int *ranks, int count,
                             uint64_t lineage) {
  int rank = ranks != NULL ? 0 : parent->rank;
  while (ranks != NULL && ranks[rank] != parent->rank) rank++;
  const struct contact *own = &parent->peers[parent->rank].contact;
  uint64_t *ancestors = calloc((size_t)count, sizeof *ancestors);
  if (ancestors == NULL) return FAIL_NO_MEMORY("the table of ranks");
  enum status status =
      member_enroll(member, rank, count, hash_mix(own->token, lineage), &parent->recipient.secret, &own->address);
  service_lock();
  member->ancestors = ancestors;
  for (int i = 0; i < count && status == STATUS_OK; i++) {
    const struct peer *old = &parent->peers[ranks != NULL ? ranks[i] : i];
    struct peer *peer = &member->peers[i];
    memcpy(peer->host, old->host, sizeof peer->host);
    peer->pid = old->pid;
    peer->contact = old->contact;
    peer->contact.token = hash_mix(old->contact.token, lineage);
    ancestors[i] = old->contact.token;
  }
  service_unlock();
  return status;
}
