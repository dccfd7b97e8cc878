#include "boot/member.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"
#include "boot/connection.h"
#include "boot/inquiry.h"

// Ranks usually leave together, and then no repair is needed.
#define REPAIR_DELAY_NS (10 * MILLISECOND_NS)
#define GUARDIAN_CHECK_NS (20 * MILLISECOND_NS)

static struct member *member_of(struct recipient *recipient) {
  return CONTAINER_OF(recipient, struct member, recipient);
}

static int table_size(const struct member *member, enum purpose purpose) {
  return purpose == PURPOSE_CHECK_IN ? 2 : member->ranks;
}

enum status member_make_table(struct member *member, enum purpose purpose) {
  struct connection ***table = &member->connections[purpose];
  if (*table == NULL) *table = calloc((size_t)table_size(member, purpose), sizeof(struct connection *));
  return *table != NULL ? STATUS_OK : FAIL_NO_MEMORY("the table of connections");
}

static struct connection *connection_to(const struct member *member, int peer, enum purpose purpose) {
  bool exists = member->connections[purpose] != NULL && peer < table_size(member, purpose);
  return exists ? member->connections[purpose][peer] : NULL;
}

void member_hang_up(struct member *member, int peer, enum purpose purpose) {
  struct connection *connection = connection_to(member, peer, purpose);
  if (connection != NULL) member->connections[purpose][peer] = NULL;
  connection_close(connection);
}

static void announce(struct member *member) {
  pthread_cond_broadcast(&member->changed);
  if (member->fabric != NULL) fabric_wake(member->fabric);
}

// Best effort: a peer that misses this sees the connection end.
static void tell_all(struct member *member, enum purpose purpose, enum message_kind kind, const void *data,
                     size_t bytes) {
  for (int peer = 0; peer < table_size(member, purpose); peer++) {
    struct connection *connection = connection_to(member, peer, purpose);
    if (connection != NULL && connection_send(connection, kind, data, bytes) != STATUS_OK) return;
  }
}

static size_t write_report(const struct failure *failure, struct fault_report *out) {
  out->status = failure->status;
  memcpy(out->text, failure->message, sizeof out->text);
  return offsetof(struct fault_report, text) + strlen(out->text);
}

void member_fail_locked(struct member *member, enum status status) {
  fault_raise(&member->halted, status);
  if (!fault_raise(&member->broken, status)) return;
  struct fault_report report;
  size_t bytes = write_report(&member->broken.failure, &report);
  tell_all(member, PURPOSE_CONTROL, MESSAGE_FAULT, &report, bytes);
  tell_all(member, PURPOSE_CHECK_IN, MESSAGE_FAULT, &report, bytes);
  announce(member);
}

void member_fail(struct member *member, enum status status) {
  service_lock();
  member_fail_locked(member, status);
  service_unlock();
}

void member_abort(struct member *member) {
  service_lock();
  member->is_revoked = true;
  fault_raise(&member->halted, STATUS_USAGE);
  fault_raise(&member->broken, STATUS_USAGE);
  announce(member);
  service_unlock();
}

