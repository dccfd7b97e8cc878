#include "bootstrap/control.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/socket.h"
#include "bootstrap/connection.h"
#include "bootstrap/leave.h"
#include "bootstrap/peer_query.h"
#include "bootstrap/wait_chain.h"

// Ranks usually leave together, and then no repair is needed.
#define REPAIR_DELAY_NS (10 * MILLISECOND_NS)

static struct bootstrap *bootstrap_of(struct endpoint *endpoint) {
  return CONTAINER_OF(endpoint, struct bootstrap, endpoint);
}

static enum verdict_code admit(struct endpoint *endpoint, const struct hello *hello) {
  struct bootstrap *bootstrap = bootstrap_of(endpoint);
  if (hello->version != WIRE_VERSION) return VERDICT_WRONG_VERSION;
  int peer = (int)hello->rank;
  if (hello->purpose >= PURPOSE_CHECK_IN || hello->rank >= (uint32_t)bootstrap->ranks || peer == bootstrap->rank ||
      bootstrap->has_left || (error_slot_has(&bootstrap->first_error, STOP_REVOKED) && hello->purpose < LANES)) {
    return VERDICT_GONE;
  }
  if (bootstrap_make_table(bootstrap, hello->purpose) != STATUS_OK) {
    bootstrap_fail_locked(bootstrap, STATUS_SYSTEM);
    return VERDICT_GONE;
  }
  // When two ranks dial each other at once, the lower one's call goes through.
  const struct connection *own = bootstrap_connection(bootstrap, peer, hello->purpose);
  bool gives_way = own == NULL || own->phase == AWAITING_RETRY || (own->phase < OPEN && peer < bootstrap->rank);
  return gives_way ? VERDICT_WELCOME : VERDICT_LATER;
}

static bool opened(struct endpoint *endpoint, struct connection *connection) {
  struct bootstrap *bootstrap = bootstrap_of(endpoint);
  enum purpose purpose = connection->dial.purpose;
  struct connection **slot = &bootstrap->connections[purpose][connection->dial.peer];
  if (*slot != NULL && *slot != connection) connection_supersede(*slot, connection);
  *slot = connection;
  if (purpose != PURPOSE_CHECK_IN)
    connection->dial.contact.address = service_localise(bootstrap->peers[connection->dial.peer].contact.address);
  if (purpose == PURPOSE_CONTROL) {
    enum status status = connection_send(connection, MESSAGE_GREETING, NULL, 0);
    if (status == STATUS_OK) status = bootstrap_report_error(bootstrap, connection);
    if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
  }
  bootstrap_announce(bootstrap);
  return true;
}

static void note_absence(struct bootstrap *bootstrap, int rank, enum absence absence, int error) {
  struct peer *peer = &bootstrap->peers[rank];
  if (peer->absence == PRESENT || (peer->absence == ABSENT_UNREACHABLE && absence != ABSENT_UNREACHABLE)) {
    peer->absence = absence;
    peer->error = error;
  }
  if (bootstrap->link_table != NULL) link_table_mark_gone(bootstrap->link_table, rank);
  if (rank == bootstrap->uplink) {
    bootstrap->endpoint.alarm_ns = clock_now_ns() + REPAIR_DELAY_NS;
    service_wake_by(bootstrap->endpoint.alarm_ns);
  }
}

static bool add_to_inbox(struct bootstrap *bootstrap, int sender, const void *data, size_t bytes) {
  struct inbox_message *message = malloc(sizeof *message + bytes), **end = &bootstrap->inbox;
  if (message == NULL) {
    bootstrap_fail_locked(bootstrap, FAIL_NO_MEMORY("a control message"));
    return true;
  }
  *message = (struct inbox_message){.sender = sender, .bytes = bytes};
  memcpy(message->data, data, bytes);
  while (*end != NULL) end = &(*end)->next;
  *end = message;
  pthread_cond_broadcast(&bootstrap->changed);
  return true;
}

