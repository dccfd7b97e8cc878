#include "bootstrap/peer_query.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "bootstrap/connection.h"

// NULL if memory has run out, which only costs a diagnosis.
static struct peer_status *peer_status_of(struct bootstrap *bootstrap, int rank) {
  struct peer_status *peer_status = bootstrap->peer_statuses;
  while (peer_status != NULL && peer_status->rank != rank) peer_status = peer_status->next;
  if (peer_status == NULL && (peer_status = malloc(sizeof *peer_status)) != NULL) {
    *peer_status = (struct peer_status){.next = bootstrap->peer_statuses, .rank = rank};
    bootstrap->peer_statuses = peer_status;
  }
  return peer_status;
}

bool peer_query_poll(struct bootstrap *bootstrap, int rank, uint64_t number, struct answer *out) {
  service_lock();
  struct peer_status *peer_status = peer_status_of(bootstrap, rank);
  struct connection *connection = NULL;
  bool is_answered = peer_status != NULL && peer_status->is_answered;
  if (is_answered) {
    *out = peer_status->answer;
    peer_status->is_answered = false;
  }
  // One question at a time, or they would pile up at a stopped rank.
  if (peer_status != NULL && !peer_status->is_asked &&
      bootstrap_reach(bootstrap, rank, PURPOSE_CONTROL, &connection) == STATUS_OK && connection != NULL) {
    peer_status->is_asked = connection_send(connection, MESSAGE_PEER_QUERY, &number, sizeof number) == STATUS_OK;
  }
  service_unlock();
  return is_answered;
}

static uint64_t lanes_in_transit(const struct bootstrap *bootstrap, int peer) {
  uint64_t lanes = 0;
  for (int lane = 0; lane < LANES; lane++) {
    const struct connection *connection = bootstrap_connection(bootstrap, peer, (enum purpose)lane);
    int unacknowledged = 0;
    if (connection != NULL && connection->phase >= OPEN) ioctl(connection->watcher.fd, SIOCOUTQ, &unacknowledged);
    lanes |= (uint64_t)(unacknowledged > 0) << lane;
  }
  return lanes;
}

bool peer_query_answer(struct bootstrap *bootstrap, struct connection *connection, const void *data, size_t bytes) {
  struct report report = {.latest = call_history_latest(&bootstrap->call_history),
                          .is_revoked = error_slot_has(&bootstrap->first_error, STOP_REVOKED)};
  if (bytes != sizeof report.number) return false;
  memcpy(&report.number, data, bytes);
  report.is_known = call_history_find(&bootstrap->call_history, report.number, &report.signature);
  struct answer answer = {report, lanes_in_transit(bootstrap, connection->dial.peer)};
  enum status status = connection_send(connection, MESSAGE_REPORT, &answer, sizeof answer);
  if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
  return true;
}

bool peer_query_take_report(struct bootstrap *bootstrap, int rank, const void *data, size_t bytes) {
  struct answer answer;
  if (bytes != sizeof answer) return false;
  memcpy(&answer, data, bytes);
  struct peer_status *peer_status = peer_status_of(bootstrap, rank);
  if (peer_status == NULL) return true;
  peer_status->answer = answer;
  peer_status->is_asked = false;
  peer_status->is_answered = true;
  return true;
}

enum status peer_query_compare(const struct bootstrap *bootstrap, int rank, uint64_t number,
                               struct signature signature) {
  struct signature own;
  if (!call_history_find(&bootstrap->call_history, number, &own) || signature_equal(own, signature)) return STATUS_OK;
  struct call_fields terms = signature_read(own, number);
  describe_disagreement(bootstrap->rank, &terms, rank, signature);
  return STATUS_USAGE;
}

static enum status check_goodbye(const struct bootstrap *bootstrap, int rank, const struct goodbye *goodbye) {
  for (uint64_t back = min_size(goodbye->latest, GOODBYE_CALLS); back-- > 0;) {
    TRY(peer_query_compare(bootstrap, rank, goodbye->latest - back, goodbye->calls[back]));
  }
  return STATUS_OK;
}

void peer_query_take_goodbye(struct bootstrap *bootstrap, int rank, const struct goodbye *goodbye) {
  struct peer_status *peer_status = peer_status_of(bootstrap, rank);
  if (peer_status != NULL) peer_status->goodbye = *goodbye;
  // Those who wait for the rank may not be its neighbours, and would only see that it has left.
  enum status status = check_goodbye(bootstrap, rank, goodbye);
  if (status != STATUS_OK) bootstrap_fail_locked(bootstrap, status);
}

enum status peer_query_check_goodbyes(struct bootstrap *bootstrap) {
  enum status status = STATUS_OK;
  service_lock();
  for (const struct peer_status *one = bootstrap->peer_statuses; one != NULL && status == STATUS_OK; one = one->next) {
    status = check_goodbye(bootstrap, one->rank, &one->goodbye);
  }
  service_unlock();
  return status;
}
