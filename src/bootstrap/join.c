#include "bootstrap/join.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/interface.h"
#include "base/settings.h"
#include "base/socket.h"
#include "bootstrap/broker.h"
#include "bootstrap/connection.h"
#include "bootstrap/exchange.h"

// The root times out first, because it knows who is missing.
#define ROOT_LEAD_NS SECOND_NS
#define OTHER_ROOT_TIMEOUT_NS (2 * SECOND_NS)

enum status job_id_fix(const char *address, const char *origin, uint64_t job, struct job_id *out) {
  *out = (struct job_id){.magic = WIRE_MAGIC, .is_fixed = true};
  bool is_own_name;
  TRY(interface_resolve_root(address, origin, &out->root.address, &is_own_name));
  out->is_own_name = is_own_name;
  out->root.token = hash_mix(job, out->root.address.v4.sin_port);
  const char *secret = setting_text(SETTING_TUTTI_SECRET);
  if (secret != NULL) out->secret = (struct secret){{hash_text(1, secret), hash_text(2, secret)}};
  return STATUS_OK;
}

enum status job_id_create(struct job_id *out) {
  if (broker_make_id(out)) return STATUS_OK;
  const char *fixed = setting_text(SETTING_NCCL_COMM_ID);
  if (fixed != NULL) return job_id_fix(fixed, "NCCL_COMM_ID", 0, out);
  struct interface interface;
  TRY(interface_choose(NULL, &interface));
  return root_start(&interface.address, out);
}

static enum status check_in(struct bootstrap *bootstrap, int index, const struct job_id *id, int shard, int shards) {
  const struct peer *self = &bootstrap->peers[bootstrap->rank];
  struct check_in message = {bootstrap->ranks, bootstrap->rank, shards, shard, bootstrap->timeouts.init_ns,
                             self->contact,    .pid = self->pid};
  snprintf(message.host, sizeof message.host, "%s", self->host);
  struct dial dial = {id->root, PURPOSE_CHECK_IN,     bootstrap->rank,
                      index,    .secret = id->secret, .awaits_listener = id->is_fixed};
  TRY(bootstrap_make_table(bootstrap, PURPOSE_CHECK_IN));
  struct connection **connection = &bootstrap->connections[PURPOSE_CHECK_IN][index];
  TRY(connection_dial(&bootstrap->endpoint, &dial, connection));
  return connection_send(*connection, MESSAGE_CHECK_IN, &message, sizeof message);
}

// Sets this thread's message to `cause`, followed by where this rank dials from.
static void describe_route(const struct bootstrap *bootstrap, const char *cause) {
  union address own = bootstrap->peers[bootstrap->rank].contact.address;
  own.v4.sin_port = 0;
  status_describe(HERE, 0, "%s; rank %d uses %s, and its interfaces are %s", cause, bootstrap->rank,
                  address_format(&own).text, interfaces_describe().text);
}

static void describe_silence(const struct bootstrap *bootstrap, const struct connection *connection,
                             const char *opening, const struct job_id *id) {
  char cause[MESSAGE_BYTES];
  status_describe(HERE, connection->last_error, "%s: no root answers at %s%s", opening,
                  address_format(&id->root.address).text,
                  !id->is_fixed         ? ""
                  : bootstrap->rank > 0 ? " (rank 0 never came, has given up, or cannot be reached)"
                                        : " (that must be an address of rank 0's machine)");
  snprintf(cause, sizeof cause, "%s", status_message());
  describe_route(bootstrap, cause);
}

// Waits until `deadline_ns` at most. *unanswered is the connection if the root has not been reached by then.
static enum status await_root_reply(struct bootstrap *bootstrap, int index, int64_t deadline_ns, struct contact *parent,
                                    const struct connection **unanswered) {
  bootstrap->deadline_ns = deadline_ns;
  enum status status = exchange_receive(bootstrap, from_root(index), parent, sizeof *parent);
  const struct connection *connection = bootstrap->connections[PURPOSE_CHECK_IN][index];
  *unanswered = status == STATUS_TIMEOUT && connection != NULL && connection->phase != OPEN ? connection : NULL;
  return status;
}

