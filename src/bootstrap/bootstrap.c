#include "bootstrap/bootstrap.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "bootstrap/connection.h"
#include "bootstrap/control.h"
#include "bootstrap/leave.h"
#include "bootstrap/root.h"

#define PARENT_CHECK_NS (20 * MILLISECOND_NS)

static int table_size(const struct bootstrap *bootstrap, enum purpose purpose) {
  return purpose == PURPOSE_CHECK_IN ? 2 : bootstrap->ranks;
}

enum status bootstrap_make_table(struct bootstrap *bootstrap, enum purpose purpose) {
  struct connection ***table = &bootstrap->connections[purpose];
  if (*table == NULL) *table = calloc((size_t)table_size(bootstrap, purpose), sizeof(struct connection *));
  return *table != NULL ? STATUS_OK : FAIL_NO_MEMORY("the table of connections");
}

struct connection *bootstrap_connection(const struct bootstrap *bootstrap, int peer, enum purpose purpose) {
  bool exists = bootstrap->connections[purpose] != NULL && peer < table_size(bootstrap, purpose);
  return exists ? bootstrap->connections[purpose][peer] : NULL;
}

void bootstrap_hang_up(struct bootstrap *bootstrap, int peer, enum purpose purpose) {
  struct connection *connection = bootstrap_connection(bootstrap, peer, purpose);
  if (connection != NULL) bootstrap->connections[purpose][peer] = NULL;
  connection_close(connection);
}

void bootstrap_announce(struct bootstrap *bootstrap) {
  pthread_cond_broadcast(&bootstrap->changed);
  if (bootstrap->link_table != NULL) link_table_wake(bootstrap->link_table);
}

void bootstrap_tell_all(struct bootstrap *bootstrap, enum purpose purpose, enum message_kind kind, const void *data,
                        size_t bytes) {
  for (int peer = 0; peer < table_size(bootstrap, purpose); peer++) {
    struct connection *connection = bootstrap_connection(bootstrap, peer, purpose);
    // Without memory for the message, the end of the connection has to tell the peer.
    if (connection != NULL && connection_send(connection, kind, data, bytes) != STATUS_OK)
      shutdown(connection->watcher.fd, SHUT_WR);
  }
}

void bootstrap_spread_error(struct bootstrap *bootstrap, enum status status) {
  if (!error_slot_set(&bootstrap->first_error, status)) return;
  bootstrap->has_spread_error = true;
  if (bootstrap->link_table != NULL) shm_host_mark_failed(&bootstrap->link_table->shm);
  roots_fail_for(&bootstrap->endpoint, &bootstrap->first_error.error);
  struct error_report report;
  size_t bytes = error_report_write(&bootstrap->first_error.error, &report);
  bootstrap_tell_all(bootstrap, PURPOSE_CONTROL, MESSAGE_ERROR, &report, bytes);
  bootstrap_tell_all(bootstrap, PURPOSE_CHECK_IN, MESSAGE_ERROR, &report, bytes);
  bootstrap_announce(bootstrap);
}

enum status bootstrap_report_error(const struct bootstrap *bootstrap, struct connection *connection) {
  struct error_report report;
  if (!bootstrap->has_spread_error) return STATUS_OK;
  return connection_send(connection, MESSAGE_ERROR, &report,
                         error_report_write(&bootstrap->first_error.error, &report));
}

void bootstrap_blame_self(const struct bootstrap *bootstrap) {
  status_prefix("%s", bootstrap_name_locked(bootstrap, bootstrap->rank).text);
  status_set_rank(bootstrap->rank);
}

void bootstrap_fail_locked(struct bootstrap *bootstrap, enum status status) {
  // Every rank will show this message, and a local failure does not say whose it is.
  bool is_local = status == STATUS_SYSTEM || status == STATUS_INTERNAL || status == STATUS_CUDA;
  if (is_local && status_rank() == NO_RANK && bootstrap->peers != NULL) bootstrap_blame_self(bootstrap);
  bootstrap_spread_error(bootstrap, status);
}

__attribute__((noinline)) void bootstrap_fail(struct bootstrap *bootstrap, enum status status) {
  service_lock();
  bootstrap_fail_locked(bootstrap, status);
  service_unlock();
}

void bootstrap_abort(struct bootstrap *bootstrap) {
  service_lock();
  error_slot_add(&bootstrap->first_error, STOP_ABORTED | STOP_REVOKED);
  error_slot_set(&bootstrap->first_error, FAIL(STATUS_USAGE, "the communicator was aborted"));
  bootstrap_announce(bootstrap);
  service_unlock();
}

void bootstrap_revoke(struct bootstrap *bootstrap) {
  service_lock();
  error_slot_add(&bootstrap->first_error, STOP_REVOKED);
  bootstrap_announce(bootstrap);
  service_unlock();
}

