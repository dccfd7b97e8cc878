#include "boot/control.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/socket.h"
#include "boot/connection.h"
#include "boot/inquiry.h"
#include "boot/wait_chain.h"

// Ranks usually leave together, and then no repair is needed.
#define REPAIR_DELAY_NS (10 * MILLISECOND_NS)

static struct member *member_of(struct recipient *recipient) {
  return CONTAINER_OF(recipient, struct member, recipient);
}

size_t control_write_report(const struct failure *failure, struct fault_report *out) {
  out->status = failure->status;
  memcpy(out->text, failure->message, sizeof out->text);
  return offsetof(struct fault_report, text) + strlen(out->text);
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
  const struct connection *own = member_connection(member, peer, hello->purpose);
  bool gives_way = own == NULL || own->phase == AWAITING_RETRY || (own->phase < OPEN && peer < member->rank);
  return gives_way ? VERDICT_WELCOME : VERDICT_LATER;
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
    if (status == STATUS_OK && !member->is_aborted && fault_check(&member->broken) != STATUS_OK) {
      struct fault_report report;
      status =
          connection_send(connection, MESSAGE_FAULT, &report, control_write_report(&member->broken.failure, &report));
    }
    if (status != STATUS_OK) member_fail_locked(member, status);
  }
  member_announce(member);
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
  if (kind == MESSAGE_FAULT) member_spread_failure(member, fault_report_read(data, bytes));
  if (kind == MESSAGE_MAIL) return keep_mail(member, is_root ? from_root(peer) : peer, data, bytes);
  if (kind == MESSAGE_FAULT || kind == MESSAGE_GREETING) return true;
  if (is_root) return false;
  if (kind == MESSAGE_INQUIRY) return inquiry_answer(member, connection, data, bytes);
  if (kind == MESSAGE_REPORT) return inquiry_take_report(member, peer, data, bytes);
  if (kind == MESSAGE_PROBE) return wait_chain_take_probe(member, peer, data, bytes);
  if (kind == MESSAGE_PROBE_ANSWER) return wait_chain_take_answer(data, bytes);
  if (kind == MESSAGE_GOODBYE && bytes == sizeof(struct goodbye)) {
    struct goodbye goodbye;
    memcpy(&goodbye, data, sizeof goodbye);
    inquiry_take_goodbye(member, peer, &goodbye);
    note_absence(
        member, peer,
        goodbye.absence > PRESENT && goodbye.absence < ABSENCES ? (enum absence)goodbye.absence : ABSENT_EXITED, 0);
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
    member_fail_locked(member, member_explain_absence_locked(member, peer));
  }
}

static void lose_root(struct member *member, const struct connection *connection, enum status status) {
  status_describe(HERE, 0, "cannot reach the root: %s", status_message());
  if (status == STATUS_REMOTE) {
    status_describe(HERE, 0,
                    "%s; the process at %s that made the unique id, usually rank 0, may have died or given up, or the "
                    "id has been used already, and each communicator needs a new one",
                    status_message(), address_format(&connection->dial.contact.address).text);
  }
  member_fail_locked(member, status);
}

// A rank that fails to make a descendant drops the dials that it has under way. Its tombstone tells why.
static bool is_abandoned_dial(const struct member *member, const struct connection *connection) {
  bool was_accepted = connection->dial.contact.token == 0;
  return was_accepted && !connection->is_greeted && member->ancestors != NULL;
}

static void dial_back(struct member *member, int peer) {
  member_hang_up(member, peer, PURPOSE_CONTROL);
  enum status status = member_reach(member, peer, PURPOSE_CONTROL, &(struct connection *){NULL});
  if (status != STATUS_OK) member_fail_locked(member, status);
}

static void ended(struct recipient *recipient, struct connection *connection, enum status status) {
  struct member *member = member_of(recipient);
  enum purpose purpose = connection->dial.purpose;
  int peer = connection->dial.peer;
  if (member->has_left) {
    // The process is still exiting, and its peers hang up in answer to its goodbye: that is no death of theirs.
  } else if (purpose == PURPOSE_CHECK_IN) {
    // Once it has answered, the root's process is free to go.
    if (!connection->is_greeted) lose_root(member, connection, status);
  } else if (status != STATUS_REMOTE) {
    member_fail_locked(member, FAIL(status, "%s: %s", member_name_locked(member, member->rank).text, status_message()));
  } else if (purpose == PURPOSE_CONTROL && is_abandoned_dial(member, connection)) {
    dial_back(member, peer);
    return;
  } else if (purpose == PURPOSE_CONTROL) {
    control_ended(member, connection);
  } else if (purpose != PURPOSE_ARENA && connection->watcher.fd < 0) {
    note_absence(member, peer, ABSENT_UNREACHABLE, connection->last_error);
  } else if (purpose != PURPOSE_ARENA && member->fabric != NULL) {
    fabric_mark_gone(member->fabric, peer);
  }
  if (purpose_has_messages(purpose)) member_hang_up(member, peer, purpose);
  member_announce(member);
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

static void starved(struct recipient *recipient) { member_fail_locked(member_of(recipient), STATUS_SYSTEM); }

void control_leave(struct member *member, enum absence why) {
  if (member->has_left) return;
  member->has_left = true;
  struct goodbye goodbye = {.absence = why, .latest = journal_latest(&member->journal)};
  for (uint64_t back = 0; back < GOODBYE_CALLS; back++)
    journal_find(&member->journal, goodbye.latest - back, &goodbye.calls[back]);
  member_tell_all(member, PURPOSE_CONTROL, MESSAGE_GOODBYE, &goodbye, sizeof goodbye);
  if (member->fabric != NULL) fabric_leave(member->fabric);
}

static void exiting(struct recipient *recipient) { control_leave(member_of(recipient), ABSENT_EXITED); }

const struct recipient_ops control_ops = {admit, opened, received, ended, repair_tree, starved, exiting};