static bool ran_out_of_time(const struct bootstrap *bootstrap, enum status status) {
  return status == STATUS_TIMEOUT && !error_slot_has(&bootstrap->first_error, STOP_ERROR);
}

static enum status await_root(struct bootstrap *bootstrap, int index, const struct job_id *id, struct contact *parent) {
  int64_t deadline_ns = bootstrap->deadline_ns, warning_ns = bootstrap->warning_ns;
  const struct connection *unanswered = NULL;
  // If there is no root at all, that makes a more useful warning than the bootstrap's own.
  bootstrap->warning_ns = NEVER_NS;
  enum status status = STATUS_TIMEOUT;
  if (warning_ns < deadline_ns) status = await_root_reply(bootstrap, index, warning_ns, parent, &unanswered);
  if (unanswered != NULL) {
    describe_silence(bootstrap, unanswered, "init is still waiting", id);
    NOTICE("%s", status_message());
  } else {
    bootstrap->warning_ns = warning_ns;
  }
  if (ran_out_of_time(bootstrap, status)) status = await_root_reply(bootstrap, index, deadline_ns, parent, &unanswered);
  if (unanswered != NULL) {
    char opening[80];
    snprintf(opening, sizeof opening, "init timed out after %g s (TUTTI_INIT_TIMEOUT)",
             clock_seconds(bootstrap->timeouts.init_ns));
    describe_silence(bootstrap, unanswered, opening, id);
  } else if (ran_out_of_time(bootstrap, status)) {
    // A root that started after this rank is still counting, and only it knows who is missing.
    status = await_root_reply(bootstrap, index, deadline_ns + bootstrap->timeouts.init_ns, parent, &unanswered);
  } else if (status == STATUS_REMOTE && bootstrap->connections[PURPOSE_CHECK_IN][index] == NULL) {
    describe_route(bootstrap, status_message());
  }
  bootstrap->deadline_ns = deadline_ns;
  return status;
}

static enum status check_in_and_wait(struct bootstrap *bootstrap, const struct job_id *ids, int id_count) {
  int rank = bootstrap->rank;
  int shards[2] = {shard_of(rank, bootstrap->ranks, id_count), shard_of(tree_parent(rank), bootstrap->ranks, id_count)};
  int roots = shards[0] == shards[1] ? 1 : 2;
  bootstrap->deadline_ns += ROOT_LEAD_NS;
  for (int i = 0; i < roots; i++) TRY(check_in(bootstrap, i, &ids[shards[i]], shards[i], id_count));
  struct contact parent;
  for (int i = 0; i < roots; i++) TRY(await_root(bootstrap, i, &ids[shards[i]], &parent));
  bootstrap->peers[tree_parent(rank)].contact = parent;
  bootstrap->deadline_ns = clock_now_ns() + bootstrap->timeouts.init_ns;
  return STATUS_OK;
}

static enum status choose_interface(const struct job_id *id, struct interface *out) {
  // A random id's root is on the interface that its maker chose, and every process chooses for itself.
  bool follows_root = id->is_fixed || address_is_loopback(&id->root.address);
  return interface_choose(follows_root ? &id->root.address : NULL, out);
}

static enum status start_fixed_root(struct job_id id, const union address *own) {
  // Behind address translation, as with a Kubernetes service, the root's address is none of this machine's. Other
  // machines may then know it by either family, so the root takes both where the kernel has IPv6.
  if (!address_is_loopback(own) && (id.is_own_name || !interface_has_address(&id.root.address))) {
    sa_family_t family = socket_has_ipv6() ? AF_INET6 : AF_INET;
    id.root.address = (union address){.v6 = {.sin6_family = family, .sin6_port = id.root.address.v6.sin6_port}};
  }
  TRY(root_start_fixed(&id));
  if (id.secret.words[0] == 0 && id.secret.words[1] == 0 && !address_is_loopback(&id.root.address)) {
    NOTICE("TUTTI_SECRET is not set, so anyone who can reach this machine can join the job; give every rank the same "
           "random value");
  }
  return STATUS_OK;
}