void bootstrap_stop_data(struct bootstrap *bootstrap) {
  service_lock();
  for (int64_t nap_ns; (nap_ns = leave_flush(bootstrap, ABSENT_ABORTED)) > 0;)
    service_await(&bootstrap->changed, clock_now_ns() + nap_ns);
  if (bootstrap->link_table != NULL) link_table_stop(bootstrap->link_table, false);
  for (int lane = 0; lane < LANES; lane++) {
    for (int peer = 0; bootstrap->connections[lane] != NULL && peer < bootstrap->ranks; peer++) {
      bootstrap_hang_up(bootstrap, peer, (enum purpose)lane);
    }
  }
  service_unlock();
}

struct rank_text bootstrap_name_locked(const struct bootstrap *bootstrap, int rank) {
  const struct peer *peer = &bootstrap->peers[rank];
  struct rank_text out;
  snprintf(out.text, sizeof out.text, peer->pid != 0 ? "rank %d (host %s, pid %d)" : "rank %d", rank, peer->host,
           peer->pid);
  return out;
}

struct rank_text bootstrap_name(struct bootstrap *bootstrap, int rank) {
  service_lock();
  struct rank_text name = bootstrap_name_locked(bootstrap, rank);
  service_unlock();
  return name;
}

enum status bootstrap_explain_absence_locked(const struct bootstrap *bootstrap, int rank) {
  static const char *const causes[ABSENCES] = {
      [PRESENT] = "has left: it died or exited, or destroyed, aborted or revoked the communicator",
      [ABSENT_DESTROYED] = "has destroyed the communicator",
      [ABSENT_ABORTED] = "has aborted the communicator",
      [ABSENT_EXITED] = "has exited",
      [ABSENT_DEAD] = "died",
  };
  const struct peer *peer = &bootstrap->peers[rank];
  struct rank_text name = bootstrap_name_locked(bootstrap, rank);
  if (peer->absence != ABSENT_UNREACHABLE)
    return FAIL_RANK(STATUS_REMOTE, rank, "%s %s", name.text, causes[peer->absence]);
  // No network lies between the processes of one host.
  if (peer->contact.locality == service_locality())
    return FAIL_RANK(STATUS_REMOTE, rank, "%s %s", name.text, causes[PRESENT]);
  status_describe(HERE, peer->error, "%s has left, or cannot be reached at %s", name.text,
                  address_format(&peer->contact.address).text);
  status_set_rank(rank);
  return STATUS_REMOTE;
}

enum status bootstrap_explain_absence(struct bootstrap *bootstrap, int rank) {
  service_lock();
  enum status status = bootstrap_explain_absence_locked(bootstrap, rank);
  service_unlock();
  return status;
}

void bootstrap_watch(struct bootstrap *bootstrap, int rank) {
  service_lock();
  const struct peer *peer = &bootstrap->peers[rank];
  // A rank in this process cannot die alone.
  if (peer->contact.local_name != bootstrap->peers[bootstrap->rank].contact.local_name) {
    enum status status = bootstrap_contact(bootstrap, rank);
    if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
  }
  service_unlock();
}

bool bootstrap_is_absence_explained(struct bootstrap *bootstrap, int rank) {
  service_lock();
  const struct peer *peer = &bootstrap->peers[rank];
  bool is_explained = peer->absence != PRESENT && (peer->absence != ABSENT_UNREACHABLE || peer->has_closed_data ||
                                                   socket_error_is_outage(peer->error) ||
                                                   shm_host_is_without_error(&bootstrap->link_table->shm, rank));
  service_unlock();
  return is_explained;
}

static void warn_of_slow_init(struct bootstrap *bootstrap, int peer) {
  bootstrap->warning_ns = NEVER_NS;
  NOTICE("rank %d has waited %g s in making a communicator for %s", bootstrap->rank,
         clock_seconds(bootstrap->timeouts.warning_ns),
         peer >= 0 ? bootstrap_name_locked(bootstrap, peer).text
                   : "the root, which answers when every rank has come" GROUPED_INIT_HINT);
}

enum status bootstrap_check(const struct bootstrap *bootstrap) {
  TRY(error_slot_check(&bootstrap->first_error, STOP_ERROR));
  return bootstrap->parent_error != NULL ? error_slot_check(bootstrap->parent_error, bootstrap->parent_reasons)
                                         : STATUS_OK;
}

enum status bootstrap_await(struct bootstrap *bootstrap, int peer) {
  TRY(bootstrap_check(bootstrap));
  if (peer >= 0 && bootstrap->peers[peer].absence != PRESENT) {
    enum status status = bootstrap_explain_absence_locked(bootstrap, peer);
    if (bootstrap->has_lost_root) status_prefix("the process that made the unique id has ended during init");
    return status;
  }
  int64_t now = clock_now_ns();
  if (now >= bootstrap->deadline_ns) {
    return FAIL(STATUS_TIMEOUT, "init timed out after %g s (TUTTI_INIT_TIMEOUT) waiting for %s",
                clock_seconds(bootstrap->timeouts.init_ns),
                peer >= 0 ? bootstrap_name_locked(bootstrap, peer).text : "the root");
  }
  if (now >= bootstrap->warning_ns) warn_of_slow_init(bootstrap, peer);
  int64_t until = bootstrap->warning_ns < bootstrap->deadline_ns ? bootstrap->warning_ns : bootstrap->deadline_ns;
  service_await(&bootstrap->changed, bootstrap->parent_error != NULL ? now + PARENT_CHECK_NS : until);
  return STATUS_OK;
}

