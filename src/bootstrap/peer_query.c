#include "bootstrap/peer_query.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "bootstrap/connection.h"

// NULL if memory has run out, which only costs a diagnosis.
static struct peer_status *status_of(struct bootstrap *bootstrap, int rank) {
  struct peer_status *known = bootstrap->peer_statuses;
  while (known != NULL && known->rank != rank) known = known->next;
  if (known == NULL && (known = malloc(sizeof *known)) != NULL) {
    *known = (struct peer_status){.next = bootstrap->peer_statuses, .rank = rank};
    bootstrap->peer_statuses = known;
  }
  return known;
}

// One question at a time, or they would pile up at a stopped rank.
static void ask(struct bootstrap *bootstrap, struct peer_status *status, uint64_t number) {
  struct connection *connection = NULL;
  if (status->asked_ns == 0 && bootstrap_reach(bootstrap, status->rank, PURPOSE_CONTROL, &connection) == STATUS_OK &&
      connection != NULL && connection_send(connection, MESSAGE_PEER_QUERY, &number, sizeof number) == STATUS_OK)
    status->asked_ns = clock_now_ns();
}

bool peer_query_poll(struct bootstrap *bootstrap, int rank, uint64_t number, struct answer *out) {
  service_lock();
  struct peer_status *status = status_of(bootstrap, rank);
  bool is_answered = status != NULL && status->is_answered;
  if (is_answered) {
    *out = status->answer;
    status->is_answered = false;
  }
  if (status != NULL) ask(bootstrap, status, number);
  service_unlock();
  return is_answered;
}

int64_t peer_query_silence_ns(struct bootstrap *bootstrap, int rank) {
  struct peer_status *status = status_of(bootstrap, rank);
  if (status != NULL)
    ask(bootstrap, status, collective_is_p2p(bootstrap->waiting.collective) ? 0 : bootstrap->waiting.number);
  return status != NULL && status->asked_ns != 0 ? clock_now_ns() - status->asked_ns : 0;
}

static uint64_t lanes_in_transit(const struct bootstrap *bootstrap, int peer) {
  uint64_t lanes = link_table_lanes_in_transit(bootstrap->link_table, peer);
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
  struct peer_status *known = status_of(bootstrap, rank);
  if (known == NULL) return true;
  known->answer = answer;
  known->asked_ns = 0;
  known->is_answered = true;
  return true;
}

enum status peer_query_compare(const struct bootstrap *bootstrap, int rank, uint64_t number,
                               struct signature signature) {
  struct signature own;
  if (!call_history_find(&bootstrap->call_history, number, &own) || signature_equal(own, signature)) return STATUS_OK;
  struct call_fields fields = signature_read(own, number);
  describe_disagreement(bootstrap->rank, &fields, rank, signature);
  return STATUS_USAGE;
}

static enum status check_goodbye(const struct bootstrap *bootstrap, int rank, const struct goodbye *goodbye) {
  for (uint64_t back = min_size(goodbye->latest, GOODBYE_CALLS); back-- > 0;) {
    TRY(peer_query_compare(bootstrap, rank, goodbye->latest - back, goodbye->calls[back]));
  }
  return STATUS_OK;
}

void peer_query_take_goodbye(struct bootstrap *bootstrap, int rank, const struct goodbye *goodbye) {
  struct peer_status *known = status_of(bootstrap, rank);
  if (known != NULL) known->goodbye = *goodbye;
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