// The port may be taken by another process that believes it is rank 0. If so, its root tells everyone.
static enum status look_for_other_root(struct bootstrap *bootstrap, struct job_id id, enum status status) {
  struct error no_root;
  error_save(&no_root, status);
  id.is_fixed = false;  // so that nothing is retried
  struct contact parent;
  service_lock();
  bootstrap->deadline_ns = clock_now_ns() + OTHER_ROOT_TIMEOUT_NS;
  status = check_in(bootstrap, 0, &id, 0, 1);
  if (status == STATUS_OK) status = exchange_receive(bootstrap, from_root(0), &parent, sizeof parent);
  bool has_other_root = status == STATUS_USAGE;
  service_unlock();
  if (has_other_root) return status;
  status = error_restore(&no_root);
  return FAIL(status, "%s; NCCL_COMM_ID=host:port chooses where rank 0 listens", status_message());
}

static enum status join_at_roots(struct bootstrap *bootstrap, int rank, int ranks, const struct job_id *ids,
                                 int id_count) {
  if (ids->is_fixed) id_count = 1;
  struct interface interface;
  uint64_t token;
  TRY(choose_interface(ids, &interface));
  INFO(LOG_INIT | LOG_BOOTSTRAP, "Bootstrap: Using %s:%s<0> (%s)", interface.name,
       address_format(&interface.address).text, interface.reason);
  TRY(random_fill(&token, sizeof token));
  TRY(bootstrap_enroll(bootstrap, rank, ranks, token, &ids->secret, &interface.address));
  enum status status = ids->is_fixed && rank == 0 ? start_fixed_root(*ids, &interface.address) : STATUS_OK;
  if (status != STATUS_OK) return look_for_other_root(bootstrap, *ids, status);
  service_lock();
  status = check_in_and_wait(bootstrap, ids, id_count);
  service_unlock();
  return status;
}

enum status join_by_ids(struct bootstrap *bootstrap, int rank, int ranks, const struct job_id *ids, int id_count) {
  if (!ids->is_brokered) return join_at_roots(bootstrap, rank, ranks, ids, id_count);
  struct job_id root;
  int connection;
  enum status status = broker_find_root(bootstrap, rank, ranks, ids, &root, &connection);
  if (status == STATUS_OK) status = join_at_roots(bootstrap, rank, ranks, &root, 1);
  descriptor_close(&connection);
  return status;
}

void join_finish(struct bootstrap *bootstrap) {
  service_lock();
  for (int index = 0; index < 2 && bootstrap->connections[PURPOSE_CHECK_IN] != NULL; index++) {
    struct connection *connection = bootstrap->connections[PURPOSE_CHECK_IN][index];
    enum status status = connection != NULL ? connection_send(connection, MESSAGE_GOODBYE, NULL, 0) : STATUS_OK;
    if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
    bootstrap_hang_up(bootstrap, index, PURPOSE_CHECK_IN);
  }
  free(bootstrap->ancestors);
  bootstrap->ancestors = NULL;
  service_unlock();
}

enum status join_from_parent(struct bootstrap *bootstrap, const struct bootstrap *parent, const int *ranks, int count,
                             uint64_t child_id) {
  int rank = ranks != NULL ? 0 : parent->rank;
  while (ranks != NULL && ranks[rank] != parent->rank) rank++;
  const struct contact *own = &parent->peers[parent->rank].contact;
  uint64_t *ancestors = calloc((size_t)count, sizeof *ancestors);
  if (ancestors == NULL) return FAIL_NO_MEMORY("the table of ranks");
  enum status status =
      bootstrap_enroll(bootstrap, rank, count, hash_mix(own->token, child_id), &parent->endpoint.secret, &own->address);
  service_lock();
  bootstrap->ancestors = ancestors;
  for (int i = 0; i < count && status == STATUS_OK; i++) {
    const struct peer *old = &parent->peers[ranks != NULL ? ranks[i] : i];
    struct peer *peer = &bootstrap->peers[i];
    memcpy(peer->host, old->host, sizeof peer->host);
    peer->pid = old->pid;
    peer->contact = old->contact;
    peer->contact.token = hash_mix(old->contact.token, child_id);
    ancestors[i] = old->contact.token;
  }
  service_unlock();
  return status;
}
