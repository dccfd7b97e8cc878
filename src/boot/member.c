#include "boot/member.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "boot/connection.h"
#include "boot/control.h"

#define GUARDIAN_CHECK_NS (20 * MILLISECOND_NS)

static int table_size(const struct member *member, enum purpose purpose) {
  return purpose == PURPOSE_CHECK_IN ? 2 : member->ranks;
}

enum status member_make_table(struct member *member, enum purpose purpose) {
  struct connection ***table = &member->connections[purpose];
  if (*table == NULL) *table = calloc((size_t)table_size(member, purpose), sizeof(struct connection *));
  return *table != NULL ? STATUS_OK : FAIL_NO_MEMORY("the table of connections");
}

struct connection *member_connection(const struct member *member, int peer, enum purpose purpose) {
  bool exists = member->connections[purpose] != NULL && peer < table_size(member, purpose);
  return exists ? member->connections[purpose][peer] : NULL;
}

void member_hang_up(struct member *member, int peer, enum purpose purpose) {
  struct connection *connection = member_connection(member, peer, purpose);
  if (connection != NULL) member->connections[purpose][peer] = NULL;
  connection_close(connection);
}

void member_announce(struct member *member) {
  pthread_cond_broadcast(&member->changed);
  if (member->fabric != NULL) fabric_wake(member->fabric);
}

void member_tell_all(struct member *member, enum purpose purpose, enum message_kind kind, const void *data,
                     size_t bytes) {
  for (int peer = 0; peer < table_size(member, purpose); peer++) {
    struct connection *connection = member_connection(member, peer, purpose);
    // Without memory for the message, the end of the connection has to tell the peer.
    if (connection != NULL && connection_send(connection, kind, data, bytes) != STATUS_OK)
      shutdown(connection->watcher.fd, SHUT_WR);
  }
}

void member_spread_failure(struct member *member, enum status status) {
  fault_raise(&member->halted, status);
  if (!fault_raise(&member->broken, status)) return;
  struct fault_report report;
  size_t bytes = control_write_report(&member->broken.failure, &report);
  member_tell_all(member, PURPOSE_CONTROL, MESSAGE_FAULT, &report, bytes);
  member_tell_all(member, PURPOSE_CHECK_IN, MESSAGE_FAULT, &report, bytes);
  member_announce(member);
}

void member_fail_locked(struct member *member, enum status status) {
  // Every rank will show this message, and a shortage does not say whose it is.
  bool is_anonymous = (status == STATUS_SYSTEM || status == STATUS_INTERNAL) && member->peers != NULL &&
                      strncmp(status_message(), "rank ", strlen("rank ")) != 0;
  if (is_anonymous)
    status_describe(status_site(), 0, "%s: %s", member_name_locked(member, member->rank).text, status_message());
  member_spread_failure(member, status);
}

void member_fail(struct member *member, enum status status) {
  service_lock();
  member_fail_locked(member, status);
  service_unlock();
}

void member_abort(struct member *member) {
  service_lock();
  member->is_aborted = member->is_revoked = true;
  fault_raise(&member->halted, STATUS_USAGE);
  fault_raise(&member->broken, STATUS_USAGE);
  member_announce(member);
  service_unlock();
}

void member_revoke(struct member *member) {
  service_lock();
  member->is_revoked = true;
  fault_raise(&member->halted, STATUS_USAGE);
  member_announce(member);
  service_unlock();
}

void member_stop_data(struct member *member) {
  service_lock();
  if (member->fabric != NULL) fabric_leave(member->fabric);
  for (int lane = 0; lane < LANES; lane++) {
    for (int peer = 0; member->connections[lane] != NULL && peer < member->ranks; peer++) {
      member_hang_up(member, peer, (enum purpose)lane);
    }
  }
  service_unlock();
}

struct rank_text member_name_locked(const struct member *member, int rank) {
  const struct peer *peer = &member->peers[rank];
  struct rank_text out;
  snprintf(out.text, sizeof out.text, peer->pid != 0 ? "rank %d (host %s, pid %d)" : "rank %d", rank, peer->host,
           peer->pid);
  return out;
}

struct rank_text member_name(struct member *member, int rank) {
  service_lock();
  struct rank_text name = member_name_locked(member, rank);
  service_unlock();
  return name;
}

enum status member_explain_absence_locked(const struct member *member, int rank) {
  static const char *const causes[ABSENCES] = {
      [PRESENT] = "has left: it died or exited, or destroyed, aborted or revoked the communicator",
      [ABSENT_DESTROYED] = "has destroyed the communicator",
      [ABSENT_ABORTED] = "has aborted the communicator",
      [ABSENT_EXITED] = "has exited",
      [ABSENT_DEAD] = "died",
  };
  const struct peer *peer = &member->peers[rank];
  struct rank_text name = member_name_locked(member, rank);
  if (peer->absence != ABSENT_UNREACHABLE) return FAIL(STATUS_REMOTE, "%s %s", name.text, causes[peer->absence]);
  // No network lies between the processes of one host.
  if (peer->contact.locality == service_locality()) return FAIL(STATUS_REMOTE, "%s %s", name.text, causes[PRESENT]);
  status_describe(HERE, peer->error, "%s has left, or cannot be reached at %s", name.text,
                  address_format(&peer->contact.address).text);
  return STATUS_REMOTE;
}

enum status member_explain_absence(struct member *member, int rank) {
  service_lock();
  enum status status = member_explain_absence_locked(member, rank);
  service_unlock();
  return status;
}