void member_revoke(struct member *member) {
  service_lock();
  member->is_revoked = true;
  fault_raise(&member->halted, STATUS_USAGE);
  announce(member);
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

static enum status explain_absence(const struct member *member, int rank) {
  static const char *const causes[ABSENCES] = {
      [PRESENT] = "has left: it exited, or destroyed, aborted or revoked the communicator",
      [ABSENT_DESTROYED] = "has destroyed the communicator",
      [ABSENT_ABORTED] = "has aborted the communicator",
      [ABSENT_EXITED] = "has exited",
      [ABSENT_DEAD] = "died",
  };
  const struct peer *peer = &member->peers[rank];
  struct rank_text name = member_name_locked(member, rank);
  if (peer->absence != ABSENT_UNREACHABLE) return FAIL(STATUS_REMOTE, "%s %s", name.text, causes[peer->absence]);
  status_describe(HERE, peer->error, "%s has left, or cannot be reached at %s", name.text,
                  address_format(&peer->contact.address).text);
  return STATUS_REMOTE;
}

enum status member_explain_absence(struct member *member, int rank) {
  service_lock();
  enum status status = explain_absence(member, rank);
  service_unlock();
  return status;
}

enum status member_await(struct member *member, int peer) {
  TRY(fault_check(&member->broken));
  if (peer >= 0 && member->peers[peer].absence != PRESENT) return explain_absence(member, peer);
  if (clock_now_ns() >= member->deadline_ns) {
    return FAIL(STATUS_TIMEOUT, "init timed out after %g s (TUTTI_INIT_TIMEOUT) waiting for %s",
                clock_seconds(member->timeouts.init_ns),
                peer >= 0 ? member_name_locked(member, peer).text : "the root");
  }
  if (member->guardian != NULL) TRY(fault_check(member->guardian));
  service_await(&member->changed, member->guardian != NULL ? clock_now_ns() + GUARDIAN_CHECK_NS : member->deadline_ns);
  return STATUS_OK;
}

enum status member_reach(struct member *member, int peer, enum purpose purpose, struct connection **out) {
  *out = connection_to(member, peer, purpose);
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

static enum verdict_code admit(struct recipient *recipient, const struct hello *hello) {
  struct member *member = member_of(recipient);
  if (hello->version != WIRE_VERSION) return VERDICT_WRONG_VERSION;
  int peer = (int)hello->rank;
  if (hello->purpose >= PURPOSE_CHECK_IN || hello->rank >= (uint32_t)member->ranks || peer == member->rank ||
      member->has_left || (member->is_revoked && hello->purpose < LANES)) {
    return VERDICT_GONE;
  }
  if (member_make_table(member, hello->purpose) != STATUS_OK) {
    member_fail_locked(member, STATUS_SYSTEM);
    return VERDICT_GONE;
  }
  // When two ranks dial each other at once, the lower one's call goes through.
  const struct connection *own = connection_to(member, peer, hello->purpose);
  return own == NULL || (own->phase < OPEN && peer < member->rank) ? VERDICT_WELCOME : VERDICT_LATER;
}

static bool opened(struct recipient *recipient, struct connection *connection) {
  struct member *member = member_of(recipient);
  enum purpose purpose = connection->dial.purpose;
  struct connection **slot = &member->connections[purpose][connection->dial.peer];
  if (*slot != NULL && *slot != connection) connection_supersede(*slot, connection);
  *slot = connection;
  // Not on data sockets: there, the timeout would also fire while a stopped peer's window is full.
  if (purpose_has_messages(purpose)) socket_keep_alive(connection->watcher.fd, member->timeouts.host_ns);
  if (purpose == PURPOSE_CONTROL) {
    enum status status = connection_send(connection, MESSAGE_GREETING, NULL, 0);
    if (status == STATUS_OK && !member->is_revoked && fault_check(&member->broken) != STATUS_OK) {
      struct fault_report report;
      status = connection_send(connection, MESSAGE_FAULT, &report, write_report(&member->broken.failure, &report));
    }
    if (status != STATUS_OK) member_fail_locked(member, status);
  }
  announce(member);
  return true;
}

static void note_absence(struct member *member, int rank, enum absence absence, int error) {
  struct peer *peer = &member->peers[rank];
  if (peer->absence == PRESENT || (peer->absence == ABSENT_UNREACHABLE && absence != ABSENT_UNREACHABLE)) {
    peer->absence = absence;
    peer->error = error;
  }
  if (member->fabric != NULL) fabric_mark_gone(member->fabric, rank);
  if (rank == member->uplink) {
    member->recipient.alarm_ns = clock_now_ns() + REPAIR_DELAY_NS;
    service_wake_by(member->recipient.alarm_ns);
  }
}

static bool keep_mail(struct member *member, int sender, const void *data, size_t bytes) {
  struct mail *mail = malloc(sizeof *mail + bytes), **end = &member->mail;
  if (mail == NULL) {
    member_fail_locked(member, FAIL_NO_MEMORY("a control message"));
    return true;
  }
  *mail = (struct mail){.sender = sender, .bytes = bytes};
  memcpy(mail->data, data, bytes);
  while (*end != NULL) end = &(*end)->next;
  *end = mail;
  pthread_cond_broadcast(&member->changed);
  return true;
}

static bool received(struct recipient *recipient, struct connection *connection, enum message_kind kind,
                     const void *data, size_t bytes) {
  struct member *member = member_of(recipient);
  int peer = connection->dial.peer;
  bool is_root = connection->dial.purpose == PURPOSE_CHECK_IN;
  connection->is_greeted = true;
  if (kind == MESSAGE_FAULT) member_fail_locked(member, fault_report_read(data, bytes));
  if (kind == MESSAGE_MAIL) return keep_mail(member, is_root ? from_root(peer) : peer, data, bytes);
  if (kind == MESSAGE_FAULT || kind == MESSAGE_GREETING) return true;
  if (is_root) return false;
  if (kind == MESSAGE_INQUIRY) return inquiry_answer(member, connection, data, bytes);
  if (kind == MESSAGE_REPORT) return inquiry_take_report(member, peer, data, bytes);
  if (kind == MESSAGE_GOODBYE && bytes == sizeof(struct goodbye)) {
    struct goodbye goodbye;
    memcpy(&goodbye, data, sizeof goodbye);
    inquiry_take_goodbye(member, peer, &goodbye);
    note_absence(member, peer,
                 goodbye.absence > PRESENT && goodbye.absence < ABSENCES ? goodbye.absence : ABSENT_EXITED, 0);
  }
  return false;
}

static void control_ended(struct member *member, const struct connection *connection) {
  int peer = connection->dial.peer, error = connection->last_error;
  enum absence known = member->peers[peer].absence;
  if (!connection->is_greeted || (known != PRESENT && known != ABSENT_UNREACHABLE)) {
    note_absence(member, peer, ABSENT_UNREACHABLE, error);
  } else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH) {
    note_absence(member, peer, ABSENT_UNREACHABLE, error);
    member_fail_locked(member,
                       FAIL(STATUS_REMOTE, "%s is cut off: its host has not answered for %g s (TUTTI_HOST_TIMEOUT)",
                            member_name_locked(member, peer).text, clock_seconds(member->timeouts.host_ns)));
  } else {
    note_absence(member, peer, ABSENT_DEAD, 0);
    member_fail_locked(member, explain_absence(member, peer));
  }
}

static void ended(struct recipient *recipient, struct connection *connection, enum status status) {
  struct member *member = member_of(recipient);
  enum purpose purpose = connection->dial.purpose;
  int peer = connection->dial.peer;
  if (purpose == PURPOSE_CHECK_IN) {
    // Once it has answered, the root's process is free to go.
    if (!connection->is_greeted)
      member_fail_locked(member, FAIL(status, "cannot reach the root: %s", status_message()));
  } else if (status != STATUS_REMOTE) {
    member_fail_locked(member, FAIL(status, "rank %d: %s", member->rank, status_message()));
  } else if (purpose == PURPOSE_CONTROL) {
    control_ended(member, connection);
  } else if (purpose != PURPOSE_ARENA && connection->watcher.fd < 0) {
    note_absence(member, peer, ABSENT_UNREACHABLE, connection->last_error);
  } else if (purpose != PURPOSE_ARENA && member->fabric != NULL) {
    fabric_mark_gone(member->fabric, peer);
  }
  if (purpose_has_messages(purpose)) member_hang_up(member, peer, purpose);
  announce(member);
}

// Every rank but the lowest keeps a connection to a lower one, so the ranks that remain stay connected.
static void repair_tree(struct recipient *recipient) {
  struct member *member = member_of(recipient);
  member->uplink = member->rank - 1;
  while (member->uplink >= 0 && member->peers[member->uplink].absence != PRESENT) member->uplink--;
  if (member->uplink < 0 || member->has_left) return;
  enum status status = member_reach(member, member->uplink, PURPOSE_CONTROL, &(struct connection *){NULL});
  if (status != STATUS_OK) member_fail_locked(member, status);
}

static void starved(struct recipient *recipient) {
  struct member *member = member_of(recipient);
  member_fail_locked(member, FAIL(STATUS_SYSTEM, "rank %d: %s", member->rank, status_message()));
}

static void leave(struct member *member, enum absence why) {
  if (member->has_left) return;
  member->has_left = true;
  struct goodbye goodbye = {.absence = why, .latest = journal_latest(&member->journal)};
  for (uint64_t back = 0; back < GOODBYE_CALLS; back++)
    journal_find(&member->journal, goodbye.latest - back, &goodbye.calls[back]);
  tell_all(member, PURPOSE_CONTROL, MESSAGE_GOODBYE, &goodbye, sizeof goodbye);
  if (member->fabric != NULL) fabric_leave(member->fabric);
}

static void exiting(struct recipient *recipient) { leave(member_of(recipient), ABSENT_EXITED); }

static const struct recipient_ops member_ops = {admit, opened, received, ended, repair_tree, starved, exiting};

enum status member_create(struct member_timeouts timeouts, struct member **out) {
  struct member *member = calloc(1, sizeof *member);
  if (member == NULL) return FAIL_NO_MEMORY("a communicator");
  member->timeouts = timeouts;
  member->deadline_ns = clock_now_ns() + timeouts.init_ns;
  member->waiting.awaited = member->uplink = -1;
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
  struct peer *peers = calloc((size_t)ranks, sizeof *peers), *self = peers + rank;
  if (peers == NULL) return FAIL_NO_MEMORY("the table of ranks");
  host_name(self->host);
  self->pid = getpid();
  service_lock();
  member->peers = peers;
  member->rank = rank;
  member->ranks = ranks;
  member->uplink = rank > 0 ? tree_parent(rank) : -1;
  member->recipient = (struct recipient){&member_ops, token, .secret = *secret};
  enum status status = service_enroll(&member->recipient);
  if (status == STATUS_OK) status = service_contact(interface, &self->contact);
  self->contact.token = token;
  service_unlock();
  return status;
}

void member_destroy(struct member *member, enum absence why) {
  if (member == NULL) return;
  service_lock();
  leave(member, why);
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