static bool received(struct endpoint *endpoint, struct connection *connection, enum message_kind kind, const void *data,
                     size_t bytes) {
  struct bootstrap *bootstrap = bootstrap_of(endpoint);
  int peer = connection->dial.peer;
  bool is_root = connection->dial.purpose == PURPOSE_CHECK_IN;
  if (kind == MESSAGE_CHILD && is_root && bytes == sizeof(struct contact) && bootstrap->child_count < MOST_CHILDREN) {
    memcpy(&bootstrap->children[bootstrap->child_count++], data, bytes);
    return true;
  }
  connection->is_greeted = true;
  if (kind == MESSAGE_ERROR) bootstrap_spread_error(bootstrap, error_report_read(data, bytes));
  if (kind == MESSAGE_DATA) return add_to_inbox(bootstrap, is_root ? from_root(peer) : peer, data, bytes);
  if (kind == MESSAGE_ERROR || kind == MESSAGE_GREETING) return true;
  if (is_root) return false;
  if (kind == MESSAGE_PEER_QUERY) return peer_query_answer(bootstrap, connection, data, bytes);
  if (kind == MESSAGE_REPORT) return peer_query_take_report(bootstrap, peer, data, bytes);
  if (kind == MESSAGE_PROBE) return wait_chain_take_probe(bootstrap, peer, data, bytes);
  if (kind == MESSAGE_PROBE_ANSWER) return wait_chain_take_answer(data, bytes);
  if (kind == MESSAGE_GOODBYE && bytes == sizeof(struct goodbye)) {
    struct goodbye goodbye;
    memcpy(&goodbye, data, sizeof goodbye);
    peer_query_take_goodbye(bootstrap, peer, &goodbye);
    for (int lane = 0; lane < LANES; lane++) {
      struct connection *lanes_socket = bootstrap_connection(bootstrap, peer, (enum purpose)lane);
      if (lanes_socket != NULL) connection_drain(lanes_socket);
    }
    note_absence(
        bootstrap, peer,
        goodbye.absence > PRESENT && goodbye.absence < ABSENCES ? (enum absence)goodbye.absence : ABSENT_EXITED, 0);
  }
  return false;
}

static bool has_gone(const struct peer *peer) {
  return peer->absence != PRESENT && peer->absence != ABSENT_UNREACHABLE;
}

static void lose_host(struct bootstrap *bootstrap, int peer, int error) {
  note_absence(bootstrap, peer, ABSENT_UNREACHABLE, error);
  bootstrap_fail_locked(
      bootstrap,
      FAIL_RANK(STATUS_REMOTE, peer,
                "%s is cut off: its host has not answered for %g s (TUTTI_HOST_TIMEOUT), as seen from rank %d",
                bootstrap_name_locked(bootstrap, peer).text, clock_seconds(bootstrap->timeouts.host_ns),
                bootstrap->rank));
}

static void control_ended(struct bootstrap *bootstrap, const struct connection *connection) {
  int peer = connection->dial.peer, error = connection->last_error;
  if (!connection->is_greeted || has_gone(&bootstrap->peers[peer])) {
    note_absence(bootstrap, peer, ABSENT_UNREACHABLE, error);
  } else if (socket_error_is_outage(error)) {
    lose_host(bootstrap, peer, error);
  } else {
    note_absence(bootstrap, peer, ABSENT_DEAD, 0);
    bootstrap_fail_locked(bootstrap, bootstrap_explain_absence_locked(bootstrap, peer));
  }
}

static void data_ended(struct bootstrap *bootstrap, const struct connection *connection) {
  int peer = connection->dial.peer;
  if (connection->watcher.fd < 0) {
    note_absence(bootstrap, peer, ABSENT_UNREACHABLE, connection->last_error);
  } else if (socket_error_is_outage(connection->last_error) && !has_gone(&bootstrap->peers[peer])) {
    lose_host(bootstrap, peer, connection->last_error);
  } else if (bootstrap->link_table != NULL) {
    bootstrap->peers[peer].has_closed_data = true;
    link_table_mark_gone(bootstrap->link_table, peer);
  }
}