void member_watch(struct member *member, int rank) {
  service_lock();
  const struct peer *peer = &member->peers[rank];
  // A rank in this process cannot die alone.
  if (peer->contact.local_name != member->peers[member->rank].contact.local_name) {
    enum status status = member_reach(member, rank, PURPOSE_CONTROL, &(struct connection *){NULL});
    if (status != STATUS_OK) member_fail_locked(member, status);
  }
  service_unlock();
}

bool member_knows_absence(struct member *member, int rank) {
  service_lock();
  bool is_known = member->peers[rank].absence != PRESENT;
  service_unlock();
  return is_known;
}

static void warn_of_slow_init(struct member *member, int peer) {
  member->warning_ns = NEVER_NS;
  NOTICE("rank %d has waited %g s in making a communicator for %s", member->rank,
         clock_seconds(member->timeouts.warning_ns),
         peer >= 0 ? member_name_locked(member, peer).text
                   : "the root, which answers when every rank has come" GROUPED_INIT_HINT);
}

enum status member_await(struct member *member, int peer) {
  TRY(fault_check(&member->broken));
  if (member->guardian != NULL) TRY(fault_check(member->guardian));
  if (peer >= 0 && member->peers[peer].absence != PRESENT) return member_explain_absence_locked(member, peer);
  int64_t now = clock_now_ns();
  if (now >= member->deadline_ns) {
    return FAIL(STATUS_TIMEOUT, "init timed out after %g s (TUTTI_INIT_TIMEOUT) waiting for %s",
                clock_seconds(member->timeouts.init_ns),
                peer >= 0 ? member_name_locked(member, peer).text : "the root");
  }
  if (now >= member->warning_ns) warn_of_slow_init(member, peer);
  int64_t until = member->warning_ns < member->deadline_ns ? member->warning_ns : member->deadline_ns;
  service_await(&member->changed, member->guardian != NULL ? now + GUARDIAN_CHECK_NS : until);
  return STATUS_OK;
}

enum status member_reach(struct member *member, int peer, enum purpose purpose, struct connection **out) {
  *out = member_connection(member, peer, purpose);
  if (*out != NULL || member->peers[peer].absence != PRESENT || member->peers[peer].contact.token == 0)
    return STATUS_OK;
  struct dial dial = {member->peers[peer].contact,
                      purpose,
                      member->rank,
                      peer,
                      .ancestor = member->ancestors != NULL ? member->ancestors[peer] : 0,
                      .secret = member->recipient.secret};
  TRY(member_make_table(member, purpose));
  TRY(connection_dial(&member->recipient, &dial, out));
  member->connections[purpose][peer] = *out;
  return STATUS_OK;
}

static enum readiness lend_socket(void *context, int peer, int lane, int *fd) {
  struct member *member = context;
  struct connection *connection = NULL;
  service_lock();
  enum status status = member_reach(member, peer, (enum purpose)lane, &connection);
  if (status != STATUS_OK) member_fail_locked(member, status);
  // A connection that the peer has closed may still hold its data.
  if (connection != NULL && connection->phase >= OPEN) *fd = connection->watcher.fd;
  bool is_hopeless = connection == NULL || connection->phase == ENDED;
  service_unlock();
  return *fd >= 0 ? LINK_READY : is_hopeless ? LINK_DESERTED : LINK_BLOCKED;
}

void member_attach(struct member *member, struct fabric *fabric) {
  service_lock();
  fabric->dial = lend_socket;
  fabric->dial_context = member;
  member->fabric = fabric;
  service_unlock();
}

enum status member_create(struct member_timeouts timeouts, struct member **out) {
  struct member *member = calloc(1, sizeof *member);
  if (member == NULL) return FAIL_NO_MEMORY("a communicator");
  member->timeouts = timeouts;
  member->deadline_ns = clock_now_ns() + timeouts.init_ns;
  member->warning_ns = clock_now_ns() + timeouts.warning_ns;
  member->waiting.awaited = member->uplink = -1;
  member_note_thread(member);
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&member->changed, &attributes);
  pthread_condattr_destroy(&attributes);
  *out = member;
  return STATUS_OK;
}

enum status member_enroll(struct member *member, int rank, int ranks, uint64_t token, const struct secret *secret,
                          const union address *interface) {
  struct peer *peers = calloc((size_t)ranks, sizeof *peers);
  if (peers == NULL) return FAIL_NO_MEMORY("the table of ranks");
  struct peer *self = peers + rank;
  host_name(self->host);
  self->pid = getpid();
  service_lock();
  member->peers = peers;
  member->rank = rank;
  member->ranks = ranks;
  member->uplink = rank > 0 ? tree_parent(rank) : -1;
  member->recipient = (struct recipient){&control_ops, token, .secret = *secret};
  enum status status = service_enroll(&member->recipient);
  if (status == STATUS_OK) status = service_contact(interface, &self->contact);
  self->contact.token = token;
  service_unlock();
  return status;
}

void member_destroy(struct member *member, enum absence why) {
  if (member == NULL) return;
  service_lock();
  control_leave(member, why);
  service_withdraw(&member->recipient);
  service_unlock();
  for (struct mail *mail = member->mail, *next; mail != NULL; mail = next) {
    next = mail->next;
    free(mail);
  }
  for (struct testimony *testimony = member->testimonies, *next; testimony != NULL; testimony = next) {
    next = testimony->next;
    free(testimony);
  }
  for (int purpose = 0; purpose < PURPOSES; purpose++) free(member->connections[purpose]);
  pthread_cond_destroy(&member->changed);
  free(member->ancestors);
  free(member->peers);
  free(member);
}