enum status bootstrap_reach(struct bootstrap *bootstrap, int peer, enum purpose purpose, struct connection **out) {
  *out = bootstrap_connection(bootstrap, peer, purpose);
  if (*out != NULL || bootstrap->peers[peer].absence != PRESENT || bootstrap->peers[peer].contact.token == 0)
    return STATUS_OK;
  struct dial dial = {bootstrap->peers[peer].contact,
                      purpose,
                      bootstrap->rank,
                      peer,
                      .ancestor = bootstrap->ancestors != NULL ? bootstrap->ancestors[peer] : 0,
                      .secret = bootstrap->endpoint.secret};
  TRY(bootstrap_make_table(bootstrap, purpose));
  TRY(connection_dial(&bootstrap->endpoint, &dial, out));
  bootstrap->connections[purpose][peer] = *out;
  return STATUS_OK;
}

enum status bootstrap_contact(struct bootstrap *bootstrap, int peer) {
  struct connection *connection;
  return bootstrap_reach(bootstrap, peer, PURPOSE_CONTROL, &connection);
}

static enum readiness get_data_socket(void *context, int peer, int lane, struct drainable_socket **socket) {
  struct bootstrap *bootstrap = context;
  struct connection *connection = NULL;
  service_lock();
  enum status status = bootstrap_reach(bootstrap, peer, (enum purpose)lane, &connection);
  if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
  // A connection that the peer has closed may still hold its data.
  if (connection != NULL && connection->phase >= OPEN && connection->watcher.fd >= 0) *socket = &connection->data;
  bool is_hopeless = connection == NULL || connection->phase == ENDED;
  service_unlock();
  return *socket != NULL ? LINK_READY : is_hopeless ? LINK_PEER_CLOSED : LINK_BLOCKED;
}

void bootstrap_attach(struct bootstrap *bootstrap, struct link_table *link_table) {
  service_lock();
  link_table->dial = get_data_socket;
  link_table->dial_context = bootstrap;
  bootstrap->link_table = link_table;
  service_unlock();
}

enum status bootstrap_create(struct bootstrap_timeouts timeouts, struct bootstrap **out) {
  struct bootstrap *bootstrap = calloc(1, sizeof *bootstrap);
  if (bootstrap == NULL) return FAIL_NO_MEMORY("a communicator");
  bootstrap->timeouts = timeouts;
  bootstrap->deadline_ns = clock_now_ns() + timeouts.init_ns;
  bootstrap->warning_ns = clock_now_ns() + timeouts.warning_ns;
  bootstrap->waiting.awaited = bootstrap->uplink = -1;
  bootstrap_note_thread(bootstrap);
  thread_init_condition(&bootstrap->changed);
  *out = bootstrap;
  return STATUS_OK;
}

enum status bootstrap_enroll(struct bootstrap *bootstrap, int rank, int ranks, uint64_t token,
                             const struct secret *secret, const union address *interface) {
  struct peer *peers = calloc((size_t)ranks, sizeof *peers);
  if (peers == NULL) return FAIL_NO_MEMORY("the table of ranks");
  struct peer *self = peers + rank;
  host_name(self->host);
  self->pid = getpid();
  service_lock();
  bootstrap->peers = peers;
  bootstrap->rank = rank;
  bootstrap->ranks = ranks;
  bootstrap->uplink = rank > 0 ? tree_parent(rank) : -1;
  bootstrap->endpoint =
      (struct endpoint){&control_ops, token, .secret = *secret, .host_timeout_ns = bootstrap->timeouts.host_ns};
  enum status status = service_enroll(&bootstrap->endpoint);
  if (status == STATUS_OK) status = service_contact(interface, &self->contact);
  self->contact.token = token;
  service_unlock();
  return status;
}

void bootstrap_destroy(struct bootstrap *bootstrap, enum absence why) {
  if (bootstrap == NULL) return;
  service_lock();
  for (int64_t nap_ns; (nap_ns = leave_advance(bootstrap, why)) > 0;)
    service_await(&bootstrap->changed, clock_now_ns() + nap_ns);
  roots_forget(&bootstrap->endpoint);
  service_withdraw(&bootstrap->endpoint);
  service_unlock();
  for (struct inbox_message *message = bootstrap->inbox, *next; message != NULL; message = next) {
    next = message->next;
    free(message);
  }
  for (struct peer_status *status = bootstrap->peer_statuses, *next; status != NULL; status = next) {
    next = status->next;
    free(status);
  }
  for (int purpose = 0; purpose < PURPOSES; purpose++) free(bootstrap->connections[purpose]);
  pthread_cond_destroy(&bootstrap->changed);
  free(bootstrap->ancestors);
  free(bootstrap->peers);
  free(bootstrap);
}