// The root may have gone before it had answered all ranks, and those cannot tell their parents. So each looks for
// itself.
static void seek_children(struct bootstrap *bootstrap) {
  int end = tree_end(bootstrap->rank, bootstrap->ranks), index = 0;
  bootstrap->has_lost_root = true;
  for (int child = bootstrap->rank + 1; child < end; child = tree_end(child, bootstrap->ranks), index++) {
    if (bootstrap->peers[child].contact.token == 0) bootstrap->peers[child].contact = bootstrap->children[index];
  }
}

static void lose_root(struct bootstrap *bootstrap, const struct connection *connection, enum status status) {
  status_describe(HERE, 0, "cannot reach the root: %s", status_message());
  if (status == STATUS_REMOTE) {
    status_describe(HERE, 0,
                    "%s; the process at %s that made the unique id, usually rank 0, may have died or given up, or the "
                    "id has been used already, and each communicator needs a new one",
                    status_message(), address_format(&connection->dial.contact.address).text);
  }
  bootstrap_fail_locked(bootstrap, status);
}

// A rank that fails to make a child drops the dials that it has under way. Its failed_child tells why.
static bool is_abandoned_dial(const struct bootstrap *bootstrap, const struct connection *connection) {
  bool was_accepted = connection->dial.contact.token == 0;
  return was_accepted && !connection->is_greeted && bootstrap->ancestors != NULL;
}

static void dial_back(struct bootstrap *bootstrap, int peer) {
  bootstrap_hang_up(bootstrap, peer, PURPOSE_CONTROL);
  enum status status = bootstrap_contact(bootstrap, peer);
  if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
}

static void ended(struct endpoint *endpoint, struct connection *connection, enum status status) {
  struct bootstrap *bootstrap = bootstrap_of(endpoint);
  enum purpose purpose = connection->dial.purpose;
  int peer = connection->dial.peer;
  if (bootstrap->has_left) {
    // The process is still exiting, and its peers hang up in answer to its goodbye: that is no death of theirs.
  } else if (purpose == PURPOSE_CHECK_IN) {
    // Once it has answered, the root's process is free to go.
    if (!connection->is_greeted) lose_root(bootstrap, connection, status);
    if (connection->is_greeted && peer == 0) seek_children(bootstrap);
  } else if (status != STATUS_REMOTE) {
    bootstrap_blame_self(bootstrap);
    bootstrap_fail_locked(bootstrap, status);
  } else if (purpose == PURPOSE_CONTROL && is_abandoned_dial(bootstrap, connection)) {
    dial_back(bootstrap, peer);
    return;
  } else if (purpose == PURPOSE_CONTROL) {
    control_ended(bootstrap, connection);
  } else if (purpose != PURPOSE_ARENA) {
    data_ended(bootstrap, connection);
  }
  if (purpose_has_messages(purpose)) bootstrap_hang_up(bootstrap, peer, purpose);
  bootstrap_announce(bootstrap);
}

// Every rank but the lowest keeps a connection to a lower one, so the ranks that remain stay connected.
static void repair_tree(struct endpoint *endpoint) {
  struct bootstrap *bootstrap = bootstrap_of(endpoint);
  bootstrap->uplink = bootstrap->rank - 1;
  while (bootstrap->uplink >= 0 && bootstrap->peers[bootstrap->uplink].absence != PRESENT) bootstrap->uplink--;
  if (bootstrap->uplink < 0 || bootstrap->has_left) return;
  enum status status = bootstrap_contact(bootstrap, bootstrap->uplink);
  if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
}

static void starved(struct endpoint *endpoint) { bootstrap_fail_locked(bootstrap_of(endpoint), STATUS_SYSTEM); }

static int64_t exiting(struct endpoint *endpoint) { return leave_advance(bootstrap_of(endpoint), ABSENT_EXITED); }

const struct endpoint_ops control_ops = {admit, opened, received, ended, repair_tree, starved, exiting};
